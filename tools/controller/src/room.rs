//! How much more one host can take.
//!
//! A placed VM may have started or not, and a tenant may also start VMs without the controller. So
//! each tenant is charged the greater of what is placed for it and what the host says that it uses.

use std::collections::HashMap;
use std::ops::{Add, Sub};

use ssc_cloud::{Report, Shape, Tenancy};
use ssc_proto::TenantId;

/// domB's limits and sizes.
const MAX_DOMAINS: u64 = 256;
const MAX_VMS_OF_TENANT: u64 = 128;
const UDOM0: Size = Size { vms: 1, memory_mib: 128, vcpus: 1 };

/// A sum of 32-bit figures, so it cannot overflow. Subtraction stops at zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub vms: u64,
    pub memory_mib: u64,
    pub vcpus: u64,
}

impl Size {
    /// With a generous guess at what Xen needs for its page tables and vCPUs.
    pub fn footprint_mib(self) -> u64 {
        self.memory_mib + self.memory_mib / 128 + self.vcpus + 2 * self.vms
    }

    fn used_by(tenancy: &Tenancy) -> Self {
        let Tenancy { vms, memory_mib, vcpus, .. } = *tenancy;
        Self { vms: vms.into(), ..Shape { memory_mib, vcpus }.into() }
    }
}

impl From<Shape> for Size {
    fn from(shape: Shape) -> Self {
        Self { vms: 1, memory_mib: shape.memory_mib.into(), vcpus: shape.vcpus.into() }
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, Self { vms, memory_mib, vcpus }: Self) -> Self {
        Self {
            vms: self.vms + vms,
            memory_mib: self.memory_mib + memory_mib,
            vcpus: self.vcpus + vcpus,
        }
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, Self { vms, memory_mib, vcpus }: Self) -> Self {
        Self {
            vms: self.vms.saturating_sub(vms),
            memory_mib: self.memory_mib.saturating_sub(memory_mib),
            vcpus: self.vcpus.saturating_sub(vcpus),
        }
    }
}

/// What one tenant can still have on one host.
#[derive(Clone, Copy)]
pub struct Room {
    pub free_mib: u64,
    pub allowed: Size,
}

impl Room {
    /// None if the host does not know the tenant. `pending` is what [`pending`] returned.
    pub fn of(report: &Report, pending: Size, tenant: TenantId, placed: Size) -> Option<Self> {
        let tenancy = report.tenants.get(&tenant)?;
        let needs_udom0 = !tenancy.has_udom0 && placed.vms == 0;
        let pending = if needs_udom0 { pending + UDOM0 } else { pending };
        let quota = Size {
            vms: MAX_VMS_OF_TENANT,
            memory_mib: tenancy.memory_quota_mib.unwrap_or(u64::MAX),
            vcpus: tenancy.vcpus_quota.unwrap_or(u64::MAX),
        };
        let used = Size::used_by(tenancy);
        let allowed = quota - used - (placed - used);
        let domains = MAX_DOMAINS.saturating_sub(u64::from(report.load.domains) + pending.vms);
        Some(Self {
            free_mib: u64::from(report.load.free_mib).saturating_sub(pending.footprint_mib()),
            allowed: Size { vms: allowed.vms.min(domains), ..allowed },
        })
    }

    /// What is left after `size`, if that fits.
    pub fn less(self, size: Size) -> Option<Self> {
        let free_mib = self.free_mib.checked_sub(size.footprint_mib())?;
        let is_allowed = size - self.allowed == Size::default();
        is_allowed.then(|| Self { free_mib, allowed: self.allowed - size })
    }
}

/// What is placed on a host, and does not show in its report yet.
pub fn pending(report: &Report, placed: &HashMap<TenantId, Size>) -> Size {
    placed.iter().fold(Size::default(), |sum, (tenant, placed)| {
        let tenancy = report.tenants.get(tenant).copied().unwrap_or_default();
        let udom0 = if tenancy.has_udom0 { Size::default() } else { UDOM0 };
        sum + (*placed - Size::used_by(&tenancy)) + udom0
    })
}

#[cfg(test)]
mod tests {
    use ssc_cloud::Load;

    use super::*;

    const ALICE: TenantId = TenantId([1; 32]);
    const BOB: TenantId = TenantId([2; 32]);

    fn vm(memory_mib: u32) -> Size {
        Shape { memory_mib, vcpus: 1 }.into()
    }

    fn room(free_mib: u32, alice: Tenancy, placed: Size, of: TenantId) -> Room {
        let load = Load { free_mib, ..Load::default() };
        let tenants = [(ALICE, alice), (BOB, Tenancy::default())].into();
        let report = Report { ready: true, address: None, load, tenants };
        let own = if of == ALICE { placed } else { Size::default() };
        Room::of(&report, pending(&report, &[(ALICE, placed)].into()), of, own).unwrap()
    }

    #[test]
    fn a_vm_is_charged_once_before_and_after_it_starts() {
        let running =
            Tenancy { has_udom0: true, vms: 1, memory_mib: 1024, vcpus: 1, ..Tenancy::default() };
        let taken = (vm(1024) + UDOM0).footprint_mib() as u32;
        let before = room(8000, Tenancy::default(), vm(1024), BOB).free_mib;
        assert_eq!(before, 8000 - u64::from(taken) - UDOM0.footprint_mib());
        assert_eq!(room(8000 - taken, running, vm(1024), BOB).free_mib, before);
    }

    #[test]
    fn quotas_count_what_is_placed_and_what_runs_unplaced() {
        let quota = Tenancy { memory_quota_mib: Some(1000), ..Tenancy::default() };
        for (tenancy, placed) in [(quota, vm(600)), (Tenancy { memory_mib: 600, ..quota }, vm(1))] {
            let room = room(8000, tenancy, placed, ALICE);
            assert!(room.less(vm(400)).is_some() && room.less(vm(401)).is_none());
        }
        let one_vcpu = Tenancy { vcpus_quota: Some(1), ..Tenancy::default() };
        assert!(room(8000, one_vcpu, vm(1), ALICE).less(vm(1)).is_none());
    }
}
