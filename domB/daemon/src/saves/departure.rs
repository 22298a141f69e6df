//! Describes a VM that is to leave its domain, and writes its save.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime};

use ssc_crypto::SymmetricKey;
use ssc_migration::{ABANDONED, Frames, Header, Manifest, State, Writer};
use ssc_proto::domb::Role;
use ssc_proto::node::FromDomb;
use ssc_proto::save::SaveKey;
use ssc_proto::{DomId, Fault, RequestId, wire};

use super::pump::Pump;
use super::suspension::Suspension;
use super::turn::{Holder, Turn};
use super::{baseline, refusal};
use crate::host::Host;
use crate::share::Slot;
use crate::vm::{Phase, Status, Vm, needed_traps};

const TO_STORE: Duration = Duration::from_secs(900);

pub struct Leaving<'v> {
    pub host: &'v Host,
    pub vm: &'v Vm,
    pub domid: u16,
    id: RequestId,
    turn: Turn<'v>,
    _transfer: Slot<'static>,
}

impl<'v> Leaving<'v> {
    pub fn new(host: &'v Host, id: RequestId, vm: &'v Vm) -> Result<Self, Fault> {
        Self::held_by(Holder::Departure, host, id, vm)
    }

    /// For a checkpoint.
    pub fn for_a_moment(host: &'v Host, id: RequestId, vm: &'v Vm) -> Result<Self, Fault> {
        Self::held_by(Holder::Checkpoint, host, id, vm)
    }

    fn held_by(holder: Holder, host: &'v Host, id: RequestId, vm: &'v Vm) -> Result<Self, Fault> {
        if vm.role() != Role::UdomU {
            return Err(refusal("a service domain cannot be saved: it starts afresh instead"));
        }
        Ok(Self {
            host,
            vm,
            turn: vm.turns.take(holder)?,
            domid: vm.domid()?,
            id,
            _transfer: vm.plan.tenant.share.transfers.take()?,
        })
    }

    pub fn give_way(&self) -> Result<(), Fault> {
        self.turn.give_way()
    }

    pub fn with<T>(&self, work: impl FnOnce() -> io::Result<T>) -> Result<T, Fault> {
        super::with(self.vm, self.domid, work)
    }

    pub fn manifest(&self) -> Result<Manifest, Fault> {
        let &Self { host, vm, domid, id, .. } = self;
        let Status { phase: Phase::Live { leases, .. }, origin, .. } = vm.status() else {
            return Err(refusal("the VM stopped meanwhile"));
        };
        let stamps = super::stamps(host, id, domid, &vm.spec)?;
        Ok(Manifest {
            time: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()),
            spec: vm.spec.clone(),
            features: origin.map_or_else(|| host.xen.features(), |origin| Ok(origin.features))?,
            baseline: baseline(vm.plan.memory_mib),
            addresses: leases,
            stamps,
            rights: vm.plan.tenant.delegations.over(vm),
            traps: self.with(|| needed_traps(host, domid))?,
            checkpoint: None,
        })
    }

    /// Comes before the last of its memory is read, since it waits until every vCPU is at rest.
    pub fn state(&self, _: &Suspension) -> Result<State, Fault> {
        let vcpus = self.with(|| self.host.xen.vcpus(self.domid))?;
        let vtpm = self.vm.vtpm.get().map(|vtpm| vtpm.export(self.host)).transpose()?;
        Ok(State { vcpus, vtpm: vtpm.unwrap_or_default() })
    }
}

impl Drop for Leaving<'_> {
    /// A VM that runs on leaves its manifest behind its disks.
    fn drop(&mut self) {
        if self.vm.domid() == Ok(self.domid) && self.vm.signal.stopped().is_none() {
            self.host.node.tell(self.id, &FromDomb::Unstamp { domid: DomId(self.domid) });
        }
    }
}

/// A suspended VM whose save is stored. It runs on, unless it is ended before this is dropped.
pub struct Departure<'v> {
    pub leaving: Leaving<'v>,
    pub suspension: Suspension<'v>,
    pub header: Header,
    pub key: SymmetricKey,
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
        let (leaving, header) = (Leaving::new(host, id, vm)?, Header::fresh(key));
        let new = Self {
            suspension: Suspension::begin(host, vm, leaving.domid)?,
            leaving,
            header,
            key: header.key(key),
        };
        new.write(peer)?;
        peer.set_read_timeout(Some(TO_STORE))?;
        wire::receive_within::<()>(peer, 16)?;
        Ok(new)
    }

    fn write(&self, mut peer: &UnixStream) -> Result<(), Fault> {
        let (state, manifest) = (self.leaving.state(&self.suspension)?, self.leaving.manifest()?);
        wire::reply(&mut peer, &(u64::from(manifest.spec.memory_mib) << 20))?;
        let writer = Writer::new(peer, &self.header, &self.key, &manifest)?;
        let copy = || {
            let mut pump = Pump::new(&self.leaving, writer)?;
            pump.send_all(0..Frames::LIMIT, |_| Ok(()))?;
            Ok(pump.writer.finish(&state).map(drop)?)
        };
        copy().inspect_err(|_| drop(peer.write_all(&ABANDONED)))
    }
}
