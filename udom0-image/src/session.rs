//! One request from the tenant. Only [`StoreOp`]s and fixed codes ever go to Sdom0.
//!
//! [`StoreOp`]: ssc_proto::tenant::StoreOp

use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::Serialize;
use ssc_link::{Link, Socket, splice};
use ssc_proto::node::{Action, Event};
use ssc_proto::tenant::{Request, State, Vm, VmOp};
use ssc_proto::wire::{self, Call};
use ssc_proto::{Cause, DomId, Fault, Name, RequestId, domb, node};

use crate::Udom0;
use crate::tls::Tenant;

pub fn serve(udom0: &Udom0, node: &Link, relayed: UnixStream) -> Result<(), Fault> {
    let mut tenant = Tenant::accept(&udom0.endpoint, relayed)?;
    let Call { id, op, .. } = wire::accept(&mut tenant)?;
    let (name, action) = match op {
        Request::Vm(op) => return pass_on(tenant, &udom0.domb, id, domb::FromUdom0::Vm(op)),
        Request::Store(op) => return pass_on(tenant, node, id, node::FromUdom0::Store(op)),
        Request::Pause { name } => (name, Action::Pause),
        Request::Unpause { name } => (name, Action::Unpause),
    };
    let outcome = set_paused(udom0, id, &name, action == Action::Pause);
    let (domid, cause) = (outcome.as_ref().ok().copied(), outcome.as_ref().err().map(|f| f.cause));
    let _ = record(node, id, Event { action, domid, cause });
    wire::send(&mut tenant, &outcome.map(drop))?;
    Ok(tenant.finish()?)
}

fn pass_on(mut tenant: Tenant, to: &Link, id: RequestId, op: impl Serialize) -> Result<(), Fault> {
    let call = Call { version: wire::VERSION, id, op };
    match to.open().and_then(|mut stream| wire::send(&mut stream, &call).map(|()| stream)) {
        Ok(stream) => splice(tenant, stream)?,
        Err(error) => wire::refuse(&mut tenant, &error.into()),
    }
    Ok(())
}

fn record(node: &Link, id: RequestId, event: Event) -> Result<(), Fault> {
    let mut stream = node.open()?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    wire::call(&mut stream, id, &node::FromUdom0::Record(event))
}

/// Pausing twice is the same as once, and so is unpausing.
fn set_paused(udom0: &Udom0, id: RequestId, name: &Name, pause: bool) -> Result<DomId, Fault> {
    let _turn = ssc_init::lock(&udom0.pausing);
    let vms: Vec<Vm> = wire::call(&mut udom0.domb.open()?, id, &domb::FromUdom0::Vm(VmOp::List))?;
    let vm = vms.iter().find(|vm| vm.name == *name).ok_or_else(|| Fault::no_such_vm(name))?;
    let domid = vm.domid.filter(|_| vm.state != State::Stopping).ok_or_else(|| {
        Fault::new(Cause::WrongState, format!("{name} is {}: see `ssc list --all`", vm.state))
    })?;
    match (pause, udom0.xen.domain_info(domid.0)?.paused) {
        (true, false) => udom0.xen.pause(domid.0)?,
        (false, true) => udom0.xen.unpause(domid.0)?,
        _ => {}
    }
    Ok(domid)
}
