//! `apply`: make the host run what a program says, and take back all of it on failure.

mod steps;
mod watch;

use std::fs::File;

use anyhow::{Context, Result};
use ssc_proto::bundle::Bundle;
use ssc_proto::dashboard::Wish;
use ssc_proto::tenant::{Delegation, Request, Vm, VmOp};
use ssc_proto::{Name, Rights};

use super::{create, volume};
use crate::host::Udom0;
use crate::local::deployment::Deployment;
use crate::output::{notice, say, warning};
use crate::{cloud, encrypted, furnish};
use steps::Step;
pub use watch::watch;

enum Undo<'s> {
    Destroy(&'s Name),
    /// Only while no guest has written to it.
    DeleteVolume {
        volume: Name,
        vm: &'s Name,
    },
    Configure(&'s Vm, &'s Bundle),
    Grant(&'s Delegation),
    Revoke(&'s Delegation),
}

/// For `apply` and `delete`, as two at once would each undo the other's work.
pub fn await_turn(udom0: &Udom0) -> Result<File> {
    udom0.folder().folder("locks/.apply").lock()
}

pub fn apply(udom0: &Udom0, deployment: &Deployment, dry_run: bool) -> Result<()> {
    let _turn = await_turn(udom0)?;
    let steps = steps::plan(udom0, deployment)?;
    let _places =
        if dry_run { None } else { cloud::reserve(udom0, || wish(udom0, deployment, &steps))? };
    if steps.is_empty() {
        return encrypted::record(udom0).and(say("Nothing to do: all is as the program says."));
    } else if dry_run {
        return steps.iter().try_for_each(|step| say(format_args!("Would {step}")));
    }
    let mut done = Vec::new();
    for step in &steps {
        say(format_args!("-> {step}"))?;
        if let Err(error) = take(udom0, step, &mut done) {
            let failures = done.into_iter().rev().filter_map(|undo| revert(udom0, undo).err());
            let left = failures.inspect(|error| warning(format_args!("{error:#}"))).count();
            notice(if left == 0 {
                "all that was done has been undone"
            } else {
                "not all could be undone: see `ssc list`"
            });
            return Err(error);
        }
    }
    say("Applied.")
}

fn wish(udom0: &Udom0, deployment: &Deployment, steps: &[Step]) -> Wish {
    let switch = steps.iter().filter_map(|step| match step {
        Step::Create(plan) if !deployment.has(&plan.config.name) => Some(plan),
        _ => None,
    });
    let plans = deployment.plans.iter().chain(switch);
    let specs: Vec<_> = plans.map(|plan| plan.spec(&udom0.key)).collect();
    Wish { must: Some(deployment.must.clone()), ..Wish::of(&specs, &deployment.grants) }
}

fn take<'s>(udom0: &Udom0, step: &'s Step, done: &mut Vec<Undo<'s>>) -> Result<()> {
    match step {
        Step::Create(plan) => {
            let (vm, mut uploaded) = (&plan.config.name, Vec::new());
            let built = create::prepare(udom0, plan, &mut uploaded);
            done.extend(uploaded.into_iter().map(|volume| Undo::DeleteVolume { volume, vm }));
            done.push(built.map(|_| Undo::Destroy(vm))?);
        }
        Step::Start(plan) => {
            let name = &plan.config.name;
            done.retain(|undo| !matches!(undo, Undo::DeleteVolume { vm, .. } if *vm == name));
            udom0.call::<()>(Request::Unpause { name: name.clone() })?;
            create::equip(udom0, plan)?;
        }
        Step::Configure { sd, new, old } => {
            furnish::configure(udom0, sd, new)?;
            done.extend(old.as_ref().map(|old| Undo::Configure(sd, old)));
        }
        Step::Grant(rights) => {
            done.push(delegate(udom0, Request::Grant, rights).map(|()| Undo::Revoke(rights))?)
        }
        Step::Revoke(rights) => {
            done.push(delegate(udom0, Request::Revoke, rights).map(|()| Undo::Grant(rights))?)
        }
    }
    Ok(())
}

fn delegate(udom0: &Udom0, request: fn(Delegation) -> Request, rights: &Delegation) -> Result<()> {
    let held = udom0.call::<Rights>(request(rights.clone()));
    held.map(drop)
        .with_context(|| format!("cannot change {}'s rights over {}", rights.sd, rights.vm))
}

fn revert(udom0: &Udom0, undo: Undo) -> Result<()> {
    match undo {
        Undo::Destroy(name) => {
            let destroyed = udom0.call::<()>(Request::Vm(VmOp::Destroy { name: name.clone() }));
            destroyed.with_context(|| format!("cannot destroy {name}"))?;
            furnish::forget_configuration(udom0, name)
        }
        Undo::DeleteVolume { volume, .. } => volume::delete(udom0, &volume),
        Undo::Configure(sd, old) => furnish::configure(udom0, sd, old),
        Undo::Grant(rights) => delegate(udom0, Request::Grant, rights),
        Undo::Revoke(rights) => delegate(udom0, Request::Revoke, rights),
    }
}
