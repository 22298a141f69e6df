//! Live migration. [`ssc_proto::migrate`] has the order of events.

mod counts;
mod peer;
pub mod source;
pub mod target;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, mpsc};

use ssc_crypto::Nonce;
use ssc_proto::migrate::Op;
use ssc_proto::{Fault, wire};

use crate::requests::Request;
use crate::share::Slots;

pub struct Moves {
    /// Each holds one of the streams between domB and the node agent.
    slots: Slots,
    /// The passages whose sources have yet to connect.
    expected: Mutex<BTreeMap<Nonce, mpsc::Sender<UnixStream>>>,
}

impl Default for Moves {
    fn default() -> Self {
        Self {
            slots: Slots::new(ssc_link::MAX_STREAMS / 4, "VMs moving to or from this host"),
            expected: Mutex::default(),
        }
    }
}

/// Returns the domain concerned.
pub fn answer(request: &mut Request, op: Op) -> Result<Option<u16>, Fault> {
    match op {
        Op::Receive(passage) => target::receive(request, &passage).map(Some),
        Op::Send { name, passage, address, max_pause_ms, hurry } => {
            source::send(request, &name, &passage, address, max_pause_ms, hurry).map(Some)
        }
        Op::Claim { name, token } => {
            target::claim(&*request.tenant.find(&name)?, token)?;
            wire::reply(&mut request.stream, &()).map(|()| None)
        }
        Op::Describe { name } => {
            wire::reply(&mut request.stream, &request.tenant.find(&name)?.spec).map(|()| None)
        }
    }
}
