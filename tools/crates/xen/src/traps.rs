//! Traps on a VM, and the events that they raise. `xen/include/public/ssc.h` has the rules.

use std::io;

use crate::control::{DOMID_INVALID, DOMID_SELF};
use crate::delegation::MAX_HOLDERS;
use crate::ffi::{self, check};
use crate::{GuestMemory, Xen};

const OPTIONAL: u16 = 1;
const MUTUAL: u16 = 4;
const COMPAT: u16 = 1;
const USER: u16 = 2;
const NO_VCPU: u32 = u32::MAX;

/// One monitor's traps. The default has none, and so ends a post.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Post {
    pub traps: u16,
    flags: u16,
}

impl Post {
    pub const SYSCALL: u16 = 1;
    pub const EXECUTE: u16 = 2;
    /// With [`Monitor::Vacant`], ends the posts that MTSDs have left.
    pub const NO_MTSD: Self = Self { traps: 0, flags: MUTUAL };

    /// The VM is paused if its monitor dies.
    pub fn needed(traps: u16) -> Self {
        Self { traps, flags: 0 }
    }

    pub fn optional(traps: u16) -> Self {
        Self { traps, flags: OPTIONAL }
    }

    pub fn is_optional(self) -> bool {
        self.flags & OPTIONAL != 0
    }

    pub fn is_mutual(self) -> bool {
        self.flags & MUTUAL != 0
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Monitor {
    Caller,
    Domain(u16),
    Vacant,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Event {
    pub trap: u16,
    flags: u16,
    pub vcpu: u32,
    pub rip: u64,
    pub rsp: u64,
    pub cr3: u64,
    pub shadow_gs: u64,
    /// A system call's number and arguments; or else a frame's number, and the base of GS.
    pub data: [u64; 11],
}

impl Event {
    pub fn is_64_bit(&self) -> bool {
        self.flags & COMPAT == 0
    }

    pub fn is_from_user(&self) -> bool {
        self.flags & USER != 0
    }

    /// The base of GS in the guest's kernel, which swaps the two on its way in.
    pub fn kernel_gs(&self) -> u64 {
        if self.trap == Post::SYSCALL || self.is_from_user() {
            self.shadow_gs
        } else {
            self.data[1]
        }
    }
}

impl Xen {
    pub fn set_post(&self, vm: u16, monitor: Monitor, post: Post) -> io::Result<()> {
        let monitor = match monitor {
            Monitor::Caller => DOMID_SELF,
            Monitor::Domain(domid) => domid,
            Monitor::Vacant => DOMID_INVALID,
        };
        // SAFETY: the handle is open.
        check(unsafe { ffi::shim_trap(self.0, vm, monitor, post.traps, post.flags) }).map(drop)
    }

    pub fn posts(&self, vm: u16) -> io::Result<Vec<Post>> {
        let mut all = [Post::default(); MAX_HOLDERS];
        // SAFETY: the handle is open, and the shim checks that this is the size of what it writes.
        check(unsafe { ffi::shim_posts(self.0, vm, all.as_mut_ptr(), size_of_val(&all)) })?;
        Ok(all.into_iter().filter(|post| post.traps != 0).collect())
    }
}

impl GuestMemory<'_> {
    /// Lets the vCPU `release` go, and returns the event of one that waits for this domain.
    pub fn next_event(&mut self, release: Option<u32>) -> io::Result<Option<Event>> {
        let (to, release) = (self.buffer.bytes().as_mut_ptr(), release.unwrap_or(NO_VCPU));
        // SAFETY: the handle is open. The buffer is pinned, aligned to a page and longer than an
        // event, whose size the shim checks. Any bytes make a valid one.
        let event = unsafe {
            check(ffi::shim_event(self.xen.0, self.vm, release, to, size_of::<Event>()))?;
            to.cast::<Event>().read()
        };
        Ok((event.trap != 0).then_some(event))
    }
}
