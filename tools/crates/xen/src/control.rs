//! Hypercalls on the host and on sealed domains.

use std::io;
use std::ptr::null_mut;

use crate::PAGE_SIZE;
use crate::ffi::{self, Handle, check, check_pointer};

pub(crate) const DOMID_SELF: u16 = 0x7ff0;
pub(crate) const DOMID_INVALID: u16 = 0x7ff4;

pub struct Xen(pub(crate) Handle);

// SAFETY: a libxenctrl handle opened without XC_OPENFLAG_NON_REENTRANT is thread-safe.
unsafe impl Send for Xen {}
// SAFETY: as above.
unsafe impl Sync for Xen {}

#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub own: u16,
    pub domb: Option<u16>,
    pub latched: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct HostInfo {
    pub cpus: u32,
    pub total_mib: u64,
    pub free_mib: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct DomainInfo {
    pub paused: bool,
    pub paused_by_operator: bool,
    pub paused_by_sd: bool,
    pub shutdown: Option<Shutdown>,
    pub cpu_nanoseconds: u64,
}

/// Of the CPUs. The cap is a percentage of one, or 0 for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Share {
    pub weight: u16,
    pub cap: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    Poweroff,
    Reboot,
    Suspend,
    Crash,
    Watchdog,
    Other,
}

impl Xen {
    pub fn open() -> io::Result<Self> {
        // SAFETY: null loggers select the default ones.
        check_pointer(unsafe { ffi::xc_interface_open(null_mut(), null_mut(), 0) }).map(Self)
    }

    fn ssc_status(&self, domid: u16) -> io::Result<[u16; 5]> {
        let mut out = [0; 5];
        // SAFETY: the handle is open, and the shim writes five values.
        check(unsafe { ffi::shim_status(self.0, domid, &mut out) }).map(|_| out)
    }

    pub fn status(&self) -> io::Result<Status> {
        let [own, domb, latched, ..] = self.ssc_status(DOMID_SELF)?;
        Ok(Status { own, domb: (domb != DOMID_INVALID).then_some(domb), latched: latched != 0 })
    }

    pub fn host_info(&self) -> io::Result<HostInfo> {
        let mut out = [0; 3];
        // SAFETY: the handle is open, and the shim writes three values.
        check(unsafe { ffi::shim_host_info(self.0, &mut out) })?;
        let [cpus, total, free] = out;
        let mib = |pages: u64| (pages * PAGE_SIZE) >> 20;
        Ok(HostInfo { cpus: cpus as u32, total_mib: mib(total), free_mib: mib(free) })
    }

    pub fn domain_info(&self, domid: u16) -> io::Result<DomainInfo> {
        let mut out = [0; 4];
        // SAFETY: the handle is open, and the shim writes four values.
        check(unsafe { ffi::shim_domain_info(self.0, domid, &mut out) })?;
        let [paused, stopped, reason, cpu_nanoseconds] = out;
        let shutdown = (stopped != 0).then_some(match reason {
            0 => Shutdown::Poweroff,
            1 => Shutdown::Reboot,
            2 => Shutdown::Suspend,
            3 => Shutdown::Crash,
            4 => Shutdown::Watchdog,
            _ => Shutdown::Other,
        });
        let [.., paused_by_operator, paused_by_sd] = self.ssc_status(domid)?.map(|flag| flag != 0);
        let paused = paused != 0;
        Ok(DomainInfo { paused, paused_by_operator, paused_by_sd, shutdown, cpu_nanoseconds })
    }

    pub fn share(&self, domid: u16) -> io::Result<Share> {
        let mut share = Share { weight: 0, cap: 0 };
        // SAFETY: the handle is open, and `Share` is laid out as xen_domctl_sched_credit2.
        check(unsafe { ffi::xc_sched_credit2_domain_get(self.0, domid.into(), &mut share) })?;
        Ok(share)
    }

    pub fn set_share(&self, domid: u16, mut share: Share) -> io::Result<()> {
        // SAFETY: as above.
        check(unsafe { ffi::xc_sched_credit2_domain_set(self.0, domid.into(), &mut share) })
            .map(drop)
    }

    /// Xen keeps Sdom0's pause, and each SD's, apart from the tenant's.
    pub fn pause(&self, domid: u16) -> io::Result<()> {
        // SAFETY: the handle is open.
        check(unsafe { ffi::xc_domain_pause(self.0, domid.into()) }).map(drop)
    }

    pub fn unpause(&self, domid: u16) -> io::Result<()> {
        // SAFETY: the handle is open.
        check(unsafe { ffi::xc_domain_unpause(self.0, domid.into()) }).map(drop)
    }

    pub fn destroy(&self, domid: u16) -> io::Result<()> {
        // SAFETY: the handle is open.
        check(unsafe { ffi::xc_domain_destroy(self.0, domid.into()) }).map(drop)
    }

    /// Gives up domain 0's privilege to domB, for the rest of this boot.
    pub fn latch(&self, domb: u16) -> io::Result<()> {
        // SAFETY: the handle is open.
        check(unsafe { ffi::shim_latch(self.0, domb) }).map(drop)
    }

    /// Writes a line to Xen's console, which the operator can read.
    pub fn announce(&self, line: &str) {
        let line = format!("{line}\n");
        // SAFETY: the handle is open, and the pointer and length are those of one string.
        unsafe { ffi::shim_console_write(self.0, line.as_ptr(), line.len()) };
    }
}

impl Drop for Xen {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe { ffi::xc_interface_close(self.0) };
    }
}
