//! A VM's vTPM: a stub that runs the release's image, and lives as long as the VM.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ssc_crypto::Nonce;
use ssc_init::lock;
use ssc_link::{Link, Side};
use ssc_proto::vtpm::{self, BOOT_NODE, Boot, ENDORSEMENT_NODE, Endorsement, Request};
use ssc_proto::{Cause, DomId, Fault, Name, RequestId, Right, wire};
use ssc_xen::{Holding, vchan};

use crate::deadline::{Deadline, be_impatient};
use crate::host::{Host, Tenant};
use crate::plan::Plan;
use crate::registry::Stop;
use crate::vm::Vm;
use crate::xenstore::home;

const TEARDOWN_TIME: Duration = Duration::from_secs(120);
const OFFER_TIME: Duration = Duration::from_secs(30);

pub struct Vtpm {
    pub endorsement: Endorsement,
    stub: Arc<Vm>,
    name: Name,
    serial: Mutex<Nonce>,
}

/// Makes one request of a stub. `rest` is all that follows its first reply.
fn ask<T>(
    host: &Host,
    stub: &Vm,
    request: &Request,
    rest: impl FnOnce(&mut Deadline) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let (domid, started) = (stub.domid()?, Instant::now());
    let channel = loop {
        match stub.while_live(domid, || vchan::dial(host.own, domid)) {
            Some(Ok(channel)) => break channel,
            Some(Err(_)) if started.elapsed() < OFFER_TIME => std::thread::sleep(5 * crate::TICK),
            _ => return Err(Fault::new(Cause::Service, "the vTPM does not answer")),
        }
    };
    let (link, _) = Link::start(channel, Side::Dialer)?;
    let outcome = link.open().map_err(Fault::from).and_then(|stream: UnixStream| {
        be_impatient(&stream)?;
        let mut stream = Deadline::new(&stream);
        wire::call::<()>(&mut stream, RequestId::fresh(), request)?;
        rest(&mut stream)
    });
    link.close();
    // The cause decides whether the operator may see the text, so it is not the stub's to choose.
    outcome.map_err(|fault| Fault::new(Cause::Service, fault))
}

impl Vtpm {
    pub fn of(
        host: &Host,
        tenant: &Tenant,
        vm: &Name,
        saved: Option<(&[u8], bool)>,
    ) -> Result<Self, Fault> {
        let (name, serial) = (vtpm::stub_of(vm)?, Nonce::fresh());
        let absent = || Fault::new(Cause::WrongState, format!("{name} is no running vTPM"));
        // Any other image could claim a key that no TPM holds.
        let is_genuine =
            |stub: &Arc<Vm>| stub.stock().is_some_and(|stock| stock.as_str() == vtpm::IMAGE);
        let stub = Some(tenant.find(&name)?).filter(is_genuine).ok_or_else(absent)?;
        if let Some((state, force)) = saved {
            ask(host, &stub, &Request::Import { serial, force }, |stream| {
                wire::write_frame(stream, state)?;
                wire::outcome::<()>(stream)
            })?;
        }
        let said = host.store.read(&format!("{}/{ENDORSEMENT_NODE}", home(stub.domid()?)))?;
        let endorsement =
            said.and_then(|text| serde_json::from_str(&text).ok()).ok_or_else(absent)?;
        Ok(Self { endorsement, stub, name, serial: Mutex::new(serial) })
    }

    /// For each new domain of the VM, before it runs. One that `boots` resets the TPM.
    pub fn connect(&self, host: &Host, domid: u16, plan: &Plan, boots: bool) -> Result<(), Fault> {
        let (holder, ramdisk) = (self.stub.domid()?, plan.ramdisk.as_ref());
        let ramdisk = ramdisk.map(|ramdisk| ramdisk.reference.sha256);
        let events = vtpm::events(plan.kernel.reference.sha256, ramdisk, &plan.cmdline);
        let mut serial = lock(&self.serial);
        if boots {
            *serial = Nonce::fresh();
        }
        let boot = Boot { domid: DomId(domid), serial: *serial, events };
        let (node, text) = (format!("{}/{BOOT_NODE}", home(holder)), serde_json::json!(boot));
        host.domains.while_running(holder, || host.store.write(&node, &text.to_string()))?;
        Ok(host.xen.grant(domid, Holding { holder, rights: Right::Device as u16 })?)
    }

    pub fn export(&self, host: &Host) -> Result<Vec<u8>, Fault> {
        ask(host, &self.stub, &Request::Export, |stream| {
            Ok(wire::read_frame(stream, vtpm::MAX_STATE)?)
        })
    }

    /// The stub stores each change before it answers, so it has nothing to finish.
    pub fn remove(&self, tenant: &Tenant) {
        self.stub.signal.stop(Stop::ByTenant);
        self.stub.wait(TEARDOWN_TIME, |status| status.is_over());
        tenant.replace(&self.name, &self.stub, None);
    }
}
