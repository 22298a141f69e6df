//! Granting rights over a VM, and using them. Rights are sets of `XEN_SSC_RIGHT_*`.

use std::io;
use std::ops::Range;

use rustix::io::Errno;

use crate::Xen;
use crate::ffi::{self, check};
use crate::pinned::{self, Pinned};

pub(crate) const MAX_HOLDERS: usize = 14;

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Holding {
    pub holder: u16,
    pub rights: u16,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Registers {
    /// rax, rbx, rcx, rdx, rbp, rsi, rdi, rsp, then r8 to r15.
    pub general: [u64; 16],
    pub rip: u64,
    pub rflags: u64,
    /// The selectors cs, ds, es, fs, gs and ss.
    pub segments: [u64; 6],
    pub fs_base: u64,
    pub gs_base: u64,
    pub cr3: u64,
}

impl Xen {
    /// Fails with `StorageFull` if the VM has as many holders as it can.
    pub fn grant(&self, vm: u16, Holding { holder, rights }: Holding) -> io::Result<()> {
        // SAFETY: the handle is open.
        check(unsafe { ffi::shim_delegate(self.0, vm, holder, rights, true) }).map(drop)
    }

    /// Returns once nothing is left of the rights, mappings included.
    pub fn revoke(&self, vm: u16, Holding { holder, rights }: Holding) -> io::Result<()> {
        // SAFETY: the handle is open.
        check(unsafe { ffi::shim_delegate(self.0, vm, holder, rights, false) }).map(drop)
    }

    /// An SD is told only of itself.
    pub fn holders(&self, vm: u16) -> io::Result<Vec<Holding>> {
        let mut all = [Holding::default(); MAX_HOLDERS];
        // SAFETY: the handle is open, and the shim checks that this is the size of what it writes.
        check(unsafe { ffi::shim_holders(self.0, vm, all.as_mut_ptr(), size_of_val(&all)) })?;
        Ok(all.into_iter().filter(|holding| holding.rights != 0).collect())
    }

    /// None if that vCPU is down.
    pub fn registers(&self, vm: u16, vcpu: u16) -> io::Result<Option<Registers>> {
        let mut out = Registers::default();
        // SAFETY: the handle is open, and the shim checks that this is the size of what it writes.
        match check(unsafe {
            ffi::shim_registers(self.0, vm, vcpu, &mut out, size_of::<Registers>())
        }) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NODATA) => Ok(None),
            outcome => outcome.map(|_| Some(out)),
        }
    }

    pub fn memory_of(&self, vm: u16) -> io::Result<GuestMemory<'_>> {
        Ok(GuestMemory { xen: self, vm, buffer: Pinned::new(self)? })
    }
}

/// A VM's physical memory. Xen copies it out: nothing is mapped.
pub struct GuestMemory<'x> {
    pub(crate) xen: &'x Xen,
    pub(crate) vm: u16,
    pub(crate) buffer: Pinned<'x>,
}

impl GuestMemory<'_> {
    /// Fails where there is no RAM, and with `PermissionDenied` without the right.
    pub fn read(&mut self, mut address: u64, into: &mut [u8]) -> io::Result<()> {
        for chunk in into.chunks_mut(pinned::BYTES) {
            let buffer = &mut self.buffer.bytes()[..chunk.len()];
            let (to, length) = (buffer.as_mut_ptr(), buffer.len());
            // SAFETY: the handle is open, and the pointer and length are those of a pinned buffer.
            check(unsafe { ffi::shim_read(self.xen.0, self.vm, address, to, length) })?;
            chunk.copy_from_slice(buffer);
            // Xen has refused a range that wraps.
            address += length as u64;
        }
        Ok(())
    }

    /// Up to 256 KiB, at an address of the process that `vcpu` is in.
    pub fn read_user(&mut self, vcpu: u32, address: u64, length: usize) -> io::Result<&[u8]> {
        let buffer = &mut self.buffer.bytes()[..length];
        let to = buffer.as_mut_ptr();
        // SAFETY: the handle is open, and the pointer and length are those of a pinned buffer.
        check(unsafe { ffi::shim_read_user(self.xen.0, self.vm, vcpu, address, to, length) })?;
        Ok(buffer)
    }

    /// Where its RAM is. A guest can scatter it, so there is a limit.
    pub fn ram(&mut self, most_ranges: usize) -> io::Result<Vec<Range<u64>>> {
        let (mut ranges, mut start) = (Vec::new(), 0);
        while start != u64::MAX {
            let mut found = [0; 2];
            // SAFETY: the handle is open, and the shim writes two values.
            check(unsafe { ffi::shim_find_hole(self.xen.0, self.vm, start, &mut found) })?;
            let [hole, next] = found;
            ranges.extend((hole > start).then_some(start..hole));
            if ranges.len() > most_ranges {
                return Err(io::Error::other(format!("its RAM is in over {most_ranges} pieces")));
            }
            start = next;
        }
        Ok(ranges)
    }
}
