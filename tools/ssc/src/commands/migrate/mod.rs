//! `migrate`: moves a VM, and all that is connected to it, to another host.
//!
//! ```text
//! plan -> note the move -> start SDs on the target -> copy -> commit -> claim -> tidy the source
//! ```
//!
//! The source's list of VMs always shows whether it has committed. So after any failure, and when the
//! command is run again, [`Move::settle`] can finish the move or undo it.

mod copy;
mod group;
mod handover;
pub mod note;
mod settle;
mod supplies;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use ssc_attest::file::Version;

use super::{login, vm};
use crate::cli::Migrate;
use crate::cloud;
use crate::home::Home;
use crate::host::Udom0;
use crate::output::{notice, say};
use note::{Member, Note};

struct Move {
    source: Udom0,
    target: Udom0,
    note: Note,
}

struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// A second signal ends the program, which is safe too.
    fn catch() -> Result<Self> {
        let flag = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_shutdown(signal, 130, Arc::clone(&flag))?;
            signal_hook::flag::register(signal, Arc::clone(&flag))?;
        }
        Ok(Self(flag))
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.0.load(Ordering::Relaxed), "the move was cancelled");
        Ok(())
    }
}

pub fn migrate(home: &Home, host: Option<&str>, asked: &Migrate) -> Result<()> {
    let from = home.address(host)?.context("not logged in: run `ssc login ADDRESS`")?;
    if home.session(host)?.is_some_and(|session| session.dashboard.is_some()) {
        return cloud::migrate(&Udom0::resume_unless_revoked(home, host)?, asked);
    }
    let to = asked.address.as_deref().context("name the other host: `ssc migrate VM ADDRESS`")?;
    let _turn = note::folder(home, &from).folder("turn").lock()?;
    if let Some(note) = Note::load(home, &from)? {
        notice(format_args!("settling the earlier move to {}", note.target));
        if settle::earlier(home, note, asked.force)? {
            return Ok(());
        }
    } else {
        ensure!(
            !asked.force,
            "--force settles a move whose host has died, and there is none to settle"
        );
    }

    let source = Udom0::resume_unless_revoked(home, host)?;
    let name = vm::resolve(&source, asked.target.vm.clone())?;
    let address = source.home.address(Some(to))?.unwrap_or_default();
    let target = login::enter(&source.home, &address, source.session.tenant)
        .with_context(|| format!("cannot move {name} to {address}"))?;
    if target.session.host.domb_key == source.session.host.domb_key {
        bail!("{name} is on {} already", target.session.host.host);
    }
    let group =
        group::find(&source, &target, &name).with_context(|| format!("cannot move {name}"))?;
    let [vms, sds] = [&group.vms, &group.sds].map(|all| all.iter().map(Member::of).collect());
    let session = source.session.clone();
    let note = Note { version: Version, source: from, session, target: address, vms, sds };
    let interrupt = Interrupt::catch()?;
    note.store(home)?;

    let mut moving = Move { source, target, note };
    let copied = (moving.start_sds(&group, &interrupt))
        .and_then(|()| moving.copy(&group, asked, &interrupt));
    let error = match copied
        .and_then(|tokens| moving.claim(&group.vms, tokens.into_iter().map(Some).collect()))
    {
        Ok(()) => return moving.conclude(),
        Err(error) => error,
    };
    notice(format_args!("{error:#}"));
    match moving.settle(false)? {
        true => Ok(()),
        false => Err(error.context(format!(
            "{name} was not moved, and stays on {}",
            moving.source.session.host.host
        ))),
    }
}

impl Move {
    fn announce(&self) -> Result<()> {
        let names: Vec<_> =
            self.note.vms.iter().chain(&self.note.sds).map(|member| member.name.as_str()).collect();
        say(format_args!(
            "Moved {} to {}, where commands now go.",
            names.join(", "),
            self.target.session.host.host
        ))
    }
}
