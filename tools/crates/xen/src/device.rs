//! The bytes that a holder of DEVICE serves to a VM. `xen/include/public/ssc.h` has the rules.

use std::io;

use crate::GuestMemory;
use crate::ffi::{self, check};

pub const BASE: u32 = 0xfed4_0000;
/// A write below this offset stops its vCPU.
pub const REGISTERS: u32 = 0x1000;
pub const SIZE: u32 = 0x2000;

const WRITE: u32 = 1;
const RELEASE: u32 = 2;

impl GuestMemory<'_> {
    /// Returns whether a vCPU waits.
    pub fn read_device(&mut self, offset: u32, into: &mut [u8]) -> io::Result<bool> {
        let waits = self.use_device(0, offset, into.len())?;
        into.copy_from_slice(&self.buffer.bytes()[..into.len()]);
        Ok(waits)
    }

    /// With `release`, the vCPUs that wait then go on.
    pub fn write_device(&mut self, offset: u32, bytes: &[u8], release: bool) -> io::Result<()> {
        self.buffer.bytes()[..bytes.len()].copy_from_slice(bytes);
        self.use_device(WRITE | if release { RELEASE } else { 0 }, offset, bytes.len()).map(drop)
    }

    fn use_device(&mut self, flags: u32, offset: u32, length: usize) -> io::Result<bool> {
        let (xc, pinned) = (self.xen.0, self.buffer.bytes()[..length].as_mut_ptr());
        // SAFETY: the handle is open, and the pointer and length are those of a pinned buffer.
        check(unsafe { ffi::shim_device(xc, self.vm, flags, offset, pinned, length as u32) })
            .map(|waits| waits != 0)
    }
}
