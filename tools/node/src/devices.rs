//! Finishes the backends of a domain that domB has built, and takes them apart afterwards.

use std::fmt::Display;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use ssc_proto::domb::Role;
use ssc_proto::node::{Admission, Frontend};
use ssc_proto::spec::Disk;
use ssc_proto::{Cause, DomId, Fault};

use crate::agent::Agent;
use crate::ledger::{Attachment, Domain, Ledger};
use crate::loopdev::Loop;
use crate::network::{self, Network, Plan};
use crate::storage;
use crate::sync::{comes_true, lock};

/// blkback lets go of a device a moment after its xenstore nodes have gone.
const BLKBACK_PATIENCE: Duration = Duration::from_secs(20);

impl Agent {
    /// After a failure domB destroys the domain, and `release` undoes what was done.
    pub(crate) fn plug(self: &Arc<Self>, domid: DomId) -> Result<(), Fault> {
        let _turn = self.turns.take(domid);
        let domain = lock(&self.ledger)
            .domain(domid)
            .cloned()
            .ok_or_else(|| Fault::new(Cause::WrongState, "the domain was not admitted"))?;
        if domain.plugged {
            return Ok(());
        }
        lock(&self.ledger).seize(domid)?;
        let admission = &domain.admission;
        self.give_first_share(admission).map_err(failed(domid, "set a share of the CPUs"))?;
        if admission.role == Role::Udom0 {
            self.link_udom0(admission).map_err(failed(domid, "link to Udom0"))?;
        }
        // An SD that is away gets its devices when it is back.
        self.plug_devices(&domain, |end| end == domid || lock(&self.ledger).domain(end).is_some())?;
        Ok(lock(&self.ledger).note_plugged(domid)?)
    }

    /// Serves a restarted SD the devices that pass through it.
    pub(crate) fn replug(&self, domid: DomId, sd: DomId) -> Result<(), Fault> {
        let _turn = self.turns.take(domid);
        let Some(domain) = lock(&self.ledger).domain(domid).cloned() else { return Ok(()) };
        // Another host still has its volumes and addresses.
        if domain.admission.arriving && !domain.plugged {
            return Ok(());
        }
        self.plug_devices(&domain, |end| end == sd)
    }

    /// `serves` picks them by the domain that has their frontend.
    fn plug_devices(&self, domain: &Domain, serves: impl Fn(DomId) -> bool) -> Result<(), Fault> {
        let admission @ Admission { domid, disks, disk_ends, vif_ends, .. } = &domain.admission;
        for (disk, end) in disks.iter().zip(disk_ends).filter(|(_, end)| serves(end.domid)) {
            self.plug_disk(admission, disk, end).map_err(failed(*domid, "attach a disk"))?;
        }
        let vifs: Vec<_> = vif_ends.iter().copied().filter(|end| serves(end.domid)).collect();
        if !vifs.is_empty() {
            self.plug_vifs(domain, &vifs).map_err(failed(*domid, "connect the network"))?;
        }
        Ok(())
    }

    fn plug_disk(&self, admission: &Admission, disk: &Disk, end: &Frontend) -> Result<(), Fault> {
        let backend = format!("vbd/{}/{}", end.domid, end.number);
        let number = self.attach(admission, disk)?.physical_device()?;
        self.machine.write_backend(&format!("{backend}/physical-device"), &number)?;
        Ok(self.machine.write_backend(&format!("{backend}/hotplug-status"), "connected")?)
    }

    /// A device outlasts an SD's restart, and with it any writes that it has yet to flush.
    fn attach(&self, admission: &Admission, disk: &Disk) -> Result<Loop, Fault> {
        let (domid, tenant, writable) = (admission.domid, admission.tenant, disk.writable);
        let volume = disk.volume.clone();
        let is_its = |held: &&Attachment| {
            (held.domid, held.tenant, &held.volume) == (domid, tenant, &volume)
                && held.device.is_attached()
        };
        if let Some(held) = lock(&self.ledger).attachments().iter().find(is_its) {
            return Ok(held.device.clone());
        }
        let path = lock(&self.ledger).folder(tenant)?.path(&volume);
        if writable {
            storage::unstamp(&File::open(&path)?)?;
        }
        let device = Loop::attach(&path, writable)?;
        let attachment = Attachment { domid, tenant, volume, writable, device: device.clone() };
        let noted = lock(&self.ledger).note_attachment(attachment);
        noted.inspect_err(|_| drop(Loop::detach(&[device.clone()])))?;
        Ok(device)
    }

    fn plug_vifs(&self, domain: &Domain, ends: &[Frontend]) -> Result<(), Fault> {
        network::await_vifs(ends)?;
        let role = |end: &Frontend| Some(lock(&self.ledger).domain(end.domid)?.admission.role);
        ends.iter()
            .filter(|end| role(end) == Some(Role::Mtsd))
            .try_for_each(network::segment_for)?;
        self.with_network(|network, plan| network.connect(plan, domain, ends))?;
        for Frontend { domid, number } in ends {
            let node = format!("vif/{domid}/{number}/hotplug-status");
            self.machine.write_backend(&node, "connected")?;
        }
        Ok(())
    }

    /// Undoes as much as it can even if a step fails. It may be repeated.
    pub(crate) fn release(&self, domid: DomId) -> Result<(), Fault> {
        let _turn = self.turns.take(domid);
        let disks = self.release_disks(domid).map_err(failed(domid, "free a disk"));
        let Some(domain) = lock(&self.ledger).domain(domid).cloned() else { return disks };
        self.unlink(domid);
        let rest = self.rearrange(
            |ledger| Ok(ledger.release(domid)?),
            |network, plan| match domain.leases[..] {
                [] => Ok(()),
                _ => network.disconnect(plan, &domain),
            },
        );
        disks.and(rest.map_err(failed(domid, "free the addresses")))
    }

    /// A device that is not freed in time stays in the ledger, so its volume stays in use.
    fn release_disks(&self, domid: DomId) -> Result<(), String> {
        let devices: Vec<_> = (lock(&self.ledger).attachments().iter())
            .filter(|attachment| attachment.domid == domid)
            .map(|attachment| attachment.device.clone())
            .collect();
        let asked = Loop::detach(&devices);
        if comes_true(BLKBACK_PATIENCE, || !devices.iter().any(Loop::is_attached)) {
            return Ok(());
        }
        Err(asked.map_or_else(|error| error.to_string(), |()| "it is still open".into()))
    }

    /// Changes the ledger, does `then`, and removes the bridges that the change gave up. No vif is
    /// connected in between, so what is removed cannot already be another's.
    pub(crate) fn rearrange(
        &self,
        change: impl FnOnce(&mut Ledger) -> Result<(), Fault>,
        then: impl FnOnce(&mut Network, &Plan) -> std::io::Result<()>,
    ) -> Result<(), Fault> {
        let mut network = lock(&self.network);
        let mut ledger = lock(&self.ledger);
        let before = ledger.segments();
        change(&mut ledger)?;
        let (after, Some(plan)) = (ledger.segments(), Plan::of(&ledger, self.invitation.exists()))
        else {
            return Ok(());
        };
        drop(ledger);
        let mut outcome = then(&mut network, &plan);
        for (tenant, old) in before.iter().filter(|(id, old)| after.get(id) != Some(old)) {
            outcome = outcome.and(network.dismantle(&plan, *tenant, old));
        }
        Ok(outcome?)
    }
}

/// The reason goes to the operator alone, since it may mention other tenants.
fn failed<E: Display>(domid: DomId, task: &'static str) -> impl FnOnce(E) -> Fault {
    move |reason| {
        eprintln!("domain {domid}: cannot {task}: {reason}");
        let detail = format!(
            "the host could not {task}; its operator can see why in `journalctl -u ssc-node`"
        );
        Fault::new(Cause::Device, detail)
    }
}
