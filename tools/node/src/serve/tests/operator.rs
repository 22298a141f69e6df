//! Weights, caps and usage figures.

use std::num::NonZeroU16;

use ssc_proto::admin::{Request, Sample, Scheduled, ShareChange, Terms};

use super::*;

fn change(weight: u16, cap: Option<u16>) -> ShareChange {
    ShareChange { weight: NonZeroU16::new(weight), cap }
}

impl Host {
    fn sched(&self, domid: u16, change: ShareChange) -> Result<Scheduled, Fault> {
        self.admin(Request::Sched { domid: DomId(domid), change })
    }

    fn set_alice(&self, share: ShareChange) -> Result<admin::Tenant, Fault> {
        let terms = Terms { share, ..Terms::default() };
        self.admin(Request::TenantSet { name: name("alice"), terms })
    }

    /// Each domain's id, weight and cap.
    fn shares(&self) -> Vec<(u16, u16, u16)> {
        let all: Vec<Scheduled> = self.admin(Request::Shares { domid: None }).unwrap();
        all.iter().map(|one| (one.domid.0, one.share.weight, one.share.cap)).collect()
    }
}

#[test]
fn a_share_changes_in_part_and_only_for_a_tenants_domain() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    host.boot(ALICE, 2, Role::UdomU);
    host.sched(2, change(0, Some(200))).and(host.sched(2, change(512, None))).unwrap();
    for (domid, cap, complaint) in
        [(0, 1, "host's own"), (1, 1, "host's own"), (9, 1, "no domain 9"), (2, 201, "at most 200")]
    {
        let refusal = host.sched(domid, change(1, Some(cap))).unwrap_err();
        assert!(refusal.detail.contains(complaint), "{refusal}");
    }
    assert_eq!(host.shares(), [(2, 512, 200)]);

    let events = host.events(None);
    assert!(events.iter().all(|event| event.action == "sched"));
    assert_eq!((events.len(), events[0].tenant.as_deref()), (6, Some("alice")));
    assert_eq!((events[0].cause, events[5].cause), (None, Some(Cause::BadRequest)));
}

#[test]
fn a_tenants_share_reaches_its_domains_old_and_new_and_spares_udom0_the_cap() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    host.boot(ALICE, 2, Role::Udom0);
    host.boot(BOB, 3, Role::UdomU);
    host.boot(ALICE, 4, Role::UdomU);
    host.boot(ALICE, 5, Role::UdomU);
    // It has ended, and its release is still to come.
    lock(&host.peers.alive).pop();

    host.set_alice(change(64, Some(30))).unwrap();
    host.boot(ALICE, 6, Role::Sd);
    assert_eq!(host.shares(), [(2, 64, 0), (3, 256, 0), (4, 64, 30), (6, 64, 30)]);

    host.sched(4, change(999, None)).unwrap();
    host.set_alice(change(0, Some(400))).unwrap();
    assert_eq!(host.shares(), [(2, 64, 0), (3, 256, 0), (4, 999, 200), (6, 64, 200)]);
    assert_eq!(cause(host.set_alice(change(0, Some(12801)))), Cause::BadRequest);
}

#[test]
fn a_sample_covers_the_hosts_domains_and_names_a_service_domain() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    host.boot(ALICE, 2, Role::Sd);
    let [earlier, later] = [(); 2].map(|()| host.admin::<Sample>(Request::Sample).unwrap());
    assert!(earlier.uptime < later.uptime);
    let summary = |one: &admin::Counters| format!("{} {:?}", one.domain.role, one.cpu_seconds);
    assert_eq!(
        later.domains.iter().map(summary).collect::<Vec<_>>(),
        ["sdom0 Some(0.0)", "domb Some(1.0)", "sd Some(2.0)"]
    );
}
