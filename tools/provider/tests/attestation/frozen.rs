//! Files and messages in format 1. They are released: never make them again.

#[path = "../../../crates/proto/tests/samples/mod.rs"]
mod samples;

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;
use ssc_attest::Trust;
use ssc_attest::enrolment::{Activated, Identity, Step};
use ssc_attest::host::Attester;
use ssc_attest::report::{Certified, ReportError, Seen};
use ssc_attest::statements::{self, HostCertificate, Release, Revocations, Statements};
use ssc_proto::mtsd::Finding;

use self::samples::{Samples, survives, verifies};
use crate::rig::Provider;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version-1");

fn read(file: &str) -> Vec<u8> {
    fs::read(format!("{FOLDER}/{file}")).unwrap()
}

#[test]
fn the_first_files_and_messages_lose_nothing() {
    let provider = Provider(tempfile::tempdir().unwrap());
    let home = provider.path("home");
    fs::create_dir(&home).unwrap();
    for file in ["key.pem", "records.json", "enrolment.json"] {
        fs::write(home.join(file), read(file)).unwrap();
    }
    let key = Statements::from_file(&provider.export()).unwrap().key;
    fs::write(home.join("records.json"), read("records.json")).unwrap();

    let mut samples = Samples::new(FOLDER);
    samples.each("records.json", |text| {
        survives(text, &serde_json::from_str::<Value>(&provider.run("list --json")?)?)
    });
    samples.each("trust.json", |text| {
        let file: Value = serde_json::from_str(text)?;
        verifies::<statements::Provider>(&file["provider"], &key)?;
        verifies::<Release>(&file["releases"][0], &key)?;
        survives(text, &Statements::from_file(text.as_bytes())?)
    });
    samples.each("revocations.json", |text| {
        verifies::<Revocations>(&serde_json::from_str(text)?, &key)
    });
    samples.each("enrolment.json", |text| {
        // That writes the file again, and needs no TPM.
        Attester::with_tcti(&home, "none").install_statements(&read("trust.json"))?;
        let file: Value = serde_json::from_slice(&fs::read(home.join("enrolment.json"))?)?;
        verifies::<HostCertificate>(&file["certificate"], &key)?;
        survives(text, &file)
    });
    samples.variants::<Step>("enrolment-step.jsonl");
    samples.json::<Identity>("identity.json");
    samples.json::<Activated>("activated.json");
    samples.json::<Certified>("report.json");
    samples.json::<Seen>("seen.json");
    samples.finish();
}

/// An ordinary key signed the quote, in a TPM's format.
#[test]
fn the_first_report_and_its_evidence_verify_and_are_known_again() {
    let mut trust = Trust::default();
    trust.add(&read("trust.json")).unwrap();
    let then = UNIX_EPOCH + Duration::from_secs(1_798_707_800);
    let certified = Certified::from_file(&read("report.json")).unwrap();
    let verified = certified.verify(&mut trust, then).unwrap();
    let host = &verified.host;
    assert_eq!((host.host.as_str(), host.release.as_str()), ("h1", "29f27064e561"));
    let finding = &verified.report.finding;
    assert!(matches!(finding, Finding::Traffic { total, .. } if total.sent_bytes == 1500));

    let mut seen: Seen = serde_json::from_slice(&read("seen.json")).unwrap();
    assert!(matches!(seen.take(&verified), Err(ReportError::Replayed { latest: 2, .. })));
}
