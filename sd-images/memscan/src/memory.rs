//! All that memscan needs of a guest.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub(crate) use ssc_kallsyms::array_at;
use ssc_xen::GuestMemory;

use crate::{Error, Result};

const MAX_RAM_RANGES: usize = 1 << 16;

/// Guest-physical memory.
pub trait Memory {
    /// Fails where there is no RAM, and with `PermissionDenied` if nothing may be read.
    fn read(&mut self, address: u64, into: &mut [u8]) -> io::Result<()>;

    fn ram(&mut self) -> io::Result<Vec<Range<u64>>>;
}

impl Memory for GuestMemory<'_> {
    fn read(&mut self, address: u64, into: &mut [u8]) -> io::Result<()> {
        self.read(address, into)
    }

    fn ram(&mut self) -> io::Result<Vec<Range<u64>>> {
        self.ram(MAX_RAM_RANGES)
    }
}

/// A raw image, in which an offset is an address.
impl Memory for File {
    fn read(&mut self, address: u64, into: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(into, address)
    }

    fn ram(&mut self) -> io::Result<Vec<Range<u64>>> {
        Ok(std::iter::once(0..self.metadata()?.len()).collect())
    }
}

/// Tells the guest's fault from a loss of access.
pub(crate) fn read(memory: &mut dyn Memory, address: u64, into: &mut [u8]) -> Result<()> {
    memory.read(address, into).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => Error::Access(error),
        _ => Error::NoRam(address),
    })
}

pub(crate) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    array_at(bytes, offset).map(u32::from_le_bytes)
}

pub(crate) fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    array_at(bytes, offset).map(u64::from_le_bytes)
}

/// A C string from the guest, as printable ASCII.
pub(crate) fn escaped(bytes: &[u8]) -> String {
    let end = memchr::memchr(0, bytes).unwrap_or(bytes.len());
    bytes[..end].escape_ascii().to_string()
}
