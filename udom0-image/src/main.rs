//! Udom0: PID 1 of a tenant's administrative domain. It has no disk, network or shell.
//!
//! It ends the tenant's TLS, with a key that is made here and never leaves, and it stores nothing:
//! its successor learns the VMs from domB, and their rights from Xen.

mod alerts;
mod callers;
mod checkpoints;
mod dump;
mod parcels;
mod pause;
mod rights;
mod services;
mod session;
mod tls;

use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use serde::de::DeserializeOwned;
use ssc_crypto::SecretKey;
use ssc_crypto::tls::Endpoint;
use ssc_link::{Link, Side};
use ssc_proto::domb::{FromUdom0, Role};
use ssc_proto::tenant::{State, Vm, VmOp};
use ssc_proto::{Cause, DomId, Fault, Name, RequestId, wire};
use ssc_xen::Xen;
use ssc_xen::vchan::Dialer;

use alerts::Alerts;
use callers::Callers;
use parcels::Parcels;
use pause::Pauses;
use services::Services;

struct Udom0 {
    xen: Xen,
    domb: Link,
    /// The latest link to the node agent.
    node: Mutex<Option<Link>>,
    endpoint: Endpoint,
    callers: Callers,
    pauses: Pauses,
    /// Held while domB and Xen are told of one change of rights.
    delegating: Mutex<()>,
    services: Services,
    parcels: Parcels,
    alerts: Alerts,
}

impl Udom0 {
    fn ask_domb<T: DeserializeOwned>(&self, id: RequestId, op: &FromUdom0) -> Result<T, Fault> {
        wire::call(&mut self.domb.open()?, id, op)
    }

    fn vms(&self, id: RequestId) -> Result<Vec<Vm>, Fault> {
        self.ask_domb(id, &FromUdom0::Vm(VmOp::List))
    }

    fn find(&self, id: RequestId, name: &Name) -> Result<Vm, Fault> {
        let found = self.vms(id)?.into_iter().find(|vm| vm.name == *name);
        match found.ok_or_else(|| Fault::no_such_vm(name))? {
            // Xen would refuse too, less clearly.
            Vm { role: Role::Mtsd, .. } => Err(Fault::beyond_reach(name)),
            vm => Ok(vm),
        }
    }

    fn find_live(&self, id: RequestId, name: &Name) -> Result<(Vm, DomId), Fault> {
        let vm = self.find(id, name)?;
        let domid = vm.domid.filter(|_| vm.state != State::Stopping).ok_or_else(|| {
            Fault::new(Cause::WrongState, format!("{name} is {}: see `ssc list --all`", vm.state))
        })?;
        Ok((vm, domid))
    }
}

/// Returning ends PID 1, and with it the domain. The next login starts another.
fn main() -> Result<(), Box<dyn std::error::Error>> {
    ssc_init::prepare()?;
    ssc_init::allow_many_descriptors()?;
    let xen = Xen::open()?;
    let status = xen.status()?;
    let to_domb = Dialer::new(status.own, status.domb.ok_or("there is no domB")?)?.dial()?;
    let (domb, _) = Link::start(to_domb, Side::Dialer)?;

    let (key, id) = (SecretKey::generate(), RequestId::fresh());
    let register = FromUdom0::Register { tls_key: key.public() };
    let tenant = wire::call(&mut domb.open()?, id, &register)?;
    let latest = wire::call(&mut domb.open()?, id, &FromUdom0::AlertNumber { take: false })?;
    let udom0: &Udom0 = Box::leak(Box::new(Udom0 {
        xen,
        domb,
        node: Mutex::default(),
        endpoint: Endpoint::new(&key, tenant)?,
        callers: Callers::new(tenant),
        pauses: Pauses::default(),
        delegating: Mutex::default(),
        services: Services::default(),
        parcels: Parcels::default(),
        alerts: Alerts::new(latest),
    }));
    let administrators: Option<_> = udom0.ask_domb(id, &FromUdom0::Administrators(None))?;
    udom0.callers.adopt(administrators.as_ref())?;

    std::thread::spawn(move || {
        // A Udom0 that carried on deaf to its SDs would look as if they had nothing to say.
        let Err(error) = udom0.services.maintain(udom0, status.own);
        eprintln!("cannot follow the SDs: {error}");
        std::process::exit(1);
    });

    // The node agent offers a new link each time that it starts.
    let mut dialer = Dialer::new(status.own, 0)?;
    loop {
        let (node, relayed) = Link::start(dialer.dial()?, Side::Dialer)?;
        *ssc_init::lock(&udom0.node) = Some(node.clone());
        relayed.serve(move |stream: UnixStream| drop(session::serve(udom0, &node, stream)));
    }
}
