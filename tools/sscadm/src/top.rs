//! Usage figures, from two samples of the host's counters.

use std::collections::BTreeMap;
use std::ops::Add;

use serde::Serialize;
use ssc_proto::DomId;
use ssc_proto::admin::{Counters, Role, Sample, Traffic};

#[derive(Serialize)]
pub struct Usage {
    /// Between the samples.
    pub seconds: f64,
    pub domains: Vec<DomainUsage>,
    pub tenants: Vec<TenantUsage>,
}

#[derive(Serialize)]
pub struct DomainUsage {
    pub domid: DomId,
    pub role: Role,
    pub tenant: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize)]
pub struct TenantUsage {
    pub tenant: String,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Figures {
    /// Of one CPU.
    pub cpu_percent: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub memory_mib: Option<u64>,
    pub bytes: Traffic,
    pub bytes_per_second: Traffic,
}

impl Usage {
    pub fn between(earlier: &Sample, later: &Sample) -> Self {
        let seconds = later.uptime - earlier.uptime;
        let (mut domains, mut tenants) = (Vec::new(), BTreeMap::<_, Figures>::new());
        for now @ Counters { domain, .. } in &later.domains {
            let before = earlier.domains.iter().find(|old| old.domain.domid == domain.domid);
            let figures = Figures::between(before, now, seconds);
            let (domid, role, tenant) = (domain.domid, domain.role, domain.tenant.clone());
            if let Some(tenant) = &tenant {
                let total = tenants.entry(tenant.clone()).or_default();
                *total = *total + figures;
            }
            domains.push(DomainUsage { domid, role, tenant, figures });
        }
        let tenants = tenants.into_iter().map(|(tenant, figures)| TenantUsage { tenant, figures });
        Self { seconds, domains, tenants: tenants.collect() }
    }
}

impl Figures {
    /// A domain that is new has counted from nothing. So has a counter that has fallen, as a disk's
    /// does when the guest connects to it afresh.
    fn between(before: Option<&Counters>, now: &Counters, seconds: f64) -> Self {
        let cpu_before = before.and_then(|before| before.cpu_seconds).unwrap_or(0.0);
        let bytes_before = before.map(|before| before.bytes).unwrap_or_default();
        let rate =
            |now: u64, before| (now.checked_sub(before).unwrap_or(now) as f64 / seconds) as u64;
        Self {
            cpu_percent: now.cpu_seconds.map(|now| (now - cpu_before).max(0.0) * 100.0 / seconds),
            cpu_seconds: now.cpu_seconds,
            memory_mib: now.domain.memory_mib,
            bytes: now.bytes,
            bytes_per_second: combine(now.bytes, bytes_before, rate),
        }
    }
}

impl Add for Figures {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        fn known<T: Add<Output = T>>(a: Option<T>, b: Option<T>) -> Option<T> {
            a.into_iter().chain(b).reduce(T::add)
        }
        let sum = |a, b| combine(a, b, u64::saturating_add);
        Self {
            cpu_percent: known(self.cpu_percent, other.cpu_percent),
            cpu_seconds: known(self.cpu_seconds, other.cpu_seconds),
            memory_mib: known(self.memory_mib, other.memory_mib),
            bytes: sum(self.bytes, other.bytes),
            bytes_per_second: sum(self.bytes_per_second, other.bytes_per_second),
        }
    }
}

fn combine(a: Traffic, b: Traffic, by: impl Fn(u64, u64) -> u64) -> Traffic {
    Traffic {
        disk_read: by(a.disk_read, b.disk_read),
        disk_written: by(a.disk_written, b.disk_written),
        net_received: by(a.net_received, b.net_received),
        net_sent: by(a.net_sent, b.net_sent),
    }
}

#[cfg(test)]
mod tests {
    use ssc_proto::admin::Domain;
    use ssc_proto::tenant::State;

    use super::*;
    use crate::show;

    fn counters(domid: u16, tenant: &str, cpu_seconds: f64, net_sent: u64) -> Counters {
        let domain = Domain {
            domid: DomId(domid),
            role: Role::Sd,
            tenant: Some(tenant.into()),
            state: State::Running,
            memory_mib: Some(100),
            vcpus: Some(2),
        };
        let bytes = Traffic { net_sent, ..Traffic::default() };
        Counters { domain, cpu_seconds: Some(cpu_seconds), bytes }
    }

    #[test]
    fn rates_survive_new_domains_ended_ones_and_fallen_counters() {
        let earlier = vec![
            counters(2, "alice", 10.0, 1024),
            counters(3, "bob", 5.0, 9000),
            counters(4, "carol", 1.0, 0),
        ];
        let later = vec![
            counters(2, "alice", 13.0, 3072),
            counters(3, "bob", 5.0, 500),
            counters(5, "alice", 0.5, 0),
        ];
        let [earlier, later] =
            [(7.0, earlier), (9.0, later)].map(|(uptime, domains)| Sample { uptime, domains });
        let shown = show::usage(&Usage::between(&earlier, &later));
        assert_eq!(
            shown.lines().collect::<Vec<_>>(),
            [
                "ID  ROLE   TENANT  CPU     MEMORY   READ  WRITTEN  RECEIVED  SENT",
                "2   sd     alice   150.0%  100 MiB  -     -        -         8.2 kbit/s (3 KiB)",
                "3   sd     bob     0.0%    100 MiB  -     -        -         2 kbit/s (500 B)",
                "5   sd     alice   25.0%   100 MiB  -     -        -         -",
                "-   total  alice   175.0%  200 MiB  -     -        -         8.2 kbit/s (3 KiB)",
                "-   total  bob     0.0%    100 MiB  -     -        -         2 kbit/s (500 B)",
            ]
        );
    }
}
