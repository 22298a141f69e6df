//! What the node agent, the SDs and the provider are handed. The first byte chooses the parser.

use std::path::{Component, Path};

use ssc_attest::{authenticode, enrolment};
use ssc_code::{Database, Mode, PAGE};
use ssc_proto::bundle::Bundle;
use ssc_proto::{extents, front, node, sd};
use ssc_volume::guard::Manifest;

use crate::files;
use crate::requests::{accept, samples};

const VOLUME: u64 = 4 << 20;

fn request(op: &[u8]) -> bool {
    accept::<front::Request>(op).is_some()
        | accept::<enrolment::Step>(op).is_some()
        | accept::<node::FromUdom0>(op).is_some()
        | accept::<node::FromDomb>(op).is_some()
        | accept::<sd::Request>(op).is_some()
}

fn bundle(bytes: &[u8]) -> bool {
    let Ok(Bundle(files)) = Bundle::decode(bytes) else { return false };
    let mut parts = files.keys().flat_map(|path| Path::new(path).components());
    assert!(parts.all(|part| matches!(part, Component::Normal(_))));
    true
}

fn upload(mut stream: &[u8]) -> bool {
    let write = |offset, bytes: &[u8]| {
        assert!(offset + bytes.len() as u64 <= VOLUME);
        Ok(())
    };
    extents::receive(&mut stream, VOLUME, write).is_ok()
}

fn code(file: &[u8]) -> bool {
    let mut database = Database::default();
    let is_added = database.add(file).is_ok();
    database.identify(&[0; PAGE], Mode::Kernel);
    is_added
}

pub fn run(input: &[u8]) -> bool {
    match input.split_first() {
        Some((0, op)) => request(op),
        Some((1, bytes)) => bundle(bytes),
        Some((2, stream)) => upload(stream),
        Some((3, file)) => code(file),
        Some((4, file)) => Manifest::decode(file).is_ok(),
        Some((5, image)) => authenticode::hash(image).is_ok(),
        _ => false,
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut stream = Vec::new();
    let mut sender = extents::Sender::new(&mut stream, 1).unwrap();
    sender.send(512, b"one").and_then(|()| sender.send(VOLUME - 3, b"two")).unwrap();
    sender.finish().unwrap();
    let kinds = [
        samples(&["front-request", "node-from-udom0", "node-from-domb", "sd-request"]),
        vec![Bundle([("a/b.rules".into(), b"pass".into())].into()).encode()],
        vec![stream],
        files("tools/crates/code/tests", ".code"),
        files("tools/crates/volume/tests/fixtures", ".manifest"),
        files("tests/fuzz/seeds", ".efi"),
    ];
    let tagged = |(kind, seeds): (u8, Vec<Vec<u8>>)| {
        seeds.into_iter().map(move |seed| [vec![kind], seed].concat())
    };
    (0..).zip(kinds).flat_map(tagged).collect()
}
