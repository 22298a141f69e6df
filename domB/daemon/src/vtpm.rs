//! A VM's vTPM: a stub that runs the release's image, and lives as long as the VM.

use std::sync::Arc;
use std::time::Duration;

use ssc_crypto::Nonce;
use ssc_proto::vtpm::{self, BOOT_NODE, Boot, ENDORSEMENT_NODE, Endorsement};
use ssc_proto::{Cause, DomId, Fault, Name, Right};
use ssc_xen::Holding;

use crate::host::{Host, Tenant};
use crate::plan::Plan;
use crate::registry::Stop;
use crate::vm::Vm;
use crate::xenstore::home;

const TEARDOWN_TIME: Duration = Duration::from_secs(120);

pub struct Vtpm {
    pub endorsement: Endorsement,
    stub: Arc<Vm>,
    name: Name,
}

impl Vtpm {
    pub fn of(host: &Host, tenant: &Tenant, vm: &Name) -> Result<Self, Fault> {
        let name = vtpm::stub_of(vm)?;
        let stub = tenant.find(&name)?;
        // Any other image could claim a key that no TPM holds.
        let is_genuine = stub.stock().is_some_and(|stock| stock.as_str() == vtpm::IMAGE);
        let said = host.store.read(&format!("{}/{ENDORSEMENT_NODE}", home(stub.domid()?)))?;
        let endorsement = (said.filter(|_| is_genuine))
            .and_then(|text| serde_json::from_str(&text).ok())
            .ok_or_else(|| Fault::new(Cause::WrongState, format!("{name} is no running vTPM")))?;
        Ok(Self { endorsement, stub, name })
    }

    /// For each new domain of the VM, before it runs.
    pub fn power_on(&self, host: &Host, domid: u16, plan: &Plan) -> Result<(), Fault> {
        let (holder, ramdisk) = (self.stub.domid()?, plan.ramdisk.as_ref());
        let ramdisk = ramdisk.map(|ramdisk| ramdisk.reference.sha256);
        let events = vtpm::events(plan.kernel.reference.sha256, ramdisk, &plan.cmdline);
        let boot = Boot { domid: DomId(domid), serial: Nonce::fresh(), events };
        let (node, text) = (format!("{}/{BOOT_NODE}", home(holder)), serde_json::json!(boot));
        host.domains.while_running(holder, || host.store.write(&node, &text.to_string()))?;
        Ok(host.xen.grant(domid, Holding { holder, rights: Right::Device as u16 })?)
    }

    /// The stub stores each change before it answers, so it has nothing to finish.
    pub fn remove(&self, tenant: &Tenant) {
        self.stub.signal.stop(Stop::ByTenant);
        self.stub.wait(TEARDOWN_TIME, |status| status.is_over());
        tenant.replace(&self.name, &self.stub, None);
    }
}
