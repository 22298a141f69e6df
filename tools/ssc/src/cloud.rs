//! What `ssc` does differently when its login is to a dashboard.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use ssc_attest::Trust;
use ssc_attest::file::Version;
use ssc_crypto::{Digest, Signed, SymmetricKey};
use ssc_proto::dashboard::{Manner, Op, Unlock, Wish};
use ssc_proto::front::Mandate;
use ssc_proto::tenant::Request;
use ssc_proto::wire;

use crate::cli::Migrate;
use crate::commands::vm;
use crate::encrypted;
use crate::failure::Failure;
use crate::home::{Home, Logins, Stored};
use crate::host::{Stream, Udom0};
use crate::output::{say, warning};

/// The latest serials that this machine has seen or signed.
#[derive(Default, Serialize, Deserialize)]
pub struct Marks {
    version: Version,
    books: u64,
    mandate: u64,
}

impl Stored for Marks {
    const FILE: &str = "dashboard.json";
    const REMEDY: &str = "ssc login ADDRESS";
}

/// By the address, since the operator chooses which host answers there.
fn folder(udom0: &Udom0) -> Home {
    let address = Digest::of(udom0.address.as_bytes());
    udom0.home.folder(&format!("clouds/{:.16}/{address:.16}", udom0.tenant()))
}

/// A plain host in a dashboard's place would show no VMs, and so invite second copies.
pub fn check_never_was(udom0: &Udom0, accept_rollback: bool) -> Result<()> {
    ensure!(
        accept_rollback || folder(udom0).load::<Marks>()?.books == 0,
        "your dashboard was at this address, and now a single host answers there\nIf the cloud is \
         gone for good, add --accept-rollback."
    );
    folder(udom0).store(Marks::FILE, None)
}

fn digest(trust: &Trust) -> Result<Digest> {
    Ok(Digest::of(&serde_json::to_vec(trust)?))
}

/// Gives an attested dashboard the key of its books, the tenant's trust, and a mandate to act for
/// the tenant. An administrator has none of these to give.
pub fn unlock(udom0: &mut Udom0, accept_rollback: bool) -> Result<()> {
    if udom0.session.tenant.is_some() {
        return record(udom0);
    }
    let (now, trust) = (SystemTime::UNIX_EPOCH.elapsed()?.as_secs(), udom0.home.load::<Trust>()?);
    // By the clock, so that the tenant's machines agree on which mandate is the latest.
    let (serial, books) = folder(udom0).update(|marks: &mut Marks| {
        marks.mandate = now.max(marks.mandate + 1);
        (marks.mandate, if accept_rollback { 0 } else { marks.books })
    })?;
    let unlock = Unlock {
        key: SymmetricKey(udom0.key.derive("dashboard", &[])),
        mandate: Signed::new(&Mandate { dashboard: udom0.session.tls_key, serial }, &udom0.key),
        trust: serde_json::to_value(&trust)?,
        now,
        serial: books,
    };
    let books: u64 = udom0.call(Request::Cloud(Op::Unlock(Box::new(unlock))))?;
    udom0.session.dashboard = Some(digest(&trust)?);
    folder(udom0).update(|marks: &mut Marks| marks.books = books)
}

/// A dashboard must hear of a revocation before it is asked for anything more.
pub fn refresh(mut udom0: Udom0) -> Result<Udom0> {
    if let Some(given) = udom0.session.dashboard.filter(|_| udom0.session.tenant.is_none()) {
        if given != digest(&udom0.home.load()?)? {
            unlock(&mut udom0, false)?;
            udom0.home.update(|logins: &mut Logins| {
                logins.sessions.insert(udom0.address.clone(), udom0.session.clone());
            })?;
        }
    }
    Ok(udom0)
}

fn mark(udom0: &Udom0, serial: u64) -> Result<()> {
    folder(udom0).update(|marks: &mut Marks| marks.books = marks.books.max(serial))
}

/// Notes how far a dashboard's books have got, so that no older ones can pass for them.
pub fn record(udom0: &Udom0) -> Result<()> {
    match udom0.session.dashboard {
        Some(_) => mark(udom0, udom0.call(Request::Cloud(Op::Serial))?),
        None => Ok(()),
    }
}

/// The dashboard keeps places for VMs for as long as this lasts.
pub struct Places<'u>(&'u Udom0, Stream);

/// A single host has nothing to choose.
pub fn reserve(udom0: &Udom0, wish: impl FnOnce() -> Wish) -> Result<Option<Places>> {
    if udom0.session.dashboard.is_none() {
        return Ok(None);
    }
    let ((), stream) =
        udom0.open(Request::Cloud(Op::Reserve(wish()))).context("nothing was started")?;
    Ok(Some(Places(udom0, stream)))
}

impl Drop for Places<'_> {
    fn drop(&mut self) {
        let Self(udom0, stream) = self;
        if let Ok(Ok(serial)) = wire::send(stream, &()).map(|()| wire::outcome(stream)) {
            mark(udom0, serial).unwrap_or_else(warning);
        }
    }
}

/// The dashboard does it all. Hanging up cancels a move that is not yet committed.
pub fn migrate(udom0: &Udom0, asked: &Migrate) -> Result<()> {
    ensure!(asked.address.is_none(), "the cloud chooses the host: leave the address out");
    let name = vm::resolve(udom0, asked.target.vm.clone())?;
    let (max_pause_ms, without_state) = (asked.max_pause.as_millis() as u64, asked.without_state);
    let manner = Manner { max_pause_ms, without_state, force: asked.force };
    let follow = || {
        let (mut step, mut stream): (Option<String>, _) =
            udom0.open(Request::Cloud(Op::Migrate { name: name.clone(), manner }))?;
        while let Some(begun) = step {
            say(format_args!("-> {begun}"))?;
            step = wire::outcome(&mut stream).map_err(Failure::from)?;
        }
        anyhow::Ok(())
    };
    follow().with_context(|| format!("cannot move {name}"))?;
    encrypted::record(udom0)?;
    record(udom0)?;
    say(format_args!("Moved {name}, with all that must share its host."))
}
