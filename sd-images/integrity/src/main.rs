//! `sd:integrity`'s `/sd/plug`. In place of a key, it is given the hashes of the protected files.

use std::process::ExitCode;

use ssc_sd_disk::Outer;
use ssc_volume::guard::{Guard, Manifest};

fn main() -> ExitCode {
    ssc_sd::plug::with_key(|hashes, path| {
        let mut guard = Guard { below: Outer::open(path)?, manifest: Manifest::decode(hashes)? };
        Ok(ssc_sd_disk::serve(&mut guard, "protected-file", |_| {})?)
    })
}
