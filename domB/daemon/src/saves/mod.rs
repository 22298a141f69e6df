//! Takes a VM out of its domain as a sealed stream, and builds a domain from one.
//!
//! ```text
//! running --suspend--> saving --"it is stored"--> destroyed or parked
//!    ^------- any failure ---/
//! ```

pub mod arrival;
pub mod departure;
pub mod parking;
pub mod suspension;

use ssc_builder::Builder;
use ssc_migration::Baseline;
use ssc_proto::{Cause, Fault};

/// The operator may read it, so it names no VM or SD.
fn refusal(detail: impl std::fmt::Display) -> Fault {
    Fault::new(Cause::Save, detail)
}

fn baseline(memory_mib: u32) -> Baseline {
    Baseline(Builder::frames(memory_mib))
}
