//! `mtsd`: the tenant's side of each agreement with the operator.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use ssc_attest::Trust;
use ssc_attest::file::Version;
use ssc_attest::report::{Certified, Seen, Verified};
use ssc_crypto::{Digest, Nonce, Signed};
use ssc_proto::mtsd::{
    Act, Consent, Details, Image, MAX_DATABASE, Offer, Op, Report, Stage, Standing,
};
use ssc_proto::tenant::{Request, VmOp};
use ssc_proto::{Cause, front, wire};

use super::attest;
use crate::cli::{MtsdCommand, Style};
use crate::failure::Failure;
use crate::home::{Home, Stored};
use crate::host::{self, Udom0};
use crate::local::draft::Draft;
use crate::local::files::read;
use crate::output::{self, field, say};

impl Stored for Seen {
    const FILE: &str = "reports.json";
    const REMEDY: &str = "ssc mtsd verify FILE";
}

pub fn run(home: &Home, udom0: impl FnOnce() -> Result<Udom0>, command: MtsdCommand) -> Result<()> {
    match command {
        MtsdCommand::Offers(style) => offers(&udom0()?, style),
        MtsdCommand::Database { which, file } => database(&udom0()?, which.image, &file),
        MtsdCommand::Accept(which) => accept(&udom0()?, which.image),
        MtsdCommand::Report { which, output, style } => {
            report(&udom0()?, which.image, output.as_deref(), style)
        }
        MtsdCommand::Verify { file, again, style } => {
            let bytes = read(&file)?;
            let verified = verify(home, &bytes, again);
            present(
                &verified.with_context(|| format!("{} is refused", file.display()))?,
                None,
                style,
            )
        }
        MtsdCommand::Release(which) => release(&udom0()?, which.image),
    }
}

fn request(op: Op) -> Request {
    Request::Vm(VmOp::Mtsd(op))
}

/// The one in force, or else the open offer.
fn current(udom0: &Udom0, image: Image) -> Result<Standing> {
    let all: Vec<Standing> = udom0.call(request(Op::Offers))?;
    let is_meant =
        |its: &Standing| its.offer.manifest.image == image && its.stage != Stage::Released;
    let absent =
        || Failure::new(Cause::Mtsd, format_args!("the operator has not offered you mtsd:{image}"));
    Ok(all.into_iter().find(is_meant).ok_or_else(absent)?)
}

/// The id of the open offer of each image that was last shown here.
fn shown(udom0: &Udom0) -> Home {
    udom0.folder().folder("offers")
}

fn describe(Standing { offer, stage }: &Standing) -> Result<()> {
    field("Offer", format_args!("{:.16}, {stage}", offer.id()))?;
    say(&offer.manifest)
}

fn offers(udom0: &Udom0, style: Style) -> Result<()> {
    let all: Vec<Standing> = udom0.call(request(Op::Offers))?;
    for Standing { offer, .. } in all.iter().filter(|its| its.stage == Stage::Offered) {
        shown(udom0).store(&offer.manifest.image.to_string(), Some(&offer.id().0))?;
    }
    if style.json {
        let object = |Standing { offer, stage }: &Standing| json!({ "name": offer.manifest.image, "id": offer.id(), "stage": stage, "manifest": offer.manifest });
        return output::json(&all.iter().map(object).collect::<Vec<_>>());
    } else if all.is_empty() {
        return say("The operator has offered you no MTSD.");
    }
    all.iter().try_for_each(|standing| describe(standing).and_then(|()| say(" ")))
}

fn database(udom0: &Udom0, image: Image, file: &Path) -> Result<()> {
    ensure!(!file.exists(), "{} already exists: name another file", file.display());
    let (draft, offer) = (Draft::new(file, false)?, current(udom0, image)?.offer);
    let ((), mut stream) = udom0.open(request(Op::Database { offer: offer.id() }))?;
    let bytes = wire::read_frame(&mut stream, MAX_DATABASE).map_err(|_| {
        let text =
            "the database did not come whole: the host's copy is missing or is not the offer's";
        Failure::new(Cause::Mtsd, text)
    })?;
    draft.commit_as(&bytes)?;
    say(format_args!("Wrote {}, whose SHA-256 is {}.", file.display(), Digest::of(&bytes)))
}

fn consent(udom0: &Udom0, offer: &Offer, act: Act) -> Result<Stage, Failure> {
    let consent = Consent { domb: udom0.session.notary(), offer: offer.id(), act };
    let (signer, consent) = (udom0.key.public(), Signed::new(&consent, &udom0.key));
    udom0.call(request(Op::Consent { signer, consent }))
}

fn accept(udom0: &Udom0, image: Image) -> Result<()> {
    let standing = current(udom0, image)?;
    let (name, id) = (image.to_string(), standing.offer.id());
    if standing.stage == Stage::Offered
        && shown(udom0).read(&name)?.is_some_and(|seen| seen != id.0)
    {
        let text = format!(
            "the offer of mtsd:{image} has changed since you read it: run `ssc mtsd offers`"
        );
        bail!(Failure::new(Cause::Mtsd, text));
    }
    describe(&standing)?;
    consent(udom0, &standing.offer, Act::Accept)
        .with_context(|| format!("cannot start mtsd:{image}"))?;
    shown(udom0).store(&name, None)?;
    let state =
        if udom0.session.dashboard.is_some() { "runs wherever your VMs do" } else { "is running" };
    say(format_args!("mtsd:{image} {state}. Only you and the operator together can release it."))
}

fn release(udom0: &Udom0, image: Image) -> Result<()> {
    match consent(udom0, &current(udom0, image)?.offer, Act::Release)? {
        Stage::Released => say(format_args!("mtsd:{image} is released.")),
        _ => say("Signed. It stays in force until the operator runs `sscadm mtsd release` too."),
    }
}

fn authenticate(home: &Home, certified: &Certified) -> Result<Verified> {
    Ok(home.update(|trust: &mut Trust| certified.verify(trust, SystemTime::now()))??)
}

fn report(udom0: &Udom0, image: Image, file: Option<&Path>, style: Style) -> Result<()> {
    let is_cloud = udom0.session.dashboard.is_some();
    ensure!(
        !(is_cloud && file.is_some()),
        "a report that others can verify names its host, so a cloud gives none: leave out --output"
    );
    let (draft, nonce) = (file.map(|file| Draft::new(file, true)).transpose()?, Nonce::fresh());
    let (report, details): (Signed<Report>, Details) =
        udom0.call(request(Op::Report { image, nonce }))?;
    let evidence = host::ask(&udom0.address, &front::Request::Quote { nonce })?;
    let certified = Certified { version: Version, report, evidence };
    let verified = match is_cloud {
        true => Verified {
            host: attest::same_host(&udom0.home, udom0)?,
            report: certified.report.verify(&udom0.session.notary())?,
        },
        false => authenticate(&udom0.home, &certified)?,
    };
    let Offer { tenant, manifest, .. } = &verified.report.offer;
    if (verified.report.nonce, *tenant, manifest.image) != (nonce, udom0.tenant(), image) {
        bail!(Failure::distrust(
            "the report is replayed\nDo not use this host; tell the provider."
        ));
    }
    if let Some(draft) = draft {
        draft.commit_as(&serde_json::to_vec_pretty(&certified)?)?;
    }
    present(&verified, Some(details), style)
}

fn verify(home: &Home, file: &[u8], again: bool) -> Result<Verified> {
    let verified = authenticate(home, &Certified::from_file(file)?)?;
    if !again {
        home.update(|seen: &mut Seen| seen.take(&verified))??;
    }
    Ok(verified)
}

fn present(verified: &Verified, details: Option<Details>, style: Style) -> Result<()> {
    let Details { names, violations } = details.unwrap_or_default();
    if style.json {
        let mut object = verified.json();
        (object["names"], object["violations"]) = (json!(names), json!(violations));
        return output::json(&object);
    }
    say(verified.text(&names))?;
    violations.iter().try_for_each(|text| field("", ssc_proto::printable(text)))
}
