//! One event channel.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;

use crate::ffi::{self, Handle, check, check_pointer};

const VIRQ_MEM_EVENT: u32 = 10;

/// Its descriptor becomes readable when it has been signalled.
pub struct Events {
    handle: Handle,
    port: u32,
}

impl Events {
    fn open() -> io::Result<Self> {
        // SAFETY: a null logger selects the default.
        let handle = check_pointer(unsafe { ffi::xenevtchn_open(null_mut(), 0) })?;
        Ok(Self { handle, port: 0 })
    }

    pub(crate) fn connect(domid: u16, offered_port: u32) -> io::Result<Self> {
        let mut new = Self::open()?;
        // SAFETY: the handle is open.
        let port =
            unsafe { ffi::xenevtchn_bind_interdomain(new.handle, domid.into(), offered_port) };
        new.port = check(port)?;
        Ok(new)
    }

    /// Signalled when any of this domain's traps or devices stops a vCPU. Only one process can have it.
    pub fn of_traps() -> io::Result<Self> {
        let mut new = Self::open()?;
        // SAFETY: the handle is open.
        new.port = check(unsafe { ffi::xenevtchn_bind_virq(new.handle, VIRQ_MEM_EVENT) })?;
        Ok(new)
    }

    pub(crate) fn notify(&mut self) {
        // SAFETY: the handle is open.
        unsafe { ffi::xenevtchn_notify(self.handle, self.port) };
    }

    /// Call once each time that the descriptor was readable.
    pub fn acknowledge(&mut self) -> io::Result<()> {
        // SAFETY: the handle is open.
        unsafe {
            let port = check(ffi::xenevtchn_pending(self.handle))?;
            check(ffi::xenevtchn_unmask(self.handle, port)).map(drop)
        }
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open as long as the handle.
        unsafe { BorrowedFd::borrow_raw(ffi::xenevtchn_fd(self.handle)) }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe { ffi::xenevtchn_close(self.handle) };
    }
}
