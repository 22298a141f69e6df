//! libFuzzer's way in. run.sh names the target, and the folder that takes its seeds.
#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use ssc_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("SSC_FUZZ_TARGET").unwrap();
    TARGETS.iter().find(|target| target.name == name).expect("there is no such target")
});

libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = env::var("SSC_FUZZ_CORPUS").unwrap();
        for (number, seed) in [(TARGET.seeds)(), TARGET.cases()].concat().iter().enumerate() {
            fs::write(format!("{corpus}/seed-{number}"), seed).unwrap();
        }
    },
    |input: &[u8]| {
        (TARGET.run)(input);
    }
);
