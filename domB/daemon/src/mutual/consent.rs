//! The two signatures that start an MTSD, and the two that end it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ssc_crypto::{Digest, PublicKey, Signed};
use ssc_init::lock;
use ssc_proto::mtsd::{Act, Consent, Image, Manifest, Offer, Offers, Stage, Standing};
use ssc_proto::node::FromDomb;
use ssc_proto::{Cause, Fault, RequestId};

use super::{Agreement, refusal};
use crate::host::{Host, Tenant};
use crate::registry::Stop;
use crate::vm::Vm;

const BOOT_TIME: Duration = Duration::from_secs(180);
const MAX_OFFERS: usize = 8;
const MAX_SPENT: usize = 1024;

fn verify(host: &Host, signed: &Signed<Consent>, key: &PublicKey) -> Result<Consent, Fault> {
    let consent = signed.verify(key).map_err(|error| Fault::new(Cause::BadSignature, error))?;
    if consent.domb != host.key.public() {
        return Err(Fault::new(Cause::BadSignature, "the consent is for another boot or host"));
    }
    Ok(consent)
}

/// The operator's key, and what it has signed for this tenant.
fn offered(host: &Host, id: RequestId, tenant: &Tenant) -> Result<(PublicKey, Vec<Offer>), Fault> {
    let Offers { operator, offers } =
        host.node.call(id, &FromDomb::Offers { tenant: tenant.id })?;
    let signed = offers.iter().take(MAX_OFFERS).filter_map(|offer| offer.verify(&operator).ok());
    Ok((operator, signed.filter(|offer| offer.tenant == tenant.id).collect()))
}

pub fn standings(host: &Host, id: RequestId, tenant: &Tenant) -> Result<Vec<Standing>, Fault> {
    let (mut all, (_, mut offers)) = (tenant.mutual.standings(), offered(host, id, tenant)?);
    offers.retain(|offer| all.iter().all(|agreed| agreed.offer != *offer));
    all.extend(offers.into_iter().map(|offer| Standing { offer, stage: Stage::Offered }));
    Ok(all)
}

pub fn of_tenant(
    host: &'static Host,
    id: RequestId,
    tenant: &'static Tenant,
    (signer, signed): (&PublicKey, &Signed<Consent>),
) -> Result<Stage, Fault> {
    if *signer != tenant.key && !tenant.administrators.lists(signer) {
        return Err(Fault::new(
            Cause::BadSignature,
            "only the tenant or its administrator consents",
        ));
    }
    let Consent { offer, act, .. } = verify(host, signed, signer)?;
    let mut spent = lock(&tenant.mutual.spent);
    match (act, agreed(tenant, offer)) {
        (Act::Release, agreed) => {
            release(host, id, tenant, agreed?, Stage::ReleasedByTenant, &mut spent)
        }
        (Act::Accept, _) if spent.contains(&offer) => {
            Err(refusal("that offer has been released: ask the operator for another"))
        }
        (Act::Accept, _) if spent.len() >= MAX_SPENT => Err(refusal(format!(
            "you have released {MAX_SPENT} offers, and can accept none until the host has rebooted"
        ))),
        (Act::Accept, Ok(image)) => restart(host, id, tenant, image),
        (Act::Accept, Err(_)) => accept(host, id, tenant, offer),
    }
}

pub fn of_operator(
    host: &Host,
    id: RequestId,
    tenant: &Tenant,
    signed: &Signed<Consent>,
) -> Result<Stage, Fault> {
    let mut spent = lock(&tenant.mutual.spent);
    let is_meant = |its: &&Agreement| {
        let consent = verify(host, signed, &its.operator);
        consent.is_ok_and(|said| (said.offer, said.act) == (its.offer.id(), Act::Release))
    };
    let image =
        lock(&tenant.mutual.latest).values().find(is_meant).map(|its| its.offer.manifest.image);
    let image = image.ok_or_else(|| {
        Fault::new(Cause::BadSignature, "the release is not signed by the key that made the offer")
    })?;
    release(host, id, tenant, image, Stage::ReleasedByOperator, &mut spent)
}

fn agreed(tenant: &Tenant, offer: Digest) -> Result<Image, Fault> {
    let found = tenant.mutual.standings().into_iter().find(|its| its.offer.id() == offer);
    let found = found.ok_or_else(|| refusal("that offer has not been accepted"))?;
    Ok(found.offer.manifest.image)
}

fn change<T>(tenant: &Tenant, image: Image, change: impl FnOnce(&mut Agreement) -> T) -> T {
    change(lock(&tenant.mutual.latest).get_mut(&image).expect("only a consent removes one"))
}

fn release(
    host: &Host,
    id: RequestId,
    tenant: &Tenant,
    image: Image,
    side: Stage,
    spent: &mut BTreeSet<Digest>,
) -> Result<Stage, Fault> {
    let (offer, stage) = change(tenant, image, |its| {
        let is_first = its.stage == Stage::Accepted || its.stage == side;
        its.stage = if is_first { side } else { Stage::Released };
        (its.offer.id(), its.stage)
    });
    if stage == Stage::Released {
        spent.insert(offer);
        tenant.mutual.settle(host, tenant);
        host.node.tell(id, &FromDomb::Agreed { offer, in_force: false });
    }
    Ok(stage)
}

fn accept(
    host: &'static Host,
    id: RequestId,
    tenant: &'static Tenant,
    wanted: Digest,
) -> Result<Stage, Fault> {
    let (operator, offers) = offered(host, id, tenant)?;
    let offer = (offers.into_iter().find(|offer| offer.id() == wanted))
        .ok_or_else(|| refusal("the operator has withdrawn or changed that offer"))?;
    let Manifest { image, database, .. } = offer.manifest;
    let genuine = Manifest::new(image, host.release.mtsd(image)?.reference.sha256, database);
    if genuine.as_ref() != Ok(&offer.manifest) {
        return Err(refusal(format_args!(
            "the offer is not of this release's mtsd:{image}: ask the operator for another"
        )));
    }
    let vm = Vm::mutual(host, tenant, &offer.manifest)?;

    // Under this lock, a VM is either seen here or built on the new terms.
    let mut vms = lock(&tenant.vms);
    vms.retain(|name, other| name != vm.name() || !other.status().is_over());
    let in_the_way = |other: &&Arc<Vm>| {
        !other.status().is_over()
            && (other.name() == vm.name() || other.plan.is_covered_by(&offer.manifest))
    };
    if let Some(other) = vms.values().find(in_the_way) {
        return Err(refusal(format_args!(
            "mtsd:{image} covers a VM only from its start, and needs its own name: first stop {}",
            other.name()
        )));
    } else if tenant.mutual.named(vm.name()).is_some()
        || tenant.wiring.kept_for(vm.name()).is_some()
    {
        return Err(refusal(format_args!("an earlier {image} is still in use")));
    }
    let agreement = Agreement {
        offer,
        operator,
        stage: Stage::Offered,
        vm: Arc::clone(&vm),
        life: None,
        watched: BTreeSet::new(),
        findings: Default::default(),
        sequence: 0,
        operator_stops: 0,
        failures: 0,
    };
    let earlier = lock(&tenant.mutual.latest).insert(image, agreement);
    drop(vms);

    let agreed = FromDomb::Agreed { offer: wanted, in_force: true };
    if let Err(fault) =
        start(host, id, tenant, image).and_then(|()| host.node.call::<()>(id, &agreed))
    {
        vm.signal.stop(Stop::ByTenant);
        // While it lasts, it must hold its name.
        while !vm.wait(BOOT_TIME, |status| status.is_over()) {}
        let mut all = lock(&tenant.mutual.latest);
        all.remove(&image);
        all.extend(earlier.map(|earlier| (image, earlier)));
        return Err(fault);
    }
    change(tenant, image, |its| its.stage = Stage::Accepted);
    Ok(Stage::Accepted)
}

/// After an eviction or a failure. What it has found so far stays.
fn restart(
    host: &'static Host,
    id: RequestId,
    tenant: &'static Tenant,
    image: Image,
) -> Result<Stage, Fault> {
    let (manifest, stage, is_over) = change(tenant, image, |its| {
        (its.offer.manifest.clone(), its.stage, its.vm.status().is_over())
    });
    if is_over {
        let vm = Vm::mutual(host, tenant, &manifest)?;
        change(tenant, image, |its| {
            (its.operator_stops, its.failures) = its.interruptions();
            its.vm = vm;
        });
        return start(host, id, tenant, image).map(|()| stage);
    }
    await_service(tenant, image).map(|()| stage)
}

fn start(host: &'static Host, id: RequestId, tenant: &Tenant, image: Image) -> Result<(), Fault> {
    let vm = change(tenant, image, |its| Arc::clone(&its.vm));
    (host.xen.unpause(vm.start(host, id, None)?))
        .inspect_err(|_| vm.signal.stop(Stop::ByTenant))?;
    await_service(tenant, image)
}

fn await_service(tenant: &Tenant, image: Image) -> Result<(), Fault> {
    let (vm, started) = (change(tenant, image, |its| Arc::clone(&its.vm)), Instant::now());
    while started.elapsed() < BOOT_TIME && !vm.wait(10 * crate::TICK, |status| status.is_over()) {
        if let Some(outcome) = change(tenant, image, |its| its.life.as_ref()?.outcome.clone()) {
            return outcome;
        }
    }
    Err(refusal(format_args!("mtsd:{image} did not come up")))
}
