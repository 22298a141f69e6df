//! Receives a VM. Its domain stays unsealed, and so cannot run, until it is claimed.

use std::collections::btree_map::Entry;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::Duration;

use ssc_crypto::{Digest, Nonce, Signed};
use ssc_init::lock;
use ssc_proto::domb::Role;
use ssc_proto::migrate::{Passage, Verdict, Word};
use ssc_proto::{Cause, Fault, wire};

use super::{counts, peer};
use crate::deadline::{be_impatient, has_spoken};
use crate::host::Host;
use crate::requests::Request;
use crate::saves::arrival::{Arrival, Sender};
use crate::saves::refusal;
use crate::vm::{Phase, Vm};

const TO_CONNECT: Duration = Duration::from_secs(120);
const TO_RUN: Duration = Duration::from_secs(240);

pub struct Claim {
    token: Option<Signed<Verdict>>,
    outcome: mpsc::Sender<Result<(), Fault>>,
}

pub struct Source {
    link: UnixStream,
    passage: Passage,
}

/// For the node agent, when a source has connected.
pub fn connect(host: &Host, passage: Nonce, link: &mut UnixStream) -> Result<(), Fault> {
    let receiver = lock(&host.moves.expected).remove(&passage);
    let receiver =
        receiver.ok_or_else(|| Fault::new(Cause::NotFound, "the other host expects no such VM"))?;
    wire::reply(link, &())?;
    drop(receiver.send(link.try_clone()?));
    Ok(())
}

fn await_source(request: &mut Request, passage: Nonce) -> Result<UnixStream, Fault> {
    let (expected, (sender, connected)) = (&request.host.moves.expected, mpsc::channel());
    match lock(expected).entry(passage) {
        Entry::Vacant(place) => place.insert(sender),
        Entry::Occupied(_) => return Err(Fault::new(Cause::BadRequest, "that passage is in use")),
    };
    let link = wire::reply(&mut request.stream, &()).ok().and_then(|()| {
        let mut seconds = (0..TO_CONNECT.as_secs()).take_while(|_| !has_spoken(&request.stream));
        seconds.find_map(|_| connected.recv_timeout(Duration::from_secs(1)).ok())
    });
    lock(expected).remove(&passage);
    link.ok_or_else(|| Fault::new(Cause::Unreachable, "the other host did not connect"))
}

pub fn receive(request: &mut Request, passage: &Passage) -> Result<u16, Fault> {
    let Request { host, tenant, id, .. } = *request;
    let (transfer, _slot) = (tenant.share.transfers.take()?, host.moves.slots.take()?);
    let trust = peer::ask_for_trust(request)?;
    let link = await_source(request, passage.id)?;
    let terms = peer::accept(request, trust, passage, &link)?;
    be_impatient(&link)?;
    let build = || {
        let source = Source { link: link.try_clone()?, passage: *passage };
        let arrival = Arrival::new(host, transfer, &terms.key, Sender::Host(source), &link)?;
        let manifest = arrival.manifest.clone();
        for held in &manifest.rights {
            if tenant.find(&held.sd)?.role() != Role::Sd {
                return Err(Fault::new(
                    Cause::WrongState,
                    format!("{} is no service domain here", held.sd),
                ));
            }
        }
        let vm = Vm::that_has_run(host, tenant, manifest.spec, passage.id)?;
        let here = tenant.mutual.covering(&vm.plan);
        if let Some(lacking) = terms.manifests.iter().find(|manifest| !here.contains(manifest)) {
            let detail = format!(
                "mtsd:{} covers the VM: first accept the same offer on this host",
                lacking.image
            );
            return Err(Fault::new(Cause::Mtsd, detail));
        }
        Ok((request.enlist(&vm, || vm.arrive(host, id, arrival))?, vm))
    };
    // The link is open to the operator, so it carries no text.
    let (domid, vm) =
        build().inspect_err(|fault| drop(wire::send(&mut &link, &Err::<(), _>(fault.cause))))?;
    let _ = wire::reply(&mut request.stream, &());
    if terms.manifests.iter().any(|manifest| manifest.network) {
        counts::fetch(&terms.key, &link)
            .inspect(|counts| tenant.mutual.carry(domid, vm.name(), *counts));
    }
    Ok(domid)
}

pub fn claim(vm: &Vm, token: Option<Signed<Verdict>>) -> Result<(), Fault> {
    let (outcome, heard) = mpsc::channel();
    let claims = lock(&vm.claims).clone();
    claims.map(|claims| claims.send(Claim { token, outcome }));
    heard.recv().map_err(|_| refusal("no whole copy of that VM waits on this host"))??;
    vm.wait(TO_RUN, |status| !matches!(status.phase, Phase::Building));
    vm.domid().map(drop)
}

impl Source {
    pub fn go_ahead(&mut self) -> Result<(), Fault> {
        Ok(wire::send(&mut self.link, &Ok::<_, Cause>(()))?)
    }

    /// This may be the VM's only copy, so only a signed word ends it. `prepare` may fail and be tried again.
    pub fn await_claim(
        mut self,
        host: &Host,
        vm: &Vm,
        digest: Digest,
        prepare: impl Fn() -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (Passage { id: passage, peer, .. }, (sender, claims)) = (self.passage, mpsc::channel());
        let says = |signed: &Signed<Verdict>, word| {
            signed.verify(&peer).ok() == Some(Verdict { passage, digest, word })
        };
        *lock(&vm.claims) = Some(sender);
        let receipt = Signed::new(&Verdict { passage, digest, word: Word::Received }, &host.key);
        let mut is_linked = wire::send(&mut self.link, &Ok::<_, Cause>(receipt)).is_ok();
        let outcome = loop {
            if is_linked && has_spoken(&self.link) {
                is_linked = false;
                if wire::receive_within(&mut self.link, 4 << 10)
                    .is_ok_and(|word| says(&word, Word::Withdrawn))
                {
                    break Err(refusal("the VM stays on the other host"));
                }
            }
            if vm.signal.stopped().is_some() {
                break Err(refusal("the VM was destroyed meanwhile"));
            }
            let Ok(Claim { token, outcome }) = claims.recv_timeout(10 * crate::TICK) else {
                continue;
            };
            let ready = match token.is_none_or(|token| says(&token, Word::Released)) {
                true => prepare(),
                false => {
                    Err(Fault::new(Cause::Tampered, "the token is not for this copy of the VM"))
                }
            };
            drop(outcome.send(ready.clone()));
            if ready.is_ok() {
                break ready;
            }
        };
        *lock(&vm.claims) = None;
        outcome
    }
}
