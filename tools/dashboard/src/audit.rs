//! Joins the hosts' audit logs into one, in which a domid is a VM's number or is left out.

use ssc_cloud::dashboard::Request as ToSdom0;
use ssc_proto::node::Action;
use ssc_proto::tenant::{Audited, Request, StoreOp};
use ssc_proto::{Fault, Name};

use crate::books::Record;
use crate::cloud::Job;
use crate::sdom0;

const KEPT: usize = 1000;

impl Job {
    pub fn audit(&self) -> Result<Vec<Audited>, Fault> {
        self.everywhere(|host| drop(self.gather_audit(host)));
        let own =
            sdom0::ask::<Vec<Audited>>(self.reception, self.id, ToSdom0::Store(StoreOp::Audit))?;
        let own =
            own.into_iter().rev().take(KEPT).rev().map(|entry| Audited { domid: None, ..entry });
        let mut all: Vec<_> = own.chain(self.books().audit.iter().cloned()).collect();
        all.sort_by_key(|entry| entry.time);
        Ok(all)
    }

    /// What was done to a host as a whole, such as admitting the tenant, would count the hosts.
    pub fn gather_audit(&self, host: &Name) -> Result<(), Fault> {
        use Action::*;
        let mut entries: Vec<Audited> = self.call(host, Request::Store(StoreOp::Audit))?;
        let shown = [OperatorPause, OperatorUnpause, Evict, Park, Resume, Sched, HostShutdown];
        entries.retain(|entry| shown.iter().any(|it| it.to_string() == entry.action.as_str()));
        let mut books = self.books();
        let floor =
            books.audit.first().filter(|_| books.audit.len() >= KEPT).map_or(0, |it| it.time);
        entries.retain(|new| {
            new.time > floor && books.audit.iter().all(|old| old.request != new.request)
        });
        for entry in entries {
            let had_it = |record: &&Record| {
                let seat = record.seat.as_ref().filter(|seat| seat.host == *host);
                entry.domid.is_some() && seat.is_some_and(|seat| seat.domid == entry.domid)
            };
            let domid = books.vms.values().find(had_it).map(|record| record.number);
            books.audit.push(Audited { domid, ..entry });
            self.touch();
        }
        books.audit.sort_by_key(|entry| entry.time);
        let surplus = books.audit.len().saturating_sub(KEPT);
        books.audit.drain(..surplus);
        Ok(())
    }
}
