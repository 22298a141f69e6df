//! The agent's files in format 1. They are released: never make them again.

#[path = "../../crates/proto/tests/samples/mod.rs"]
mod samples;

use std::path::Path;

use ssc_proto::node::Admission;
use ssc_proto::tenant::Audited;
use ssc_proto::{Cause, DomId};

use self::samples::Samples;
use crate::audit::Audit;
use crate::config::Config;
use crate::events::{Events, Line};
use crate::ledger::tests::name;
use crate::ledger::{Histories, Ledger, Running};
use crate::offers::{Book, Offers};
use crate::stored::Versioned;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version-1");
const ALICE: &str = "85d828b5d44a4d27503fe38eefb48b9a251a52f34cf9e450ab2887ac6fa5a12d";

#[test]
fn the_first_files_lose_nothing() {
    let mut samples = Samples::new(FOLDER);
    samples.json::<Versioned<Config>>("node.json");
    samples.json::<Versioned<Histories>>("leases.json");
    samples.json::<Versioned<Running>>("domains.json");
    samples.json::<Versioned<Book>>("mtsd/offers.json");
    samples.json::<Versioned<Line>>("events.jsonl");
    samples.json::<Versioned<Line>>("events/port.jsonl");
    samples.json::<Versioned<Audited>>(&format!("audit/{ALICE}.jsonl"));
    samples.finish();
}

#[test]
fn the_first_files_are_found_and_still_bind_their_tenant() {
    let state = Path::new(FOLDER);
    let ledger = Ledger::open(state, state).unwrap();
    let alice = ledger.config().named(&name("alice")).unwrap();
    assert_eq!(ledger.config().tenant(alice).unwrap().memory_mib, Some(4096));
    let domain = ledger.domain(DomId(4)).unwrap();
    assert_eq!(domain.leases[0].ip.octets(), [10, 128, 0, 2]);

    let offers = Offers::open(state).unwrap();
    offers.check(&domain.admission).unwrap();
    let unbound = Admission { agreements: Vec::new(), ..domain.admission.clone() };
    assert_eq!(offers.check(&unbound).unwrap_err().cause, Cause::Mtsd);

    let events = Events::new(state).read().unwrap();
    let actions: Vec<_> = events.iter().map(|event| event.action.as_str()).collect();
    assert_eq!(actions, ["login", "evict"]);
    assert_eq!(Audit::new(state).read(alice).unwrap()[0].action, name("evict"));
}
