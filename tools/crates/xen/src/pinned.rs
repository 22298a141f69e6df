//! Memory that the kernel will not move, as a hypercall's arguments need. Mapping it is slow, so
//! one buffer serves many calls.

use std::io;

use crate::ffi::{self, check_pointer};
use crate::{PAGE_SIZE, Xen};

const PAGES: usize = 64;
pub const BYTES: usize = PAGES * PAGE_SIZE as usize;

pub struct Pinned<'x> {
    xen: &'x Xen,
    start: *mut u8,
}

impl<'x> Pinned<'x> {
    pub fn new(xen: &'x Xen) -> io::Result<Self> {
        // SAFETY: the handle is open.
        let start = check_pointer(unsafe {
            ffi::xencall_alloc_buffer_pages(ffi::xc_interface_xcall_handle(xen.0), PAGES)
        })?;
        Ok(Self { xen, start })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the buffer is ours alone and starts zeroed. Xen uses it only during our calls.
        unsafe { std::slice::from_raw_parts_mut(self.start, BYTES) }
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        // SAFETY: the buffer came from this handle with this size, and is not used again.
        unsafe {
            let call = ffi::xc_interface_xcall_handle(self.xen.0);
            ffi::xencall_free_buffer_pages(call, self.start, PAGES);
        }
    }
}
