//! What a domain has moved through Sdom0's backends, by the kernel's own counters.

use std::fs;
use std::path::PathBuf;

use ssc_proto::admin::Traffic;

use crate::ledger::Domain;
use crate::network;

const BACKENDS: &str = "/sys/bus/xen-backend/devices";
const SECTOR: u64 = 512;

pub fn of(domain: &Domain) -> Traffic {
    let disks: Vec<_> = (domain.admission.disk_ends.iter())
        .map(|end| format!("{BACKENDS}/vbd-{}-{}/statistics", end.domid, end.number).into())
        .collect();
    count(&disks, &network::statistics(domain).collect::<Vec<_>>())
}

/// A backend that is still to come, or has just gone, counts as nothing.
fn count(disks: &[PathBuf], vifs: &[PathBuf]) -> Traffic {
    let sum = |folders: &[PathBuf], counter| {
        (folders.iter().filter_map(|folder| fs::read_to_string(folder.join(counter)).ok()))
            .filter_map(|text| text.trim().parse().ok())
            .fold(0, u64::saturating_add)
    };
    Traffic {
        disk_read: sum(disks, "rd_sect").saturating_mul(SECTOR),
        disk_written: sum(disks, "wr_sect").saturating_mul(SECTOR),
        // A vif is Sdom0's end of the wire: what it transmits, the guest receives.
        net_received: sum(vifs, "tx_bytes"),
        net_sent: sum(vifs, "rx_bytes"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_add_up_as_the_guest_sees_them() {
        let folder = tempfile::tempdir().unwrap();
        for (counter, value) in [("rd_sect", 1), ("wr_sect", 2), ("tx_bytes", 3), ("rx_bytes", 4)] {
            fs::write(folder.path().join(counter), format!("{value}\n")).unwrap();
        }
        let devices = [".", "gone", "."].map(|name| folder.path().join(name));
        assert_eq!(
            count(&devices, &devices),
            Traffic { disk_read: 1024, disk_written: 2048, net_received: 6, net_sent: 8 }
        );
    }
}
