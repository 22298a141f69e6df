//! What a tenant may ask, through its Udom0. Names are looked up among its own VMs alone.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use ssc_crypto::{Nonce, Signed};
use ssc_init::lock;
use ssc_migration::Manifest;
use ssc_proto::mtsd::{MAX_DATABASE, Op};
use ssc_proto::node::Action;
use ssc_proto::save::Restored;
use ssc_proto::tenant::{State, VmOp};
use ssc_proto::{Cause, Fault, Name, RequestId, wire};

use crate::deadline::has_spoken;
use crate::host::{Host, Tenant};
use crate::mutual::{consent, link};
use crate::registry::Stop;
use crate::saves::arrival::{Arrival, Sender};
use crate::saves::departure::Departure;
use crate::vm::{Phase, Vm, await_monitors};
use crate::{moves, udom0};

const MAX_VMS: usize = 128;
const MAX_DEAD: usize = 8;

pub struct Request {
    pub host: &'static Host,
    pub tenant: &'static Tenant,
    pub id: RequestId,
    pub stream: UnixStream,
}

impl Request {
    pub fn serve(mut self, op: VmOp) {
        let action = Action::from(&op);
        if let Err(fault) = self.answer(op) {
            // Recorded first, so that the operator can find the id as soon as the tenant has it.
            self.host.node.record(self.id, self.tenant.id, action, Err(&fault));
            wire::refuse(&mut self.stream, &fault);
        }
    }

    fn answer(&mut self, op: VmOp) -> Result<(), Fault> {
        let (host, action) = (self.host, Action::from(&op));
        let (id, tenant) = (self.id, self.tenant);
        let record = |domid| host.node.record(id, tenant.id, action, Ok(domid));
        match op {
            VmOp::Create { spec, nonce } => {
                let vm = Vm::new(host, tenant, *spec)?;
                let domid = self.enlist(&vm, || vm.start(host, id, None))?;
                record(Some(domid));
                self.reply(&Signed::new(&vm.measure(domid, nonce), &host.key))
            }
            VmOp::List => {
                let mut vms: Vec<_> = lock(&tenant.vms).values().cloned().collect();
                vms.extend(tenant.mutual.vms());
                self.reply(&vms.iter().filter_map(|vm| vm.describe(host)).collect::<Vec<_>>())
            }
            VmOp::Attest { name, nonce } => {
                let vm = tenant.mutual.named(&name).map_or_else(|| tenant.find(&name), Ok)?;
                self.reply(&Signed::new(&vm.measure(vm.domid()?, nonce), &host.key))
            }
            VmOp::Console { name } => {
                let vm = self.tenant.find(&name)?;
                if vm.status().is_over() {
                    vm.domid()?;
                }
                self.reply(&())?;
                vm.terminal.attach(&self.stream, &vm.signal);
                Ok(())
            }
            VmOp::Log { name } => {
                let log = self.tenant.find(&name)?.terminal.log();
                self.reply(&())?;
                Ok(wire::write_frame(&mut self.stream, &log)?)
            }
            VmOp::Shutdown { name, wait } => {
                let vm = self.tenant.find(&name)?;
                let restarts = vm.status().restarts;
                record(Some(self.ask(&vm, &name, "poweroff")?));
                let second = Duration::from_secs(1);
                while wait && !vm.wait(second, |now| now.is_over() || now.restarts > restarts) {
                    // The caller sends nothing after its request, so this is its leaving.
                    if has_spoken(&self.stream) {
                        return Ok(());
                    }
                }
                self.reply(&())
            }
            VmOp::Reboot { name } => {
                record(Some(self.ask(&*self.tenant.find(&name)?, &name, "reboot")?));
                self.reply(&())
            }
            VmOp::Destroy { name } => {
                record(self.destroy(&tenant.find(&name)?)?);
                self.reply(&())
            }
            VmOp::Save { name, key, keep_running } => {
                let vm = tenant.find(&name)?;
                let departure = Departure::new(host, id, &vm, &key, &mut self.stream)?;
                if !keep_running {
                    self.destroy(&vm)?;
                }
                record(Some(departure.leaving.domid));
                drop(departure);
                self.reply(&())
            }
            VmOp::Restore { key, nonce, force, unmonitored } => {
                let slot = tenant.share.transfers.take()?;
                self.reply(&())?;
                let arrival = Arrival::new(host, slot, &key, Sender::Save { force }, &self.stream)?;
                let (vm, domid) = self.restore(arrival, unmonitored)?;
                record(Some(domid));
                let mut images = [&vm.plan.kernel].into_iter().chain(&vm.plan.ramdisk);
                let can_reboot = images.all(|image| image.is_present(host, id));
                let measurement = Signed::new(&vm.measure(domid, nonce), &host.key);
                self.reply(&Restored { measurement, can_reboot })
            }
            VmOp::Migrate(op) => {
                moves::answer(self, op).map(|domid| domid.map_or((), |domid| record(Some(domid))))
            }
            VmOp::Mtsd(op) => self.mutual(op),
            VmOp::Transits(all) => {
                tenant.wiring.set_transits(host, &all)?;
                self.reply(&())
            }
            VmOp::Logout => {
                record(None);
                udom0::retire_if_idle(host, tenant, &mut self.stream)
            }
        }
    }

    fn reply(&mut self, value: &impl serde::Serialize) -> Result<(), Fault> {
        wire::reply(&mut self.stream, value)
    }

    /// Gives a new VM its name for as long as `start` succeeds.
    pub fn enlist(
        &self,
        vm: &Arc<Vm>,
        start: impl FnOnce() -> Result<u16, Fault>,
    ) -> Result<u16, Fault> {
        let name = vm.name().clone();
        let mut vms = lock(&self.tenant.vms);
        if self.tenant.mutual.named(&name).is_some() {
            return Err(Fault::beyond_reach(&name));
        } else if vms.get(&name).is_some_and(|other| !other.status().is_over()) {
            let detail =
                format!("you already have a VM named {name}: destroy it, or set another name");
            return Err(Fault::new(Cause::DuplicateName, detail));
        }
        if vms.get(&name).is_some_and(|other| other.token.get().is_some()) {
            let detail = format!(
                "{name} has moved: finish that by `ssc migrate`, or forget it by `ssc destroy`"
            );
            return Err(Fault::new(Cause::DuplicateName, detail));
        }
        let mut deaths: Vec<_> = (vms.iter())
            .filter_map(|(name, vm)| match vm.status().phase {
                Phase::Dead { at, .. } if vm.token.get().is_none() => Some((at, name.clone())),
                _ => None,
            })
            .collect();
        if vms.len() - deaths.len() >= MAX_VMS {
            let detail = format!("a tenant may have at most {MAX_VMS} VMs on one host");
            return Err(Fault::new(Cause::OverLimit, detail));
        }
        deaths.sort();
        for (_, oldest) in deaths.iter().rev().skip(MAX_DEAD) {
            vms.remove(oldest);
        }
        let predecessor = vms.insert(name.clone(), Arc::clone(vm));
        drop(vms);

        start().inspect_err(|_| self.tenant.replace(&name, vm, predecessor))
    }

    fn restore(&self, arrival: Arrival, unmonitored: bool) -> Result<(Arc<Vm>, u16), Fault> {
        let Manifest { spec, traps, .. } = arrival.manifest.clone();
        let vm = Vm::that_has_run(self.host, self.tenant, spec, Nonce::fresh())?;
        let domid = self.enlist(&vm, || vm.start(self.host, self.id, Some(arrival)))?;
        let traps = if unmonitored { &[][..] } else { &traps };
        if let Some(Err(error)) = vm.while_live(domid, || await_monitors(self.host, domid, traps)) {
            return self.destroy(&vm).and(Err(error.into()));
        }
        Ok((vm, domid))
    }

    fn mutual(&mut self, op: Op) -> Result<(), Fault> {
        let (host, id, tenant) = (self.host, self.id, self.tenant);
        match op {
            Op::Offers => self.reply(&consent::standings(host, id, tenant)?),
            Op::Database { offer } => {
                let all = consent::standings(host, id, tenant)?;
                let meant = all.iter().find(|standing| standing.offer.id() == offer);
                let reference = (meant.and_then(|standing| standing.offer.manifest.database))
                    .filter(|reference| reference.size <= MAX_DATABASE as u64)
                    .ok_or_else(|| Fault::new(Cause::Mtsd, "that offer has no database"))?;
                // It holds one of the streams to Sdom0, so a tenant has one at a time.
                let _turn = lock(&tenant.share.building);
                self.reply(&())?;
                // A fault would be taken for more of the frame, so it shows as an early end.
                let _ = link::send_database(host, id, reference, &mut self.stream);
                Ok(())
            }
            Op::Consent { signer, consent } => {
                let stage = consent::of_tenant(host, id, tenant, (&signer, &consent))?;
                host.node.record(id, tenant.id, Action::Mtsd, Ok(None));
                self.reply(&stage)
            }
            Op::Report { image, nonce } => self.reply(&tenant.mutual.report(host, image, nonce)?),
        }
    }

    fn ask(&self, vm: &Vm, name: &Name, request: &str) -> Result<u16, Fault> {
        let domid = vm.domid()?;
        if self.host.domains.observe(self.host, domid).0 == State::Paused {
            let detail = format!("{name} is paused: unpause it first, or destroy it");
            return Err(Fault::new(Cause::WrongState, detail));
        }
        self.host.domains.ask(self.host, domid, request)?;
        Ok(domid)
    }

    fn destroy(&self, vm: &Arc<Vm>) -> Result<Option<u16>, Fault> {
        let (name, domid) = (vm.name(), vm.domid().ok());
        vm.stop(self.host, Stop::ByTenant);
        if !vm.await_teardown(|status| status.is_over()) {
            let detail = format!("{name} is still being destroyed: the host is not answering");
            return Err(Fault::new(Cause::Unreachable, detail));
        }
        self.tenant.replace(name, vm, None);
        Ok(domid)
    }
}
