//! Finishes what was cut off, mends what has broken, and lets go of hosts that are no longer needed.

use std::thread;
use std::time::Duration;

use ssc_init::lock;
use ssc_proto::domb::Role;
use ssc_proto::tenant::{Request, State, VmOp};
use ssc_proto::{Fault, Name};

use crate::books::Record;
use crate::cloud::{Job, Turn};
use crate::hosts::Presence;

const INTERVAL: Duration = Duration::from_secs(10);

impl Job {
    pub fn keep_up(self) -> ! {
        loop {
            thread::sleep(INTERVAL);
            let job = self.with_new_id();
            job.everywhere(|host| {
                let is_out = matches!(lock(&job.logins).get(host), Some(Presence::Out));
                is_out.then(|| job.enter(host, None));
                drop(job.survey(host));
            });
            if let Some(turn) = job.turn_within(Duration::ZERO) {
                job.tidy(&turn);
            }
            // Each is tried again in the next round.
            let _ = (job.store(), job.tell_controller());
        }
    }

    pub fn tidy(&self, turn: &Turn) {
        let _ = self.settle(turn, false);
        self.everywhere(|host| {
            if self.books().live().any(|(it, at)| at == host && it.instance().is_none()) {
                self.conclude_births(turn, host)?;
            }
            self.restock(host)
        });
        self.weave(turn);
        self.everywhere(|host| self.leave_if_idle(turn, host));
        let mut books = self.books();
        books.prune(|name| self.places.any(|kept, _| kept == name));
        self.parcels.prune(&books);
    }

    /// A new Udom0 has no copies of its SDs' parcels, for their restarts.
    fn restock(&self, host: &Name) -> Result<(), Fault> {
        let login = self.login(host)?;
        if *lock(&login.stocked) {
            return Ok(());
        }
        let is_meant = |(Record { vm, .. }, at): &(&Record, &Name)| {
            *at == host && vm.role == Role::Sd && vm.state == State::Running
        };
        let sds: Vec<_> = self.books().live().filter(is_meant).map(|(sd, _)| sd.clone()).collect();
        sds.iter().try_for_each(|sd| self.furnish((host, sd.instance()), sd, |_| true, true))?;
        *lock(&login.stocked) = true;
        Ok(())
    }

    /// Gives up the logs of the dead on a host, so that it can be left.
    pub fn bury(&self, host: &Name) {
        let _ = self.gather_audit(host);
        let mut books = self.books();
        let dead = books.vms.values_mut().filter(|record| record.host().is_none());
        let buried = dead.filter_map(|it| {
            Some((it.vm.name.clone(), it.seat.take_if(|seat| seat.host == *host)?))
        });
        for (name, seat) in buried.collect::<Vec<_>>() {
            books.add_stray(host, &name, seat.instance);
            self.touch();
        }
    }

    fn is_idle(&self, host: &Name) -> bool {
        let books = self.books();
        let mut seats = books.vms.values().filter_map(|record| record.seat.as_ref());
        books.hosts.get(host).is_some_and(|it| it.helpers.is_empty() && it.strays.is_empty())
            && books.moving.as_ref().is_none_or(|it| it.from != *host && it.to != *host)
            && seats.all(|seat| seat.host != *host)
            && !self.places.any(|_, kept| kept == host)
    }

    /// Takes from its Udom0 all that the tenant may yet ask for, and ends that.
    pub fn leave_if_idle(&self, _: &Turn, host: &Name) {
        if self.is_idle(host) {
            let _ = (self.gather_notes(host), self.gather_alerts(host));
            let _ = (self.gather_audit(host), self.gather_reports(host));
            let _ = self.call::<bool>(host, Request::Vm(VmOp::Logout));
            lock(&self.logins).insert(host.clone(), Presence::Out);
            self.books().hosts.remove(host);
            lock(&self.logins).remove(host);
            self.touch();
        }
    }
}
