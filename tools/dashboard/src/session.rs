//! One request from the tenant, which is answered as a single host would answer it.

use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ssc_cloud::dashboard::Request as ToSdom0;
use ssc_crypto::PublicKey;
use ssc_link::{Socket, splice};
use ssc_proto::dashboard::Op;
use ssc_proto::domb::FromUdom0;
use ssc_proto::dump::Dump;
use ssc_proto::tenant::{Delegation, Request, StoreOp, VmOp};
use ssc_proto::wire::{self, Call, reply};
use ssc_proto::{Cause, Fault, Name, Rights, mtsd, spec};
use ssc_reception::Connection;

use crate::cloud::Job;
use crate::hosts::outcome;
use crate::{Dashboard, sdom0};

struct Session {
    job: Job,
    caller: Connection,
    key: PublicKey,
}

/// Where the rest of a request goes. No fault can follow on a host's stream.
enum Onward {
    Nowhere,
    Host(Connection),
    /// To this host's own domB or node agent.
    Here(UnixStream),
}

pub fn serve(dashboard: &'static Dashboard, relayed: UnixStream) -> Result<(), Fault> {
    let (mut caller, key) = dashboard.reception.accept(relayed)?;
    let Call { id, op, .. } = wire::accept(&mut caller)?;
    let (job, op) = match op {
        Request::Administrators(offered) => {
            wire::send(&mut caller, &dashboard.reception.administrators(id, offered))?;
            return Ok(caller.finish()?);
        }
        Request::Cloud(Op::Unlock(unlock)) if key == dashboard.reception.tenant => {
            (dashboard.unlock(id, *unlock), Request::Cloud(Op::Serial))
        }
        op => (dashboard.job(id), op),
    };
    let job = job.inspect_err(|fault| wire::refuse(&mut caller, fault))?;
    let mut session = Session { job, caller, key };
    match session.answer(op) {
        Ok(Onward::Host(onward)) => return Ok(splice(session.caller, onward)?),
        Ok(Onward::Here(onward)) => return Ok(splice(session.caller, onward)?),
        Ok(Onward::Nowhere) => {}
        Err(fault) => wire::refuse(&mut session.caller, &fault),
    }
    Ok(session.caller.finish()?)
}

fn refused() -> Fault {
    Fault::new(Cause::BadRequest, "that is not yours to ask of a dashboard")
}

impl Session {
    fn answer(&mut self, request: Request) -> Result<Onward, Fault> {
        let job = self.job;
        match request {
            Request::Vm(op) => self.about_vms(op),
            Request::Cloud(op) => self.about_cloud(op),
            Request::Store(StoreOp::Account) => {
                job.vms();
                self.reply(job.account()?)
            }
            Request::Store(StoreOp::Audit) => self.reply(job.audit()?),
            Request::Store(StoreOp::Uplink | StoreOp::Prefer(_)) => Err(refused()),
            Request::Store(op) => {
                Ok(Onward::Here(sdom0::send(job.reception, job.id, ToSdom0::Store(op))?))
            }
            Request::Pause { name } => self.order(&name, |name| Request::Pause { name }),
            Request::Unpause { name } => self.order(&name, |name| Request::Unpause { name }),
            Request::Unmonitor { name } => self.order(&name, |name| Request::Unmonitor { name }),
            Request::Grant(asked) => self.reply(job.grant(asked)?),
            Request::Revoke(asked) => self.reply(job.revoke(&asked)?),
            Request::Grants => self.reply(job.grants()),
            Request::DumpCore { ref name } => self.pass_on::<Dump>(&job.locate(name)?, request),
            Request::Call { ref sd, .. } => self.pass_on::<()>(&job.locate(sd)?, request),
            Request::Sds => self.reply(job.sds()),
            Request::Deliver { sd, instance, parcel, unless_held } => {
                job.take_parcel((&sd, instance), &parcel, unless_held, &mut self.caller)?;
                Ok(Onward::Nowhere)
            }
            Request::Connected { name } => self.reply(job.connected(&name)?),
            Request::Notes => self.reply(job.notes()),
            Request::Alerts { since, follow } => {
                job.show_alerts(&mut self.caller, since, follow);
                Ok(Onward::Nowhere)
            }
            Request::Alert(alert) => self.reply(job.raise(alert)?),
            Request::Serving { .. } | Request::Export { .. } | Request::Import { .. } => {
                Err(refused())
            }
            Request::Administrators(_) => Err(refused()),
        }
    }

    fn about_vms(&mut self, op: VmOp) -> Result<Onward, Fault> {
        let job = self.job;
        match op {
            VmOp::List => self.reply(job.vms()),
            VmOp::Create { spec, nonce } => self.reply(job.create(&spec, nonce)?),
            VmOp::Attest { ref name, .. } => {
                let host = job.locate(name)?;
                self.reply(job.countersign(&host, &job.call(&host, Request::Vm(op))?)?)
            }
            VmOp::Log { name }
                if job.books().vms.get(&name).is_some_and(|it| it.seat.is_none()) =>
            {
                reply(&mut self.caller, &())?;
                Ok(wire::write_frame(&mut self.caller, &[]).map(|()| Onward::Nowhere)?)
            }
            VmOp::Console { ref name } | VmOp::Log { ref name } => {
                self.pass_on::<()>(&job.locate(name)?, Request::Vm(op))
            }
            VmOp::Shutdown { name, wait: false } => {
                self.order(&name, |name| Request::Vm(VmOp::Shutdown { name, wait: false }))
            }
            VmOp::Shutdown { ref name, wait: true } => {
                let mut stream =
                    job.send(&job.steadily(name, |host| Ok(host.clone()))?, Request::Vm(op))?;
                // The caller sends nothing after its request, so that would be its leaving.
                let mut both =
                    [PollFd::new(&stream, PollFlags::IN), PollFd::new(&self.caller, PollFlags::IN)];
                rustix::io::retry_on_intr(|| poll(&mut both, None))
                    .map_err(std::io::Error::from)?;
                if both[0].revents().is_empty() {
                    Ok(Onward::Nowhere)
                } else {
                    self.reply(outcome::<()>(&mut stream)?)
                }
            }
            VmOp::Reboot { name } => self.order(&name, |name| Request::Vm(VmOp::Reboot { name })),
            VmOp::Destroy { name } => self.reply(job.destroy(&name, false)?),
            VmOp::Save { ref name, .. } => {
                let host = job.steadily(name, |host| Ok(host.clone()))?;
                job.save(&host, op, &mut self.caller).map(|()| Onward::Nowhere)
            }
            VmOp::Logout if job.is_needed()? => self.reply(false),
            VmOp::Mtsd(mtsd::Op::Offers) => self.reply(job.standings()?),
            VmOp::Mtsd(mtsd::Op::Consent { consent, .. }) => {
                self.reply(job.consent(self.key, &consent)?)
            }
            VmOp::Mtsd(mtsd::Op::Report { image, nonce }) => self.reply(job.report(image, nonce)?),
            VmOp::Logout | VmOp::Mtsd(mtsd::Op::Database { .. }) => {
                let (mut domb, op) = (job.reception.domb.open()?, FromUdom0::Vm(op));
                wire::send(&mut domb, &Call { version: wire::VERSION, id: job.id, op })?;
                Ok(Onward::Here(domb))
            }
            VmOp::Restore { .. } | VmOp::Migrate(_) | VmOp::Transits(_) => Err(refused()),
        }
    }

    fn about_cloud(&mut self, op: Op) -> Result<Onward, Fault> {
        let (job, caller) = (self.job, &mut self.caller);
        match op {
            Op::Unlock(_) => Err(refused()),
            Op::Serial => self.reply(job.serial()?),
            Op::Reserve(wish) => {
                let hold = job.turn().and_then(|turn| job.reserve(&turn, wish))?;
                reply(caller, &())?;
                caller.be_patient(None)?;
                wire::receive::<()>(caller)?;
                drop(hold);
                self.reply(job.serial()?)
            }
            Op::Restore { spec, addresses, opening } => {
                job.restore((&spec, &addresses), opening, caller).map(|()| Onward::Nowhere)
            }
            Op::Migrate { name, manner } => {
                // A caller that has gone cancels the move, unless it is committed.
                job.migrate(&name, manner, &mut |step| reply(caller, &Some(step)))?;
                self.reply(None::<String>)
            }
            Op::Abandon { name } => self.reply(job.destroy(&name, true)?),
        }
    }

    fn reply(&mut self, value: impl Serialize) -> Result<Onward, Fault> {
        reply(&mut self.caller, &value).map(|()| Onward::Nowhere)
    }

    fn order(&mut self, name: &Name, request: impl Fn(Name) -> Request) -> Result<Onward, Fault> {
        let job = self.job;
        self.reply(job.steadily(name, |host| job.call::<()>(host, request(name.clone())))?)
    }

    fn pass_on<T: Serialize + DeserializeOwned>(
        &mut self,
        host: &Name,
        request: Request,
    ) -> Result<Onward, Fault> {
        let (first, stream): (T, _) = self.job.open(host, request)?;
        reply(&mut self.caller, &first).map(|()| Onward::Host(stream))
    }
}

impl Job {
    /// Rights hold only within a host, so the SD comes to the VM's first.
    fn grant(&self, asked: Delegation) -> Result<Rights, Fault> {
        let turn = self.turn()?;
        self.locate(&asked.sd)?;
        self.unite(&turn, &[asked.sd.clone(), asked.vm.clone()])?;
        self.call(&self.locate(&asked.vm)?, Request::Grant(asked))
    }

    fn revoke(&self, asked: &Delegation) -> Result<Rights, Fault> {
        self.steadily(&asked.vm, |host| match self.locate(&asked.sd)? == *host {
            true => self.call(host, Request::Revoke(asked.clone())),
            false => Ok(Rights::default()),
        })
    }

    /// An SD on another host is asked first, since its proxy could only say that it is waiting.
    fn connected(&self, name: &Name) -> Result<(), Fault> {
        let (host, vm) = (self.locate(name)?, self.books().vms.get(name).map(|it| it.vm.clone()));
        for (device, through) in vm.iter().flat_map(|vm| spec::routes(&vm.disks, &vm.vifs)) {
            for sd in through.iter().rev() {
                let (home, sd, vm) = (self.locate(sd)?, sd.clone(), name.clone());
                let serving = || Request::Serving { sd: sd.clone(), vm: vm.clone(), device };
                self.call::<()>(&home, serving())?;
                if home != host {
                    self.call::<()>(&host, serving())?;
                }
            }
        }
        Ok(())
    }

    /// Whether a logout must leave the dashboard running.
    fn is_needed(&self) -> Result<bool, Fault> {
        let turn = self.turn()?;
        if self.vms().iter().any(|vm| vm.death.is_none()) {
            return Ok(true);
        }
        let hosts: Vec<_> = self.books().hosts.keys().cloned().collect();
        hosts.iter().for_each(|host| self.bury(host));
        self.tidy(&turn);
        let _ = self.tell_controller();
        self.store().map(|()| !self.books().hosts.is_empty())
    }
}
