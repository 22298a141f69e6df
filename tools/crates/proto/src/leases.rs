//! Chooses addresses. A MAC gets back the one it last had, as long as nobody else needed it.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::spec::Vif;
use crate::tenant::Lease;
use crate::{Cause, Fault};

const REMEMBERED: usize = 1024;

pub fn gateway(range: Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from_bits(range.network().to_bits().saturating_add(1))
}

/// Those that VMs may have.
pub fn addresses(range: Ipv4Net) -> impl DoubleEndedIterator<Item = Ipv4Addr> {
    range.hosts().filter(move |ip| offers(range, *ip))
}

pub fn offers(range: Ipv4Net, ip: Ipv4Addr) -> bool {
    gateway(range) < ip && ip < range.broadcast()
}

/// A tenant's past leases, oldest first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History(Vec<Lease>);

impl History {
    /// One lease for each vif, or none at all. `active` is the tenant's leases that are in use.
    pub fn assign(
        &mut self,
        range: Ipv4Net,
        active: &[Lease],
        vifs: &[Vif],
    ) -> Result<Vec<Lease>, Fault> {
        if let Some(vif) = vifs.iter().find(|vif| active.iter().any(|held| held.mac == vif.mac)) {
            let detail = format!(
                "another of your VMs has the MAC address {}; stop it, or choose another",
                vif.mac
            );
            return Err(Fault::new(Cause::InUse, detail));
        }
        let past = &self.0;
        let last = |vif: &Vif| past.iter().find(|old| old.mac == vif.mac).map(|old| old.ip);
        let known: BTreeSet<_> = past.iter().map(|old| old.ip).collect();
        let mut taken: BTreeSet<_> = active.iter().map(|held| held.ip).collect();
        let mut take = |ip: &Ipv4Addr| offers(range, *ip) && taken.insert(*ip);

        // Wishes go first and then returns, so that a vif with no claim takes neither.
        let mut chosen: Vec<_> = vifs.iter().map(|vif| vif.ip.filter(&mut take)).collect();
        for (ip, vif) in chosen.iter_mut().zip(vifs) {
            *ip = ip.or_else(|| last(vif).filter(&mut take));
        }
        let mut spare = (addresses(range).filter(|ip| !known.contains(ip)))
            .chain(past.iter().map(|old| old.ip))
            .filter(take);
        let leases: Vec<_> = (chosen.into_iter().zip(vifs))
            .map(|(ip, vif)| Some(Lease { mac: vif.mac, ip: ip.or_else(|| spare.next())? }))
            .collect::<Option<_>>()
            .ok_or_else(|| {
                let detail = format!(
                    "your range {range} has too few free addresses; \
                     stop a VM, or ask the operator for a larger range"
                );
                Fault::new(Cause::OutOfAddresses, detail)
            })?;

        self.note(&leases);
        Ok(leases)
    }

    pub fn note(&mut self, leases: &[Lease]) {
        self.0.retain(|old| leases.iter().all(|new| new.mac != old.mac && new.ip != old.ip));
        self.0.extend(leases);
        self.0.drain(..self.0.len().saturating_sub(REMEMBERED));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mac;

    /// Vifs and leases are (MAC's last byte, address's last byte); 0 wishes for nothing.
    fn assign(history: &mut History, active: &[(u8, u8)], vifs: &[(u8, u8)]) -> Option<Vec<u8>> {
        let range = "192.0.2.0/29".parse().unwrap();
        let lease = |&(mac, ip): &(u8, u8)| Lease {
            mac: Mac::xen([0, 0, mac]),
            ip: Ipv4Addr::new(192, 0, 2, ip),
        };
        let vif = |pair| Vif {
            mac: lease(pair).mac,
            ip: (pair.1 != 0).then(|| lease(pair).ip),
            through: Vec::new(),
            network: None,
        };
        let active: Vec<_> = active.iter().map(lease).collect();
        let vifs: Vec<_> = vifs.iter().map(vif).collect();
        let leases = history.assign(range, &active, &vifs).ok()?;
        Some(leases.iter().map(|lease| lease.ip.octets()[3]).collect())
    }

    #[test]
    fn a_wish_is_granted_only_if_it_is_in_range_and_free() {
        let first = |active, vifs| assign(&mut History::default(), active, vifs).unwrap();
        assert_eq!(first(&[], &[(1, 0), (2, 2)]), [3, 2]);
        assert_eq!(first(&[(9, 5)], &[(1, 5), (2, 6), (3, 6)]), [2, 6, 3]);
        assert_eq!(first(&[], &[(1, 1), (2, 7), (3, 8)]), [2, 3, 4]);
    }

    #[test]
    fn a_mac_keeps_its_address_until_the_range_runs_short() {
        let history = &mut History::default();
        for mac in [2, 3, 2, 4, 5, 6] {
            assert_eq!(assign(history, &[], &[(mac, 0)]).unwrap(), [mac]);
        }
        assert_eq!(assign(history, &[], &[(7, 0)]).unwrap(), [3]);
        assert_eq!(assign(history, &[], &[(3, 0), (2, 0)]).unwrap(), [4, 2]);
    }

    #[test]
    fn a_full_range_or_a_mac_in_use_is_refused() {
        let (history, active) = (&mut History::default(), [(2, 2), (3, 3), (4, 4), (5, 5)]);
        assert_eq!(assign(history, &active, &[(6, 0), (7, 0)]), None);
        assert_eq!(assign(history, &active, &[(5, 0)]), None);
        assert_eq!(assign(history, &active, &[(7, 0)]).unwrap(), [6]);
    }
}
