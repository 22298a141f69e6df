//! The operator's side of each agreement to run an MTSD.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;

use ssc_attest::file::Version;
use ssc_attest::report::Certified;
use ssc_crypto::{Digest, Nonce, PublicKey, Signed};
use ssc_proto::admin::{Mtsd, MtsdOp};
use ssc_proto::domb::{FromNode, HostInfo};
use ssc_proto::mtsd::{
    Act, Consent, Image, MAX_DATABASE, Manifest, Offer, Reference, Stage, Standing,
};
use ssc_proto::{Cause, Fault, Name, RequestId, TenantId, wire};

use super::domb::RELEASE;
use super::{Outcome, attestation_fault, value};
use crate::agent::Agent;
use crate::stored::about;
use crate::sync::lock;

pub fn perform(agent: &Agent, id: RequestId, op: MtsdOp, stream: &mut UnixStream) -> Outcome {
    let named = |name: Name| lock(&agent.ledger).config().named(&name);
    match op {
        MtsdOp::Offer { tenant, image } => {
            let tenant = named(tenant)?;
            wire::reply(stream, &())?;
            value(offer(agent, id, tenant, image, &wire::read_frame(stream, MAX_DATABASE)?)?)
        }
        MtsdOp::List => value(list(agent, id)?),
        MtsdOp::Report { tenant, image } => {
            let (tenant, nonce) = (named(tenant)?, Nonce::fresh());
            let report = agent.ask_domb(id, &FromNode::Report { tenant, image, nonce })?;
            let evidence = agent.attester.evidence(&nonce, domb_key(agent, id)?);
            value(Certified {
                version: Version,
                report,
                evidence: evidence.map_err(attestation_fault)?,
            })
        }
        MtsdOp::Release { tenant, image } => value(release(agent, id, named(tenant)?, image)?),
    }
}

fn domb_key(agent: &Agent, id: RequestId) -> Result<PublicKey, Fault> {
    agent.ask_domb(id, &FromNode::Info).map(|host: HostInfo| host.domb_key)
}

fn in_force(
    agent: &Agent,
    id: RequestId,
    tenant: TenantId,
    image: Image,
) -> Result<Option<Offer>, Fault> {
    let all: Vec<Standing> = agent.ask_domb(id, &FromNode::Agreements)?;
    let mut binding =
        all.into_iter().filter(|its| its.stage != Stage::Released).map(|its| its.offer);
    Ok(binding.find(|offer| (offer.tenant, offer.manifest.image) == (tenant, image)))
}

fn offer(
    agent: &Agent,
    id: RequestId,
    tenant: TenantId,
    image: Image,
    database: &[u8],
) -> Result<Offer, Fault> {
    if in_force(agent, id, tenant, image)?.is_some() {
        let detail =
            format!("that tenant has accepted an mtsd:{image}: you must both release it first");
        return Err(Fault::new(Cause::Mtsd, detail));
    }
    let file = Path::new(RELEASE).join(format!("mtsd-{image}"));
    let sha256 = Digest::of(&fs::read(&file).map_err(about(&file))?);
    let reference = Reference { sha256: Digest::of(database), size: database.len() as u64 };
    let manifest = Manifest::new(image, sha256, Some(reference).filter(|its| its.size > 0))
        .map_err(|why| Fault::new(Cause::BadRequest, why))?;
    let offer = Offer { serial: Nonce::fresh(), tenant, manifest };
    lock(&agent.offers).add(offer.clone(), database)?;
    Ok(offer)
}

fn list(agent: &Agent, id: RequestId) -> Result<Vec<Mtsd>, Fault> {
    let agreed: Vec<Standing> = agent.ask_domb(id, &FromNode::Agreements)?;
    let mut open = lock(&agent.offers).entries().to_vec();
    open.retain(|entry| agreed.iter().all(|its| its.offer != entry.offer));
    let open = open.into_iter().map(|entry| (entry.offer, Stage::Offered, entry.accepted));
    let ledger = lock(&agent.ledger);
    let describe = |(offer, stage, required): (Offer, _, _)| Mtsd {
        tenant: ledger.config().label(offer.tenant),
        id: offer.id(),
        stage,
        required,
        manifest: offer.manifest,
    };
    Ok(agreed
        .into_iter()
        .map(|its| (its.offer, its.stage, false))
        .chain(open)
        .map(describe)
        .collect())
}

/// One that is not in force is the operator's alone to withdraw.
fn release(agent: &Agent, id: RequestId, tenant: TenantId, image: Image) -> Result<Stage, Fault> {
    let Some(offer) = in_force(agent, id, tenant, image)? else {
        let mut offers = lock(&agent.offers);
        let detail = format!("that tenant has no offer of mtsd:{image}; see `sscadm mtsd list`");
        let open =
            offers.find(tenant, image).ok_or_else(|| Fault::new(Cause::Mtsd, detail))?.offer.id();
        return Ok(offers.remove(open).map(|()| Stage::Released)?);
    };
    let consent = Consent { domb: domb_key(agent, id)?, offer: offer.id(), act: Act::Release };
    let consent = Signed::new(&consent, &lock(&agent.offers).key()?);
    agent.ask_domb(id, &FromNode::ReleaseMtsd { tenant, consent })
}
