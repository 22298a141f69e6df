//! What one domB tells another in format 1. It is released: never make it again.

use std::io::Write;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use super::counts;
use super::peer::Terms;

const TERMS: &str = include_str!("../../tests/version-1/terms.json");

#[test]
fn the_first_terms_open_with_their_version_or_none() {
    let parse = |version: &str| {
        let text = TERMS.replace("\"version\":1,", version);
        serde_json::from_str::<Terms>(&text).ok().map(|terms| json!(terms))
    };
    let sample: Option<Value> = Some(serde_json::from_str(TERMS).unwrap());
    assert_eq!(parse("\"version\":1,"), sample);
    assert_eq!(parse(""), sample);
    assert!(parse("\"version\":2,").is_none());
}

#[test]
fn the_first_carried_counts_decrypt() {
    let terms: Terms = serde_json::from_str(TERMS).unwrap();
    let (near, mut far) = UnixStream::pair().unwrap();
    far.write_all(include_bytes!("../../tests/version-1/counts.frames")).unwrap();
    let carried = counts::fetch(&terms.key, &near).unwrap();
    assert_eq!((carried.sent_bytes, carried.received_packets), (1500, 7));
}
