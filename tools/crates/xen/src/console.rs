//! The backend of a guest's console: a page that the guest shares, and an event channel.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::*};

use crate::Events;
use crate::ffi::{self, Handle, check_pointer};

const CONSOLE_GRANT: u32 = 0;
const READ_WRITE: i32 = 3;

/// `struct xencons_interface`. The guest can change any of it at any time, so all of it is atomic.
#[repr(C)]
struct Page {
    input: [AtomicU8; 1024],
    output: [AtomicU8; 2048],
    input_consumed: AtomicU32,
    input_produced: AtomicU32,
    output_consumed: AtomicU32,
    output_produced: AtomicU32,
}

impl Page {
    fn take_output(&self) -> Vec<u8> {
        let (from, to) = (self.output_consumed.load(Relaxed), self.output_produced.load(Acquire));
        let length = (to.wrapping_sub(from) as usize).min(self.output.len());
        let byte = |i: usize| self.output[(from as usize + i) % self.output.len()].load(Relaxed);
        let bytes = (0..length).map(byte).collect();
        self.output_consumed.store(to, Release);
        bytes
    }

    fn put_input(&self, bytes: &[u8]) -> usize {
        let (from, to) = (self.input_consumed.load(Acquire), self.input_produced.load(Relaxed));
        let room = self.input.len().saturating_sub(to.wrapping_sub(from) as usize);
        let length = bytes.len().min(room);
        for (i, byte) in bytes[..length].iter().enumerate() {
            self.input[(to as usize + i) % self.input.len()].store(*byte, Relaxed);
        }
        self.input_produced.store(to.wrapping_add(length as u32), Release);
        length
    }
}

/// Its descriptor becomes readable when the guest has signalled.
pub struct Console {
    grants: Handle,
    page: *mut u8,
    events: Events,
}

// SAFETY: the handles belong to no thread, and every method that uses them takes `&mut self`.
unsafe impl Send for Console {}

impl Console {
    pub fn connect(domid: u16, guest_port: u32) -> io::Result<Self> {
        let events = Events::connect(domid, guest_port)?;
        let mut new = Self { grants: null_mut(), page: null_mut(), events };
        // SAFETY: each handle is checked before it is used, and null loggers select the default.
        unsafe {
            new.grants = check_pointer(ffi::xengnttab_open(null_mut(), 0))?;
            let page =
                ffi::xengnttab_map_grant_ref(new.grants, domid.into(), CONSOLE_GRANT, READ_WRITE);
            new.page = check_pointer(page)?;
        }
        Ok(new)
    }

    /// Gives the guest what it has room for of `input`. Returns how much that was, and its output.
    pub fn exchange(&mut self, input: &[u8]) -> (usize, Vec<u8>) {
        // SAFETY: the page is mapped while `self` lives, and atomics are valid whatever it holds.
        let page = unsafe { &*self.page.cast::<Page>() };
        let (taken, output) = (page.put_input(input), page.take_output());
        if taken > 0 || !output.is_empty() {
            self.events.notify();
        }
        (taken, output)
    }

    /// Call once each time that the descriptor was readable.
    pub fn acknowledge(&mut self) -> io::Result<()> {
        self.events.acknowledge()
    }
}

impl AsFd for Console {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        // SAFETY: each is open or null, which closing ignores, and none is used again.
        unsafe {
            if !self.page.is_null() {
                ffi::xengnttab_unmap(self.grants, self.page, 1);
            }
            ffi::xengnttab_close(self.grants);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wild_indexes_move_at_most_one_ring() {
        let page = Page {
            input: [const { AtomicU8::new(0) }; 1024],
            output: [const { AtomicU8::new(b'x') }; 2048],
            input_consumed: AtomicU32::new(5),
            input_produced: AtomicU32::new(0),
            output_consumed: AtomicU32::new(u32::MAX),
            output_produced: AtomicU32::new(1),
        };
        assert_eq!(page.take_output(), b"xx");
        page.output_produced.store(0, Relaxed);
        assert_eq!(page.take_output().len(), 2048);
        assert_eq!(page.put_input(b"hello"), 0);
        page.input_consumed.store(0, Relaxed);
        assert_eq!(page.put_input(&[1; 5000]), 1024);
    }
}
