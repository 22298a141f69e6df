//! `grant`, `revoke` and `grants`.

use anyhow::{Result, bail};
use ssc_proto::tenant::{Delegation, Request};
use ssc_proto::{Cause, Right, Rights};

use super::vm::resolve;
use crate::cli::{Pair, Style};
use crate::failure::Failure;
use crate::host::Udom0;
use crate::output;

pub fn grant(udom0: &Udom0, pair: Pair, words: &[Rights]) -> Result<()> {
    let asked = delegation(udom0, pair, union(words))?;
    let held: Rights = udom0.call(Request::Grant(asked.clone()))?;
    report(&asked, held, union(&[held, asked.rights]) == held)
}

pub fn revoke(udom0: &Udom0, pair: Pair, words: &[Rights]) -> Result<()> {
    let asked = delegation(udom0, pair, if words.is_empty() { Rights::ALL } else { union(words) })?;
    let revoke =
        |rights| udom0.call::<Rights>(Request::Revoke(Delegation { rights, ..asked.clone() }));
    // A host of the first release does not know this one.
    let mut held = revoke(asked.rights.without(vec![Right::Checkpoint].into()))?;
    if held.contains(Right::Checkpoint) && asked.rights.contains(Right::Checkpoint) {
        held = revoke(asked.rights)?;
    }
    report(&asked, held, held.bits() & asked.rights.bits() == 0)?;
    if asked.rights.contains(Right::UserMem) && held.contains(Right::KernMem) {
        output::notice("KERN_MEM still reaches all user memory");
    }
    Ok(())
}

fn union(all: &[Rights]) -> Rights {
    Rights::from_bits(all.iter().fold(0, |bits, rights| bits | rights.bits()))
}

fn delegation(udom0: &Udom0, Pair { sd, vm }: Pair, rights: Rights) -> Result<Delegation> {
    Ok(Delegation { sd: resolve(udom0, sd)?, vm: resolve(udom0, vm)?, rights })
}

fn report(Delegation { sd, vm, .. }: &Delegation, held: Rights, as_asked: bool) -> Result<()> {
    let rights = if held.is_empty() { "no rights".into() } else { held.to_string() };
    let state = format!("{sd} holds {rights} over {vm}");
    if !as_asked {
        let text = format!("{state}, which is not as asked\nCheck `ssc grants`, and try again.");
        bail!(Failure::new(Cause::Internal, text));
    }
    output::say(format_args!("{state}."))?;
    let usable = [Right::KernMem, Right::UserMem, Right::Monitor].map(|right| held.contains(right));
    if held.contains(Right::Write) && !usable.contains(&true) {
        output::notice("WRITE does nothing without KERN_MEM, USER_MEM or MONITOR");
    }
    Ok(())
}

pub fn fetch(udom0: &Udom0) -> Result<Vec<Delegation>> {
    let mut grants: Vec<Delegation> = udom0.call(Request::Grants)?;
    grants.sort_by(|a, b| (&a.sd, &a.vm).cmp(&(&b.sd, &b.vm)));
    Ok(grants)
}

pub fn list(udom0: &Udom0, style: Style) -> Result<()> {
    let grants = fetch(udom0)?;
    if style.json {
        return output::json(&grants);
    }
    let row = |Delegation { sd, vm, rights }| [sd.to_string(), vm.to_string(), rights.to_string()];
    output::table(["SD", "VM", "Rights"], grants.into_iter().map(row))
}
