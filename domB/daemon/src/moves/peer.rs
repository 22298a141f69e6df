//! Two domBs attest each other against the tenant's trust, and then agree on a stream's key.

use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use ssc_attest::file::Version;
use ssc_attest::{Evidence, Trust};
use ssc_crypto::tls::{self, Endpoint};
use ssc_crypto::{Nonce, SymmetricKey};
use ssc_init::lock;
use ssc_proto::migrate::{MAX_TRUST, Passage};
use ssc_proto::node::FromDomb;
use ssc_proto::{Cause, Fault, TenantId, mtsd, wire};

use crate::deadline::Deadline;
use crate::requests::Request;

const MAX_SMALL: usize = 16 << 10;

/// All that goes inside TLS.
#[derive(Serialize, Deserialize)]
pub struct Terms {
    /// Also of all that follows on the link, but for the stream, which has its own.
    #[serde(default)]
    pub version: Version,
    pub tenant: TenantId,
    pub passage: Nonce,
    pub key: SymmetricKey,
    /// Those of the MTSDs that cover the VM.
    pub manifests: Vec<mtsd::Manifest>,
}

/// A fault is one line. `ssc attest` shows the rest.
fn untrusted(why: impl ToString) -> Fault {
    let why = why.to_string();
    let why = why.lines().next().unwrap_or_default();
    Fault::new(Cause::Untrusted, format!("domB does not trust the other host: {why}"))
}

/// A peer that refuses us just hangs up, which is no finding against it.
fn no_handshake(error: tls::Error) -> Fault {
    match error {
        tls::Error::Handshake(_) => Fault::new(Cause::Unreachable, error),
        _ => untrusted(error),
    }
}

pub fn ask_for_trust(request: &mut Request) -> Result<Trust, Fault> {
    wire::reply(&mut request.stream, &())?;
    Ok(wire::receive_within(&mut Deadline::new(&request.stream), MAX_TRUST)?)
}

fn attest(
    request: &Request,
    mut trust: Trust,
    passage: &Passage,
    link: &mut Deadline,
    leads: bool,
) -> Result<Endpoint, Fault> {
    let (Request { host, id, .. }, nonce) = (request, Nonce::fresh());
    wire::send(link, &nonce)?;
    let asked = FromDomb::Evidence { nonce: wire::receive_within(link, MAX_SMALL)? };
    // The TPM is slow, so a tenant has one place in its queue.
    let turn = lock(&request.tenant.share.building);
    let own: Evidence = host.node.call(*id, &asked)?;
    drop(turn);
    let theirs: Evidence = if leads {
        wire::send(link, &own).and_then(|()| wire::receive(link))?
    } else {
        wire::receive(link).and_then(|theirs| wire::send(link, &own).map(|()| theirs))?
    };
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(passage.now.min(1 << 36));
    if trust.verify(&theirs, &nonce, now).map_err(untrusted)?.domb_key != passage.peer {
        return Err(untrusted("it is not the one that you named"));
    }
    Endpoint::new(&host.key, passage.peer).map_err(untrusted)
}

pub fn propose(
    request: &Request,
    trust: Trust,
    passage: &Passage,
    link: &UnixStream,
    terms: &Terms,
) -> Result<(), Fault> {
    let mut link = Deadline::new(link);
    let mut secure =
        attest(request, trust, passage, &mut link, true)?.connect(link).map_err(no_handshake)?;
    wire::send(&mut secure, terms)?;
    Ok(wire::receive_within(&mut secure, MAX_SMALL)?)
}

pub fn accept(
    request: &Request,
    trust: Trust,
    passage: &Passage,
    link: &UnixStream,
) -> Result<Terms, Fault> {
    let mut link = Deadline::new(link);
    let mut secure =
        attest(request, trust, passage, &mut link, false)?.accept(link).map_err(no_handshake)?;
    let terms: Terms = wire::receive_within(&mut secure, MAX_SMALL)?;
    if (terms.tenant, terms.passage) != (request.tenant.id, passage.id) {
        return Err(untrusted("it is sending another VM"));
    }
    wire::send(&mut secure, &())?;
    Ok(terms)
}
