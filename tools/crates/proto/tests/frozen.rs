//! Messages of protocol 1. They are released: add lines, and never change one.

mod samples;

use std::fs;
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ssc_crypto::{Digest, ImageKey, PublicKey, SecretKey, Signed, Statement};
use ssc_proto::administrators::Administrators;
use ssc_proto::bundle::Bundle;
use ssc_proto::save::SaveKey;
use ssc_proto::spec::{Measurement, Spec};
use ssc_proto::tenant::{Request, StoreOp, VmOp};
use ssc_proto::{Cause, Fault, admin, alerts, checkpoint, dashboard, domb, dump, extents, front};
use ssc_proto::{migrate, mtsd, node, save, sd, tenant, vtpm, wire};

use crate::samples::{Samples, verifies};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version-1");

/// Names the type of each line of `messages.jsonl`, which has all that is not a request.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Message {
    Fault(Fault),
    Vms(Vec<tenant::Vm>),
    Sds(Vec<tenant::Sd>),
    Grants(Vec<tenant::Delegation>),
    Volumes(Vec<tenant::Volume>),
    Account(tenant::Account),
    Audit(Vec<tenant::Audited>),
    Alerts(Vec<alerts::Record>),
    Notes(Vec<sd::Note>),
    Outputs(Vec<sd::Output>),
    Dump(dump::Dump),
    Restored(save::Restored),
    Steps(Vec<migrate::Step>),
    Orders(Vec<migrate::Order>),
    Begun(checkpoint::Begun),
    Pieces(Vec<checkpoint::Stored>),
    Parties(domb::Parties),
    HostInfo(domb::HostInfo),
    Domains(Vec<domb::Domain>),
    Offers(mtsd::Offers),
    Standings(Vec<mtsd::Standing>),
    Details(mtsd::Details),
    Readings(Vec<mtsd::Reading>),
    Info(admin::Info),
    Sample(admin::Sample),
    Shares(Vec<admin::Scheduled>),
    Tenants(Vec<admin::Tenant>),
    Events(Vec<admin::Event>),
    Mtsds(Vec<admin::Mtsd>),
    Pipes(Vec<sd::Pipe>),
    VtpmBoot(vtpm::Boot),
    Endorsement(vtpm::Endorsement),
    Causes(Vec<Cause>),
    Actions(Vec<node::Action>),
    States(Vec<tenant::State>),
    Deaths(Vec<tenant::Death>),
    Stages(Vec<mtsd::Stage>),
    Conditions(Vec<mtsd::Condition>),
    Roles(Vec<admin::Role>),
}

fn read(file: &str) -> Vec<u8> {
    fs::read(format!("{FOLDER}/{file}")).unwrap_or_else(|error| panic!("{file}: {error}"))
}

fn lines<T: DeserializeOwned>(file: &str) -> Vec<T> {
    let text = String::from_utf8(read(file)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn first_statement<T: Statement>(kind: &str) -> T {
    let all: Vec<(String, PublicKey, Value)> = lines("statements.jsonl");
    let (_, key, signed) = all.into_iter().find(|line| line.0 == kind).unwrap();
    serde_json::from_value::<Signed<T>>(signed).unwrap().verify(&key).unwrap()
}

fn first_spec() -> Spec {
    match lines::<Request>("tenant-request.jsonl").remove(0) {
        Request::Vm(VmOp::Create { spec, .. }) => *spec,
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_request_has_a_sample_that_loses_nothing() {
    let mut samples = Samples::new(FOLDER);
    samples.variants::<Request>("tenant-request.jsonl");
    samples.covers::<VmOp>("tenant-request.jsonl", "/vm");
    samples.covers::<migrate::Op>("tenant-request.jsonl", "/vm/migrate");
    samples.covers::<mtsd::Op>("tenant-request.jsonl", "/vm/mtsd");
    samples.covers::<StoreOp>("tenant-request.jsonl", "/store");
    samples.covers::<checkpoint::StoreOp>("tenant-request.jsonl", "/store/checkpoints");
    samples.covers::<dashboard::Op>("tenant-request.jsonl", "/cloud");
    samples.variants::<tenant::Access>("volume-access.jsonl");
    samples.variants::<domb::FromNode>("domb-from-node.jsonl");
    samples.variants::<domb::FromUdom0>("domb-from-udom0.jsonl");
    samples.variants::<domb::ToUdom0>("domb-to-udom0.jsonl");
    samples.variants::<node::FromUdom0>("node-from-udom0.jsonl");
    samples.variants::<node::FromDomb>("node-from-domb.jsonl");
    samples.covers::<node::File>("node-from-domb.jsonl", "/fetch");
    samples.variants::<front::Request>("front-request.jsonl");
    samples.variants::<sd::Request>("sd-request.jsonl");
    samples.variants::<admin::Request>("admin-request.jsonl");
    samples.covers::<admin::MtsdOp>("admin-request.jsonl", "/mtsd");
    samples.variants::<checkpoint::FromSd>("checkpoint-from-sd.jsonl");
    samples.variants::<vtpm::Request>("vtpm-request.jsonl");
    samples.finish();
}

#[test]
fn replies_and_other_messages_lose_nothing() {
    let mut samples = Samples::new(FOLDER);
    samples.variants::<Message>("messages.jsonl");
    samples.covers::<sd::Output>("messages.jsonl", "/outputs");
    samples.covers::<migrate::Step>("messages.jsonl", "/steps");
    samples.covers::<migrate::Order>("messages.jsonl", "/orders");
    samples.covers::<mtsd::Reading>("messages.jsonl", "/readings");
    samples.covers::<node::Action>("messages.jsonl", "/actions");
    samples.covers::<tenant::State>("messages.jsonl", "/states");
    samples.covers::<tenant::Death>("messages.jsonl", "/deaths");
    samples.finish();
}

#[test]
fn signed_statements_verify_and_lose_nothing() {
    let mut samples = Samples::new(FOLDER);
    samples.each("statements.jsonl", |line| {
        let (kind, key, signed): (String, PublicKey, Value) = serde_json::from_str(line)?;
        match kind.as_str() {
            "ticket" => verifies::<front::Ticket>(&signed, &key),
            "mandate" => verifies::<front::Mandate>(&signed, &key),
            "udom0-report" => verifies::<front::Udom0Report>(&signed, &key),
            "administrators" => verifies::<Administrators>(&signed, &key),
            "measurement" => verifies::<Measurement>(&signed, &key),
            "verdict" => verifies::<migrate::Verdict>(&signed, &key),
            "offer" => verifies::<mtsd::Offer>(&signed, &key),
            "consent" => verifies::<mtsd::Consent>(&signed, &key),
            "report" => verifies::<mtsd::Report>(&signed, &key),
            _ => Err("no statement has that name".into()),
        }
    });
    samples.finish();
}

#[test]
fn a_measurement_still_matches_its_request_and_a_consent_its_offer() {
    let spec = first_spec();
    spec.check().unwrap();
    assert_eq!(first_statement::<Measurement>("measurement").differences(&spec), [""; 0]);
    let offer: mtsd::Offer = first_statement("offer");
    assert_eq!(first_statement::<mtsd::Consent>("consent").offer, offer.id());
}

#[test]
fn a_tenants_key_still_gives_the_keys_of_its_saves_and_cached_images() {
    let (tenant, spec) = (SecretKey::from_pem(&read("key.pem")).unwrap(), first_spec());
    let parking = spec.parking.clone().unwrap();
    assert_eq!(SaveKey::derive(&tenant, parking.label), parking);

    let kernel = spec.images().next().unwrap();
    assert_eq!(ImageKey::derive(&tenant, &kernel.sha256), kernel.key);
    let mut bytes = read(&format!("images/{}", kernel.key.cache_name()));
    kernel.key.keystream().apply(&mut bytes);
    assert_eq!(Digest::of(&bytes), kernel.sha256);
}

#[test]
fn a_call_and_its_replies_are_read_from_their_frames() {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    std::io::Write::write_all(&mut near, &read("call.frames")).unwrap();
    drop(near);
    let wire::Call { id, op, .. } = wire::accept::<Request>(&mut far).unwrap();
    assert_eq!(id.to_string(), "3f9a0c1d22b7");
    assert!(matches!(op, Request::Store(StoreOp::Export { name }) if name.as_str() == "root"));

    let replies = read("replies.frames");
    let mut stream = replies.as_slice();
    assert_eq!(wire::outcome::<u64>(&mut stream), Ok(4 << 20));
    assert_eq!(wire::outcome::<u64>(&mut stream).unwrap_err().cause, Cause::NotFound);
}

#[test]
fn a_bundle_and_extents_give_their_contents() {
    let files = [("main.nft", "table inet t {}\n"), ("sets/empty", "")];
    let files = files.map(|(path, text)| (path.to_owned(), text.as_bytes().to_vec()));
    assert_eq!(Bundle::decode(&read("bundle.frames")).unwrap(), Bundle(files.into()));

    let mut seen: Vec<(u64, Vec<u8>)> = Vec::new();
    extents::receive(&mut read("extents.frames").as_slice(), 4 << 20, |offset, bytes| {
        seen.push((offset, bytes.to_vec()));
        Ok(())
    })
    .unwrap();
    assert_eq!(seen, [(0u64, vec![1u8; 512]), (3 << 20, vec![2; 4096])]);
}
