//! What lies between a host's present state and a program. Finding it changes nothing.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use anyhow::{Result, bail};
use ssc_crypto::Nonce;
use ssc_proto::bundle::Bundle;
use ssc_proto::domb::Role;
use ssc_proto::tenant::{Delegation, Request, State, Vm, VmOp};
use ssc_proto::{Name, Rights};

use crate::commands::{attest, create, disks, rights};
use crate::furnish;
use crate::host::Udom0;
use crate::local::deployment::Deployment;
use crate::local::plan::Plan;
use crate::local::routes::SWITCH;

pub enum Step {
    /// It stays paused.
    Create(Plan),
    Start(Plan),
    Configure {
        sd: Vm,
        new: Rc<Bundle>,
        old: Option<Bundle>,
    },
    Grant(Delegation),
    Revoke(Delegation),
}

/// An ordinary VM starts last, so that no instruction of it goes unwatched.
pub fn plan(udom0: &Udom0, deployment: &Deployment) -> Result<Vec<Step>> {
    let vms = udom0.live_vms()?;
    let (mut steps, mut starts) = (Vec::new(), Vec::new());
    let lacks_switch = deployment.lacks_switch() && vms.iter().all(|vm| vm.name.as_str() != SWITCH);
    for plan in lacks_switch.then(create::switch).transpose()?.iter().chain(&deployment.plans) {
        let live = vms.iter().find(|vm| vm.name == plan.config.name);
        match live {
            Some(vm) => require_unchanged(udom0, plan, vm, &vms)?,
            None => steps.push(Step::Create(plan.clone())),
        }
        match (live.filter(|vm| vm.state != State::Paused), &plan.bundle) {
            (None, _) if plan.config.role == Role::Sd => steps.push(Step::Start(plan.clone())),
            (None, _) => starts.push(Step::Start(plan.clone())),
            (Some(sd), Some(new)) => {
                let old = furnish::configuration(udom0, sd)?;
                if old.as_ref() != Some(new) {
                    steps.push(Step::Configure { sd: sd.clone(), new: Rc::clone(new), old });
                }
            }
            (Some(_), None) => {}
        }
    }
    steps.extend(delegations(deployment, rights::fetch(udom0)?));
    steps.extend(starts);
    Ok(steps)
}

/// By domB's signed word. A running VM is never restarted unasked.
fn require_unchanged(udom0: &Udom0, plan: &Plan, vm: &Vm, vms: &[Vm]) -> Result<()> {
    let (name, nonce, mut spec) = (&vm.name, Nonce::fresh(), create::request(udom0, plan, vms));
    if !spec.disks.is_empty() {
        disks::name_volumes(udom0, plan, &mut spec, &udom0.volumes()?)?;
    }
    let signed = udom0.call(Request::Vm(VmOp::Attest { name: name.clone(), nonce }))?;
    match &attest::authentic(udom0, &signed, name, nonce)?.differences(&spec)[..] {
        [] => Ok(()),
        fields => bail!(
            "{name} is running, and differs from the program in: {}\nNothing was changed. Run `ssc \
             shutdown -w {name}`, and apply again.",
            fields.join(", ")
        ),
    }
}

/// Rights that involve a VM outside the program are left alone.
fn delegations(deployment: &Deployment, held: Vec<Delegation>) -> Vec<Step> {
    let mut pairs = BTreeMap::<(Name, Name), (Rights, Rights)>::new();
    for held in held.into_iter().filter(|held| deployment.has(&held.sd) && deployment.has(&held.vm))
    {
        pairs.entry((held.sd, held.vm)).or_default().0 = held.rights;
    }
    for wanted in &deployment.grants {
        pairs.entry((wanted.sd.clone(), wanted.vm.clone())).or_default().1 = wanted.rights;
    }
    let changes = |((sd, vm), (held, wanted)): ((Name, Name), (Rights, Rights))| {
        let some = |rights: Rights| {
            (!rights.is_empty()).then(|| Delegation { sd: sd.clone(), vm: vm.clone(), rights })
        };
        [some(held.without(wanted)).map(Step::Revoke), some(wanted.without(held)).map(Step::Grant)]
    };
    pairs.into_iter().flat_map(changes).flatten().collect()
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(plan) => {
                let config = &plan.config;
                write!(f, "create {}", config.name)?;
                plan.stock().iter().try_for_each(|stock| write!(f, " from sd:{}", stock.name))?;
                let disks = config.disks.iter().map(|disk| (disk.vdev.to_string(), &disk.through));
                let vifs = config
                    .vifs
                    .iter()
                    .zip(0..)
                    .map(|(vif, index)| (format!("vif{index}"), &vif.through));
                let mut served = disks.chain(vifs).filter(|(_, through)| !through.is_empty());
                served.try_for_each(|(device, through)| {
                    write!(f, ", {device}{}", attest::way(through))
                })
            }
            Self::Start(plan) => write!(f, "start {}", plan.config.name),
            Self::Configure { sd, .. } => write!(f, "configure {}", sd.name),
            Self::Grant(Delegation { sd, vm, rights }) => {
                write!(f, "grant {sd} {rights} over {vm}")
            }
            Self::Revoke(Delegation { sd, vm, rights }) => {
                write!(f, "revoke {sd}'s {rights} over {vm}")
            }
        }
    }
}
