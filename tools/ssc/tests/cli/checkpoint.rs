//! A chain of two checkpoints in format 1. It is released: never make it again.

use std::fs;

use ssc_proto::checkpoint::Piece;

use crate::tenant::{Tenant, assert_has};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/checkpoint-1");

fn with_sample() -> (Tenant, Vec<Piece>) {
    let tenant = Tenant::new();
    tenant.write("home/key.pem", fs::read(format!("{SAMPLE}/key.pem")).unwrap());
    tenant.ok("trust add acme");
    tenant.ok("login h1");
    for file in fs::read_dir(SAMPLE).unwrap().flatten() {
        if let Ok(piece) = file.file_name().to_str().unwrap().parse() {
            tenant.host().pieces.insert(piece, fs::read(file.path()).unwrap());
        }
    }
    let pieces = tenant.host().pieces.keys().copied().collect();
    (tenant, pieces)
}

#[test]
fn the_sample_is_listed_and_gives_each_moments_disk() {
    let (tenant, _) = with_sample();
    assert_has(&tenant.ok("checkpoint list"), "web@2");
    assert_has(&tenant.ok("verify checkpoint:web"), "checkpoint 2");
    let disk = |first, last| [vec![first; 64 << 10], vec![last; 512]].concat();
    // The mock builds nothing from a stream, and by then the volume is in place.
    tenant.fails("restore checkpoint:web", "the mock");
    assert!(tenant.host().volumes.values().next().unwrap().0 == disk(0, 2));
    tenant.fails("restore checkpoint:web --replace", "checkpoint:web@2 --replace");
    tenant.fails("restore checkpoint:web@1", "checkpoint:web@1 --replace");
    tenant.fails("restore checkpoint:web@1 --replace", "the mock");
    assert!(tenant.host().volumes.values().next().unwrap().0 == disk(7, 1));

    tenant.fails("verify checkpoint:web@3", "its oldest is 1, and its latest 2");
    tenant.ok("checkpoint delete web");
    tenant.fails("verify checkpoint:web", "no checkpoint of web");
}

#[test]
fn a_piece_that_is_altered_cut_or_out_of_place_is_refused() {
    let (tenant, pieces) = with_sample();
    let good = tenant.host().pieces.clone();
    let refuses = |piece, bytes, why| {
        tenant.host().pieces.insert(piece, bytes);
        tenant.fails("verify checkpoint:web", why);
        tenant.host().pieces = good.clone();
    };
    let second = &good[&pieces[1]];
    for at in (0..second.len()).step_by(second.len() / 25) {
        let mut flipped = second.clone();
        flipped[at] ^= 1;
        refuses(pieces[1], flipped, "cannot use web@2");
        refuses(pieces[1], second[..at].into(), "cut short");
    }
    refuses(pieces[0], second.clone(), "another checkpoint in its place");
    refuses(Piece { base: 2, ..pieces[1] }, second.clone(), "does not follow");
    tenant.write("save", second);
    tenant.fails("verify save", "another key");
}
