//! Slows a tenant who would measure the hosts by asking for ever more.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ssc_cloud::Refusal;
use ssc_proto::TenantId;

const BURST: u32 = 5;
const INTERVAL: Duration = Duration::from_secs(120);

/// When each tenant will have its whole burst again.
#[derive(Default)]
pub struct Probes(HashMap<TenantId, Instant>);

impl Probes {
    pub fn admit(&self, tenant: TenantId, now: Instant) -> Result<(), Refusal> {
        let debt = self.0.get(&tenant).map_or(Duration::ZERO, |due| due.duration_since(now));
        match debt.saturating_sub(INTERVAL * (BURST - 1)) {
            Duration::ZERO => Ok(()),
            wait => Err(Refusal::Throttled { seconds: wait.as_secs() + 1 }),
        }
    }

    pub fn charge(&mut self, tenant: TenantId, now: Instant) {
        self.0.retain(|_, due| *due > now);
        *self.0.entry(tenant).or_insert(now) += INTERVAL;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_a_tenant_has_one_probe_in_each_interval() {
        let (mut probes, alice, start) = (Probes::default(), TenantId([1; 32]), Instant::now());
        let mut answered = 0;
        for now in (0..=1200).map(|second| start + Duration::from_secs(second)) {
            if probes.admit(alice, now).is_ok() {
                probes.charge(alice, now);
                answered += 1;
            }
            assert!(probes.admit(TenantId([2; 32]), now).is_ok());
        }
        assert_eq!(answered, 5 + 10);
    }
}
