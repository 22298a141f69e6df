//! Each target gives bytes to a parser, and panics if a promise about the result is broken.
//! `make fuzz` drives them with libFuzzer, and `make test` with seeded mutations.

mod kernel;
mod memory;
mod parcels;
mod peers;
mod quote;
mod requests;
mod save;
#[cfg(test)]
mod tests;
mod texts;
mod vault;

use std::fs;
use std::path::Path;

pub struct Target {
    pub name: &'static str,
    /// Returns whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that must be.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 11] = [
    Target { name: "kernel", run: kernel::run, seeds: || files("tests/fuzz/seeds", ".kernel") },
    Target { name: "domb", run: requests::of_domb, seeds: requests::for_domb },
    Target { name: "udom0", run: requests::of_udom0, seeds: requests::for_udom0 },
    Target { name: "save", run: save::run, seeds: save::seeds },
    Target { name: "vault", run: vault::run, seeds: vault::seeds },
    Target { name: "memory", run: memory::run, seeds: memory::seeds },
    Target { name: "quote", run: quote::run, seeds: quote::seeds },
    Target { name: "cfg", run: texts::cfg, seeds: texts::cfg_seeds },
    Target { name: "ssc", run: texts::program, seeds: || files("examples/shop", ".ssc") },
    Target { name: "parcels", run: parcels::run, seeds: parcels::seeds },
    Target { name: "peers", run: peers::run, seeds: peers::seeds },
];

impl Target {
    /// Inputs that once broke it.
    pub fn cases(&self) -> Vec<Vec<u8>> {
        files("tests/fuzz/cases", &format!(".{}", self.name))
    }
}

/// The contents of those in a folder of the checkout whose names end so.
fn files(folder: &str, ending: &str) -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder);
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    paths.retain(|path| path.to_string_lossy().ends_with(ending));
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

#[track_caller]
fn assert_printable(text: impl ToString) {
    let text = text.to_string();
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}
