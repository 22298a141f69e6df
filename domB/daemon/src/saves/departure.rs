//! Writes a VM's stream.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime};

use ssc_crypto::SymmetricKey;
use ssc_migration::{ABANDONED, Baseline, Frames, Header, Machine, Manifest, Writer};
use ssc_proto::domb::Role;
use ssc_proto::node::FromDomb;
use ssc_proto::save::SaveKey;
use ssc_proto::{DomId, Fault, RequestId, wire};
use ssc_xen::Gathered;

use super::suspension::Suspension;
use super::{baseline, refusal};
use crate::host::Host;
use crate::vm::{Phase, Status, Vm, needed_traps};

const TO_STORE: Duration = Duration::from_secs(900);

/// A suspended VM whose save is stored. It runs on, unless it is ended before this is dropped.
pub struct Departure<'v> {
    pub suspension: Suspension<'v>,
    pub header: Header,
    pub key: SymmetricKey,
    id: RequestId,
}

impl<'v> Departure<'v> {
    /// Does all of the exchange but its last reply.
    pub fn new(
        host: &'v Host,
        id: RequestId,
        vm: &'v Vm,
        key: &SaveKey,
        peer: &mut UnixStream,
    ) -> Result<Self, Fault> {
        if vm.role() != Role::UdomU {
            return Err(refusal("a service domain cannot be saved: it starts afresh instead"));
        }
        let (_transfer, header) = (vm.plan.tenant.share.begin_transfer()?, Header::fresh(key));
        let new =
            Self { suspension: Suspension::begin(host, vm)?, header, key: header.key(key), id };
        let machine = new.machine()?;
        wire::reply(peer, &(u64::from(vm.plan.memory_mib) << 20))?;

        let mut writer = Writer::new(&*peer, &header, &new.key, &machine)?;
        new.pump(&machine.manifest.baseline, &mut writer)
            .inspect_err(|_| drop((&*peer).write_all(&ABANDONED)))?;
        writer.finish()?;
        peer.set_read_timeout(Some(TO_STORE))?;
        wire::receive_within::<()>(peer, 16)?;
        Ok(new)
    }

    fn machine(&self) -> Result<Machine, Fault> {
        let Suspension { host, vm, domid } = self.suspension;
        // This also waits until every vCPU has come to rest.
        let vcpus = self.suspension.with(|| host.xen.vcpus(domid))?;
        let Status { phase: Phase::Live { leases, .. }, origin, .. } = vm.status() else {
            return Err(refusal("the VM stopped meanwhile"));
        };
        let manifest = Manifest {
            time: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()),
            spec: vm.spec.clone(),
            features: origin.map_or_else(|| host.xen.features(), |origin| Ok(origin.features))?,
            baseline: baseline(vm.plan.memory_mib),
            addresses: leases,
            stamps: (host
                .node
                .call::<Vec<_>>(self.id, &FromDomb::Stamps { domid: DomId(domid) })?)
            .into_iter()
            .take(vm.plan.disks.len())
            .collect(),
            rights: vm.plan.tenant.delegations.over(vm),
            traps: self.suspension.with(|| needed_traps(host, domid))?,
        };
        let vtpm = vm.vtpm.as_ref().map(|vtpm| vtpm.export(host)).transpose()?;
        Ok(Machine { manifest, vcpus, vtpm: vtpm.unwrap_or_default() })
    }

    fn pump(&self, baseline: &Baseline, writer: &mut Writer<&UnixStream>) -> Result<(), Fault> {
        let Suspension { host, domid, .. } = self.suspension;
        let (mut memory, mut window) = (host.xen.memory_of(domid)?, Some(0));
        while let Some(first) = window {
            let memory = &mut memory;
            let Gathered { ram, copied, pages, next } =
                self.suspension.with(move || memory.gather(first))?;
            let frames = Frames { first, ram, data: copied, pages };
            if baseline.differs(&frames) {
                writer.put(&frames)?;
            }
            window = baseline.window_after(first, next);
        }
        Ok(())
    }
}

impl Drop for Departure<'_> {
    /// A VM that runs on leaves its save behind its disks.
    fn drop(&mut self) {
        let Suspension { host, vm, domid } = self.suspension;
        if vm.domid() == Ok(domid) && vm.signal.stopped().is_none() {
            host.node.tell(self.id, &FromDomb::Unstamp { domid: DomId(domid) });
        }
    }
}
