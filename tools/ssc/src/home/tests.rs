//! A home in format 1. It is released: never make it again.

#[path = "../../../crates/proto/tests/samples/mod.rs"]
mod samples;

use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;
use ssc_attest::Trust;
use ssc_attest::report::Seen;
use ssc_proto::tenant::Vm;

use self::samples::{Samples, survives};
use super::{Home, Logins, Stored};
use crate::cloud::{self, Marks};
use crate::commands::alerts::Readings;
use crate::commands::migrate::note::Note;
use crate::host::Udom0;
use crate::local::keyring::Keyring;
use crate::local::roster::Roster;
use crate::{encrypted, furnish};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/home-1");

fn home() -> Home {
    Home(FOLDER.into())
}

fn loads<T: Stored>(samples: &mut Samples) {
    samples.each(T::FILE, |text| survives(text, &home().load::<T>()?));
}

#[test]
fn the_first_files_lose_nothing() {
    let mut samples = Samples::new(FOLDER);
    loads::<Trust>(&mut samples);
    loads::<Logins>(&mut samples);
    loads::<Keyring>(&mut samples);
    loads::<Roster>(&mut samples);
    loads::<Readings>(&mut samples);
    loads::<Seen>(&mut samples);
    samples.json::<Marks>("clouds/85d828b5d44a4d27/b5ace7f4794b9183/dashboard.json");
    // The second has no version.
    for (source, folder) in
        [("192.0.2.1:7443", "b5ace7f4794b9183"), ("192.0.2.2:7443", "324c1ed3552e0f95")]
    {
        samples.each(&format!("moves/{folder}/note.json"), |text| {
            survives(text, &Note::load(&home(), source)?)
        });
    }
    samples.finish();
}

#[test]
fn the_first_login_resumes_and_finds_what_belongs_to_its_host() {
    let udom0 = Udom0::resume(&home(), Some("h1")).unwrap();
    let then = UNIX_EPOCH + Duration::from_secs(1_798_707_800);
    assert!(home().load::<Trust>().unwrap().still_accepts(&udom0.session.host, then).is_ok());
    let keys = encrypted::keys(&udom0, &"root".parse().unwrap()).unwrap().unwrap();
    assert_eq!(keys.id(), "f3cc780510da6793");
    let refusal = cloud::check_never_was(&udom0, false).unwrap_err();
    assert!(refusal.to_string().contains("your dashboard was at this address"));

    // The second has no version.
    for name in ["fw", "bare"] {
        let sd = json!({
            "name": name, "instance": "1e".repeat(32), "state": "running", "memory_mib": 128,
            "vcpus": 1, "cpu_seconds": 0.5, "restarts": 0, "addresses": [],
        });
        let sd: Vm = serde_json::from_value(sd).unwrap();
        let bundle = furnish::configuration(&udom0, &sd).unwrap().expect(name);
        assert_eq!(bundle.0["main.nft"], b"table inet t {}\n");
    }
}
