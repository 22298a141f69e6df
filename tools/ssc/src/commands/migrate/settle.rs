//! Ends a move with the group on one host.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use ssc_crypto::Signed;
use ssc_proto::migrate::{Op, Verdict};
use ssc_proto::tenant::{Death, Request, State, Vm, VmOp};
use ssc_proto::{Name, spec};

use super::Move;
use super::note::{Member, Note};
use crate::commands::{login, vtpm};
use crate::home::{Home, Logins};
use crate::host::Udom0;
use crate::output::{say, warning};
use crate::{encrypted, furnish};

/// Longer than the source's domB waits for a commit.
const TO_DECIDE: Duration = Duration::from_secs(300);

type Token = Option<Signed<Verdict>>;

fn is_in(member: &Member, vms: &[Vm], states: &[State]) -> bool {
    member.find(vms).is_some_and(|vm| states.contains(&vm.state))
}

fn is_alive(member: &Member, vms: &[Vm]) -> bool {
    member.find(vms).is_some_and(|vm| vm.state != State::Dead)
}

fn token(member: &Member, here: &[Vm]) -> Token {
    match member.find(here)?.death.clone()? {
        Death::Migrated(token) => Some(token),
        _ => None,
    }
}

/// Its Udom0 may have been ended.
fn list(udom0: &mut Udom0) -> Result<Vec<Vm>> {
    udom0.vms().or_else(|_| {
        *udom0 = login::renew(udom0)?;
        Ok(udom0.vms()?)
    })
}

/// The source's list, once it is past doubt: a VM that is suspended may yet be committed.
fn await_decision(source: &mut Udom0, note: &Note) -> Result<Vec<Vm>> {
    let started = Instant::now();
    while started.elapsed() < TO_DECIDE {
        let here = list(source)?;
        if !note.vms.iter().any(|vm| is_in(vm, &here, &[State::Saving, State::Stopping])) {
            return Ok(here);
        }
        thread::sleep(Duration::from_millis(500));
    }
    bail!("a VM is still suspended")
}

/// A group is committed whole, so one VM that lives on shows that none was.
fn has_stayed(note: &Note, here: &[Vm]) -> bool {
    note.vms.iter().any(|vm| is_alive(vm, here))
        && note.vms.iter().all(|vm| token(vm, here).is_none())
}

fn destroy(udom0: &Udom0, member: &Member, vms: &[Vm]) -> Result<()> {
    let Some(Vm { name, .. }) = member.find(vms) else { return Ok(()) };
    match udom0.call::<()>(Request::Vm(VmOp::Destroy { name: name.clone() })) {
        Err(error) if is_alive(member, &udom0.vms()?) => {
            Err(error).context(format!("cannot destroy {name}"))
        }
        _ => furnish::forget_configuration(udom0, name),
    }
}

/// Returns whether the group has moved.
pub fn earlier(home: &Home, note: Note, force: bool) -> Result<bool> {
    let (address, session) = (note.source.clone(), note.session.clone());
    let mut source = Udom0 { home: home.clone(), address, session, key: home.key()? };
    match login::enter(home, &note.target, source.session.tenant) {
        Ok(target) => Move { source, target, note }.settle(force),
        Err(error)
            if force
                || await_decision(&mut source, &note)
                    .is_ok_and(|here| has_stayed(&note, &here)) =>
        {
            warning(format_args!("{} may keep what was started there: {error:#}", note.target));
            note.remove(home).map(|()| false)
        }
        Err(error) => Err(error.context(
            "the other host may have the only copy: try again, or give that up by --force",
        )),
    }
}

impl Move {
    /// Returns whether the group has moved.
    pub(super) fn settle(&mut self, force: bool) -> Result<bool> {
        let (answer, there) =
            (await_decision(&mut self.source, &self.note), list(&mut self.target));
        let (note, here) = (&self.note, answer.as_deref().unwrap_or_default());
        let again = format!("Run `ssc migrate {} {}` again", note.vms[0].name, note.target);
        let there = match there {
            Ok(there) => there,
            Err(_) if has_stayed(note, here) => return Ok(false),
            Err(error) => {
                return Err(
                    error.context(format!("the other host may have the only copy. {again}"))
                );
            }
        };
        if has_stayed(note, here)
            || (answer.is_ok()
                && note.vms.iter().all(|vm| vm.find(&there).is_none() && token(vm, here).is_none()))
        {
            note.vms
                .iter()
                .chain(&note.sds)
                .try_for_each(|member| destroy(&self.target, member, &there))?;
            return note.remove(&self.source.home).map(|()| false);
        }
        let (mut vms, mut tokens) = (Vec::new(), Vec::new());
        for member in note
            .vms
            .iter()
            .filter(|vm| is_in(vm, &there, &[State::Arriving]) && !is_alive(vm, here))
        {
            vms.extend(member.find(&there).cloned());
            tokens.push(token(member, here));
        }
        if !force && (tokens.contains(&None) || answer.is_err()) {
            let why = answer.map_or_else(
                |error| format!("does not answer: {error:#}"),
                |_| "has lost the VMs".into(),
            );
            bail!(
                "the source has given no token, and {why}\n{again} once it answers. If it has died, add --force, which runs any whole copy."
            );
        }
        self.claim(&vms, tokens).with_context(|| format!("{again}, once this is mended"))?;
        self.conclude().map(|()| true)
    }

    /// The source has let go of the volumes, so its vaults' states are their last.
    pub(super) fn claim(&self, vms: &[Vm], tokens: Vec<Token>) -> Result<()> {
        say("-> resume")?;
        let vaults = match encrypted::record(&self.source) {
            Err(_) if tokens.iter().all(Option::is_none) => 1,
            recorded => recorded?,
        };
        self.unlock(vms.iter().flat_map(|vm| &vm.disks).filter(|_| vaults > 0))?;
        thread::scope(|scope| {
            let claims: Vec<_> = vms
                .iter()
                .zip(tokens)
                .map(|(vm, token)| scope.spawn(|| self.claim_one(vm, token)))
                .collect();
            claims
                .into_iter()
                .try_for_each(|claim| claim.join().map_err(|_| anyhow!("a claim broke down"))?)
        })
    }

    fn claim_one(&self, vm: &Vm, token: Token) -> Result<()> {
        let (name, target) = (&vm.name, &self.target);
        let claim = || {
            Ok(target
                .call::<()>(Request::Vm(VmOp::Migrate(Op::Claim { name: name.clone(), token })))?)
        };
        if !vm.vtpm {
            return claim();
        }
        let volume = vtpm::volume_of(target, name);
        if target.volumes()?.iter().any(|there| there.name == volume) {
            self.share_key(&volume)?;
        }
        vtpm::with_stub(target, name, &target.live_vms()?, claim)
    }

    /// Leaves nothing of the group on the source.
    pub(super) fn conclude(&mut self) -> Result<()> {
        let (there, host) = (list(&mut self.target)?, self.target.session.host.host.clone());
        if let Some(late) =
            self.note.vms.iter().find(|vm| is_in(vm, &there, &[State::Arriving, State::Building]))
        {
            bail!("{} does not run on {host} yet: run `ssc migrate` again", late.name);
        }
        for vm in self.note.vms.iter().filter_map(|vm| vm.find(&there)) {
            if spec::routes(&vm.disks, &vm.vifs).any(|(_, through)| !through.is_empty()) {
                self.target
                    .call::<()>(Request::Connected { name: vm.name.clone() })
                    .unwrap_or_else(warning);
            }
        }
        self.tidy_source()
            .unwrap_or_else(|error| warning(format_args!("the source was not tidied: {error:#}")));
        self.note.remove(&self.source.home)?;
        self.source
            .home
            .update(|logins: &mut Logins| logins.latest = Some(self.target.address.clone()))?;
        let lost: Vec<&Name> = self
            .note
            .vms
            .iter()
            .filter(|vm| vm.find(&there).is_none())
            .map(|vm| &vm.name)
            .collect();
        match lost.first() {
            Some(name) => bail!(
                "{name} is not on {host}, where commands now go: see `ssc list --all` on each host"
            ),
            None => self.announce(),
        }
    }

    /// An SD stays if another VM has come to use it meanwhile.
    fn tidy_source(&mut self) -> Result<()> {
        let (here, grants) = (
            await_decision(&mut self.source, &self.note)?,
            crate::commands::rights::fetch(&self.source)?,
        );
        let is_used = |sd: &Member| {
            let live = here.iter().filter(|vm| vm.state != State::Dead);
            grants.iter().any(|held| held.sd == sd.name)
                || live
                    .flat_map(|vm| spec::routes(&vm.disks, &vm.vifs))
                    .any(|(_, through)| through.contains(&sd.name))
        };
        let records = self.note.vms.iter().filter(|vm| !is_alive(vm, &here));
        for member in records.chain(self.note.sds.iter().filter(|sd| !is_used(sd))) {
            destroy(&self.source, member, &here)?;
        }
        if self.source.live_vms()?.is_empty() {
            self.source.call::<bool>(Request::Vm(VmOp::Logout))?;
            self.source.home.forget_session(&self.source.address)?;
        }
        Ok(())
    }
}
