//! Takes a VM out of its domain as a sealed stream, and builds a domain from one.
//!
//! ```text
//! running --suspend--> saving --"it is stored"--> destroyed or parked
//!    ^------- any failure ---/
//! ```

pub mod arrival;
pub mod checkpoint;
pub mod departure;
pub mod live;
pub mod parking;
pub mod pump;
pub mod suspension;
pub mod turn;

use std::io;

use ssc_builder::Builder;
use ssc_crypto::Nonce;
use ssc_migration::Baseline;
use ssc_proto::node::FromDomb;
use ssc_proto::spec::Spec;
use ssc_proto::{Cause, DomId, Fault, RequestId};

use crate::host::Host;
use crate::vm::Vm;

/// The operator may read it, so it names no VM or SD.
pub fn refusal(detail: impl std::fmt::Display) -> Fault {
    Fault::new(Cause::Save, detail)
}

fn baseline(memory_mib: u32) -> Baseline {
    Baseline(Builder::frames(memory_mib))
}

/// Sdom0's word on a domain's volumes: one for each disk at most.
fn stamps(host: &Host, id: RequestId, domid: u16, spec: &Spec) -> Result<Vec<Nonce>, Fault> {
    let mut stamps: Vec<Nonce> = host.node.call(id, &FromDomb::Stamps { domid: DomId(domid) })?;
    stamps.truncate(spec.disks.len());
    Ok(stamps)
}

/// Uses a VM's domid, which meanwhile cannot pass to another.
fn with<T>(vm: &Vm, domid: u16, work: impl FnOnce() -> io::Result<T>) -> Result<T, Fault> {
    Ok(vm.while_live(domid, work).ok_or_else(|| refusal("the VM stopped meanwhile"))??)
}
