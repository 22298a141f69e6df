//! A domain between its creation and its seal.

use std::io;
use std::ops::Range;

use crate::ffi::{self, check};
use crate::pinned::{self, Pinned};
use crate::{PAGE_SIZE, Xen};

const SUPERPAGE_ORDER: u32 = 9;
const TSC_NEVER_EMULATE: u32 = 2;
const VIRQ_DOM_EXC: i32 = 3;
const MAP_SPACE_GRANT_TABLE: u32 = 1;

/// What a domain may take of Xen's own memory.
#[derive(Clone, Copy)]
pub struct Resources {
    /// None for any that is free.
    pub domid: Option<u16>,
    pub vcpus: u32,
    pub grant_frames: u32,
    pub maptrack_frames: u32,
    pub event_channels: u32,
}

/// The tenant is the hash of its key.
#[derive(Clone, Copy)]
pub enum Role {
    DomB,
    Udom0([u8; 32]),
    /// It cannot run until an MTSD has set these traps, if any.
    UdomU([u8; 32], u16),
    Sd([u8; 32]),
    NetworkMtsd([u8; 32]),
    MonitorMtsd([u8; 32]),
}

#[derive(Clone, Copy)]
pub enum HvmParam {
    StoreFrame = 1,
    StorePort = 2,
    TimerMode = 10,
    IdentityPageTable = 12,
    ConsoleFrame = 17,
    ConsolePort = 18,
}

/// The types of an E820 map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    Ram = 1,
    Reserved = 2,
    Acpi = 3,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub addresses: Range<u64>,
    pub kind: MemoryKind,
}

/// Dropping it unsealed destroys the domain.
pub struct Building<'x> {
    xen: &'x Xen,
    domid: u16,
    buffer: Pinned<'x>,
    sealed: bool,
}

impl<'x> Building<'x> {
    /// Creates a paused PVH domain with no memory.
    pub fn create(xen: &'x Xen, resources: Resources) -> io::Result<Self> {
        let Resources { domid, vcpus, grant_frames, maptrack_frames, event_channels } = resources;
        let (buffer, wanted) = (Pinned::new(xen)?, domid.unwrap_or(0).into());
        // SAFETY: the handle is open.
        let domid = check(unsafe {
            ffi::shim_create(xen.0, wanted, vcpus, grant_frames, maptrack_frames, event_channels)
        })?;
        let new = Self { xen, domid: domid as u16, buffer, sealed: false };
        // SAFETY: the handle is open, and no call takes any other pointer.
        unsafe {
            check(ffi::xc_domain_max_vcpus(xen.0, domid, vcpus))?;
            check(ffi::xc_domain_set_tsc_info(xen.0, domid, TSC_NEVER_EMULATE, 0, 0, 0))?;
            check(ffi::shim_set_cpuid(xen.0, new.domid, std::ptr::null(), 0))?;
        }
        Ok(new)
    }

    pub fn domid(&self) -> u16 {
        self.domid
    }

    /// Backs every region with memory, or fails with `OutOfMemory` before taking any. The domain
    /// may later take `loan` bytes more.
    pub fn populate(&mut self, map: &[Region], loan: u64, page_table_bytes: u64) -> io::Result<()> {
        let (xc, domid) = (self.xen.0, u32::from(self.domid));
        let bytes: u64 = map.iter().map(|r| r.addresses.end - r.addresses.start).sum();
        let mut e820: Vec<_> = (map.iter())
            .map(|Region { addresses, kind }| ffi::E820Entry {
                address: addresses.start,
                size: addresses.end - addresses.start,
                kind: *kind as u32,
            })
            .collect();
        // SAFETY: the handle is open, and the pointer and length are those of one vector.
        unsafe {
            // A guest's kernel maps a few pages of Xen's over its own, and may give those back.
            check(ffi::xc_domain_setmaxmem(xc, domid, ((bytes + loan) >> 10) + 1024))?;
            check(ffi::xc_domain_claim_pages(xc, domid, bytes / PAGE_SIZE))?;
            check(ffi::xc_set_paging_mempool_size(xc, domid, page_table_bytes))?;
            check(ffi::xc_domain_set_memory_map(xc, domid, e820.as_mut_ptr(), e820.len() as u32))?;
        }
        for Region { addresses, .. } in map {
            self.populate_frames(addresses.start / PAGE_SIZE..addresses.end / PAGE_SIZE)?;
        }
        // SAFETY: the handle is open.
        check(unsafe { ffi::xc_domain_claim_pages(xc, domid, 0) }).map(drop)
    }

    /// Takes superpages while the host has them, and single pages after that. None of the frames
    /// may have memory yet.
    pub fn populate_frames(&self, mut frames: Range<u64>) -> io::Result<()> {
        let aligned = frames.start % (1 << SUPERPAGE_ORDER) == 0;
        for order in [SUPERPAGE_ORDER, 0].into_iter().skip(usize::from(!aligned)) {
            loop {
                let count = ((frames.end - frames.start) >> order).min(512);
                let mut batch: Vec<_> = (0..count).map(|i| frames.start + (i << order)).collect();
                if batch.is_empty() {
                    break;
                }
                let (xc, domid) = (self.xen.0, self.domid.into());
                // SAFETY: the handle is open, and the batch holds `count` frames.
                let done = check(unsafe {
                    ffi::xc_domain_populate_physmap(xc, domid, count, order, 0, batch.as_mut_ptr())
                })?;
                frames.start += u64::from(done) << order;
                if u64::from(done) < count {
                    break;
                }
            }
        }
        if frames.is_empty() { Ok(()) } else { Err(io::ErrorKind::OutOfMemory.into()) }
    }

    /// Each of the frames must have memory.
    pub fn depopulate(&mut self, mut frames: Vec<u64>) -> io::Result<()> {
        let (xc, domid, count) = (self.xen.0, self.domid.into(), frames.len() as u64);
        // SAFETY: the handle is open, and the pointer and length are those of one vector.
        let done = check(unsafe {
            ffi::xc_domain_decrease_reservation(xc, domid, count, 0, frames.as_mut_ptr())
        })?;
        if u64::from(done) == count { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    /// Narrows what its CPUs offer. Comes before `set_vcpus`.
    pub fn set_features(&mut self, features: &[u32]) -> io::Result<()> {
        let (words, count) = (features.as_ptr(), features.len() as u32);
        // SAFETY: the handle is open, and the pointer and length are those of one slice.
        check(unsafe { ffi::shim_set_cpuid(self.xen.0, self.domid, words, count) }).map(drop)
    }

    /// Takes what [`Xen::vcpus`] gave.
    pub fn set_vcpus(&mut self, context: &[u8]) -> io::Result<()> {
        let mut own = crate::saving::loadable_vcpus(context)?;
        let (bytes, size) = (own.as_mut_ptr(), own.len() as u32);
        // SAFETY: the handle is open, and the pointer and length are those of one vector.
        check(unsafe { ffi::xc_domain_hvm_setcontext(self.xen.0, self.domid.into(), bytes, size) })
            .map(drop)
    }

    /// Copies bytes to a guest-physical address. Xen does the copy: nothing is ever mapped.
    pub fn load(&mut self, address: u64, bytes: &[u8]) -> io::Result<()> {
        for (chunk, at) in bytes.chunks(pinned::BYTES).zip((address..).step_by(pinned::BYTES)) {
            let buffer = &mut self.buffer.bytes()[..chunk.len()];
            buffer.copy_from_slice(chunk);
            let (from, length) = (buffer.as_ptr(), buffer.len());
            // SAFETY: the handle is open, and the pointer and length are those of a pinned buffer.
            check(unsafe { ffi::shim_load(self.xen.0, self.domid, at, from, length) })?;
        }
        Ok(())
    }

    /// Grants `frames` to `grantee` as references 0, 1 and so on. `hole` is an unused frame.
    pub fn seed_grants(&mut self, grantee: u16, frames: &[u32], hole: u64) -> io::Result<()> {
        const PERMIT_ACCESS: u64 = 1;
        let entry =
            |frame: &u32| PERMIT_ACCESS | (u64::from(grantee) << 16) | (u64::from(*frame) << 32);
        let table: Vec<u8> = frames.iter().map(entry).flat_map(u64::to_le_bytes).collect();
        let (xc, domid) = (self.xen.0, self.domid.into());
        // SAFETY: the handle is open.
        check(unsafe { ffi::xc_domain_add_to_physmap(xc, domid, MAP_SPACE_GRANT_TABLE, 0, hole) })?;
        self.load(hole * PAGE_SIZE, &table)?;
        // SAFETY: the handle is open.
        check(unsafe { ffi::xc_domain_remove_from_physmap(xc, domid, hole) }).map(drop)
    }

    pub fn set_param(&mut self, param: HvmParam, value: u64) -> io::Result<()> {
        // SAFETY: the handle is open.
        check(unsafe { ffi::xc_hvm_param_set(self.xen.0, self.domid.into(), param as u32, value) })
            .map(drop)
    }

    /// Opens an event channel in the domain that only `remote` can bind, and returns its port.
    pub fn open_port(&mut self, remote: u16) -> io::Result<u32> {
        // SAFETY: the handle is open.
        check(unsafe { ffi::xc_evtchn_alloc_unbound(self.xen.0, self.domid.into(), remote.into()) })
    }

    /// Makes it the domain that Xen tells when another stops.
    pub fn receive_domain_exits(&mut self) -> io::Result<()> {
        // SAFETY: the handle is open.
        check(unsafe {
            ffi::xc_domain_set_virq_handler(self.xen.0, self.domid.into(), VIRQ_DOM_EXC)
        })
        .map(drop)
    }

    pub fn set_entry(&mut self, entry: u32, start_info: u32) -> io::Result<()> {
        // SAFETY: the handle is open.
        check(unsafe { ffi::shim_set_entry(self.xen.0, self.domid, entry, start_info) }).map(drop)
    }

    /// Gives up all access to the domain's memory and registers. It stays paused.
    pub fn seal(mut self, role: Role) -> io::Result<u16> {
        let (role, tenant, traps) = match role {
            Role::DomB => (5, [0; 32], 0),
            Role::Udom0(tenant) => (6, tenant, 0),
            Role::UdomU(tenant, traps) => (7, tenant, traps),
            Role::Sd(tenant) => (8, tenant, 0),
            Role::NetworkMtsd(tenant) => (9, tenant, 0),
            Role::MonitorMtsd(tenant) => (10, tenant, 0),
        };
        // SAFETY: the handle is open, and the shim reads 32 bytes.
        check(unsafe { ffi::shim_seal(self.xen.0, self.domid, role, traps, &tenant) })?;
        self.sealed = true;
        Ok(self.domid)
    }
}

impl Drop for Building<'_> {
    fn drop(&mut self) {
        if !self.sealed {
            let _ = self.xen.destroy(self.domid);
        }
    }
}
