//! The agent's five kinds of caller. Each stream carries one request.

pub mod admin;
pub mod dashboard;
pub mod domb;
pub mod front;
mod mtsd;
#[cfg(test)]
mod tests;
pub mod udom0;

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ssc_attest::host::HostError;
use ssc_crypto::Nonce;
use ssc_proto::wire::{self, Call};
use ssc_proto::{Cause, Fault};

use crate::agent::Agent;

/// How long a local peer may stall in the middle of a request or a transfer.
const STALL: Duration = Duration::from_secs(300);

/// A request's last reply, held back until its event is in the log. None if it needs no more.
type Outcome = Result<Option<Value>, Fault>;

fn value(reply: impl Serialize) -> Outcome {
    Ok(Some(serde_json::to_value(reply).map_err(io::Error::other)?))
}

fn done(outcome: Result<(), Fault>) -> Outcome {
    outcome.and_then(value)
}

fn cause<T>(outcome: &Result<T, Fault>) -> Option<Cause> {
    outcome.as_ref().err().map(|fault| fault.cause)
}

fn accept<Op: DeserializeOwned>(stream: &mut UnixStream, limit: usize) -> Option<Call<Op>> {
    stream.set_read_timeout(Some(STALL)).and(stream.set_write_timeout(Some(STALL))).ok()?;
    wire::accept_within(stream, limit).ok()
}

fn finish(stream: &mut impl Write, outcome: Outcome) {
    match outcome {
        Ok(None) => {}
        Ok(Some(reply)) => drop(wire::reply(stream, &reply)),
        Err(fault) => wire::refuse(stream, &fault),
    }
}

impl Agent {
    fn evidence(&self, nonce: &Nonce) -> Outcome {
        let starting = || Fault::new(Cause::HostNotReady, "the node agent is still starting");
        let key = self.host.get().ok_or_else(starting)?.domb_key;
        value(self.attester.evidence(nonce, key).map_err(attestation_fault)?)
    }
}

fn attestation_fault(error: HostError) -> Fault {
    let cause = match error {
        HostError::NotEnrolled | HostError::KeyLost => Cause::NotEnrolled,
        HostError::AlreadyEnrolled => Cause::WrongState,
        HostError::Tpm { .. } | HostError::File { .. } => Cause::HostNotReady,
        _ => Cause::BadRequest,
    };
    Fault::new(cause, error)
}
