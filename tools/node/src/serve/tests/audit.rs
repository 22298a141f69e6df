//! What each tenant reads of the operator's actions.

use ssc_proto::admin::{Request, Terms};
use ssc_proto::tenant::Audited;

use super::*;

impl Host {
    fn audit(&self, udom0: u16) -> Vec<String> {
        let brief = |Audited { action, domid, cause, .. }| {
            let domid = domid.map_or("-".into(), |domid| domid.to_string());
            format!("{action} {domid} {}", cause.map_or("ok".into(), |cause| cause.to_string()))
        };
        self.store::<Vec<_>>(udom0, StoreOp::Audit).unwrap().into_iter().map(brief).collect()
    }

    fn report(&self, key: PublicKey, action: Action) {
        let event = Event { action, domid: Some(DomId(4)), cause: None };
        self.peers.call(DOMB, &FromDomb::Record { tenant: (&key).into(), event }).unwrap()
    }
}

#[test]
fn a_tenant_reads_what_was_done_to_it_and_to_the_host_even_after_a_restart() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    let alive = vec![host.boot(ALICE, 2, Role::Udom0), host.boot(BOB, 3, Role::Udom0)];
    host.boot(ALICE, 4, Role::UdomU);
    host.admin::<()>(Request::Pause { domid: DomId(4) }).unwrap_err();
    host.admin::<()>(Request::Evict { domid: DomId(4) }).unwrap();
    let terms = Terms::default();
    host.admin::<admin::Tenant>(Request::TenantSet { name: name("bob"), terms }).unwrap();
    host.admin::<()>(Request::Evict { domid: DOMB }).unwrap_err();
    let (bridge, storage) = ("br0".parse().unwrap(), "relative".into());
    host.admin::<()>(Request::HostInit { bridge, storage, pool: None }).unwrap_err();
    host.admin::<()>(Request::Drain { grace_seconds: 1 }).unwrap_err();

    let alices = ["operator-pause 4 wrong-state", "evict 4 ok", "host-shutdown - ok"];
    assert_eq!(host.audit(2), alices);
    assert_eq!(host.audit(3), ["tenant-set - ok", alices[2]]);

    let restarted = Host::start(&books, alive);
    assert!(comes_true(SOON, || restarted.peers.open(DomId(2)).is_ok()));
    assert_eq!(restarted.audit(2), alices);
}

#[test]
fn a_tenant_can_neither_forge_an_entry_nor_drown_one() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    host.boot(ALICE, 2, Role::Udom0);
    let event = Event { action: Action::Evict, domid: None, cause: None };
    assert_eq!(
        cause(host.peers.call::<()>(DomId(2), &FromUdom0::Record(event))),
        Cause::BadRequest
    );
    (0..400).for_each(|_| host.report(ALICE, Action::Create));
    (0..10).for_each(|_| host.report(ALICE, Action::Park));
    assert_eq!(host.audit(2), ["park 4 ok"; 10]);
    let parks = host.events(None).into_iter().filter(|event| event.action == "park");
    assert!(parks.count() < 10, "the flood was too slow to drop an event");
}
