//! The operator's saves. domB keeps the one key to the latest, and gives it up as the VM runs again.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use ssc_crypto::{Nonce, SymmetricKey};
use ssc_init::lock;
use ssc_proto::node::Action;
use ssc_proto::{Cause, DomId, Fault, RequestId, wire};

use super::arrival::{Arrival, Sender};
use super::departure::Departure;
use super::refusal;
use crate::host::Host;
use crate::vm::{Phase, Status, Vm};

#[derive(Clone)]
pub struct Ticket {
    save: Nonce,
    key: SymmetricKey,
}

#[derive(Clone)]
pub struct Parked {
    pub ticket: Ticket,
    pub traps: Vec<u16>,
}

fn all_vms(host: &Host) -> Vec<Arc<Vm>> {
    host.tenants()
        .iter()
        .flat_map(|tenant| lock(&tenant.vms).values().cloned().collect::<Vec<_>>())
        .collect()
}

pub fn park(host: &Host, id: RequestId, domid: u16, peer: &mut UnixStream) -> Result<(), Fault> {
    let vm = (all_vms(host).into_iter().find(|vm| vm.domid() == Ok(domid))).ok_or_else(|| {
        Fault::new(Cause::NotFound, format!("{domid} is not a tenant's running VM"))
    })?;
    let mut park = || {
        let key = (vm.spec.parking.as_ref())
            .ok_or_else(|| refusal("its tenant has not allowed that, as `parkable = 1` would"))?;
        let departure = Departure::new(host, id, &vm, key, peer)?;
        departure
            .suspension
            .park(Ticket { save: departure.header.id, key: departure.key.clone() })?;
        let has_left = |now: &Status| {
            now.latest != Some(domid) || !matches!(now.phase, Phase::Live { .. } | Phase::Stopping)
        };
        match vm.await_teardown(has_left) && !vm.status().is_over() {
            true => Ok(domid),
            false => Err(refusal("the VM stopped meanwhile")),
        }
    };
    recorded(host, id, &vm, Action::Park, park())?;
    wire::reply(peer, &())
}

pub fn resume(
    host: &'static Host,
    id: RequestId,
    save: Nonce,
    peer: &mut UnixStream,
) -> Result<(), Fault> {
    let claim = |vm: Arc<Vm>| Some((vm.claim_parked(|parked| parked.ticket.save == save)?, vm));
    let (parked, vm) = all_vms(host).into_iter().find_map(claim).ok_or_else(|| {
        refusal(
            "no VM is parked in this save: it has been restored, its tenant has destroyed the VM, or \
             it is not from this boot of this host. Only its tenant can restore it",
        )
    })?;
    let arrival = vm.plan.tenant.share.transfers.take().and_then(|slot| {
        wire::reply(peer, &())?;
        Arrival::new(host, slot, &parked.ticket.key, Sender::Save { force: false }, peer)
    });
    let domid = recorded(host, id, &vm, Action::Resume, vm.resume(host, id, parked, arrival))?;
    wire::reply(peer, &DomId(domid))
}

/// Also withholds any text that could name a VM or an SD.
fn recorded(
    host: &Host,
    id: RequestId,
    vm: &Vm,
    action: Action,
    outcome: Result<u16, Fault>,
) -> Result<u16, Fault> {
    use Cause::*;
    host.node.record(id, vm.plan.tenant.id, action, outcome.as_ref().map(|domid| Some(*domid)));
    outcome.map_err(|fault| match fault.cause {
        Save | OverQuota | OutOfMemory | OutOfAddresses | InUse | Device | Unreachable => fault,
        cause => Fault::new(
            cause,
            format!("the VM, or something that it needs, is not ready ({cause}): ask its tenant"),
        ),
    })
}
