//! A program together with every file that it names, all checked.

mod chains;
mod members;

use std::collections::BTreeMap;
use std::path::Path;

use ssc_language::{Errors, Location, Program, Span};
use ssc_proto::domb::Role;
use ssc_proto::tenant::Delegation;
use ssc_proto::{Name, Right};

use super::plan::{Backing, Plan};
use super::routes;

pub struct Deployment {
    /// Service domains first, each after those that it depends on.
    pub plans: Vec<Plan>,
    pub grants: Vec<Delegation>,
    /// The pairs that `MUST_COLOCATE` joins.
    pub must: Vec<[Name; 2]>,
}

/// The errors that only the files can show.
struct Findings<'p> {
    program: &'p Program,
    errors: Errors,
}

impl Findings<'_> {
    fn add(&mut self, span: Span, text: impl Into<String>, help: impl Into<String>) {
        self.errors.0.push(self.program.source.error(span, text, help));
    }
}

impl Deployment {
    pub fn load(file: &Path) -> Result<Self, Errors> {
        let program = ssc_language::load(file)?;
        let mut findings = Findings { program: &program, errors: Errors(Vec::new()) };
        let mut plans = members::read(file, &mut findings);
        check_roles(&plans, &mut findings);
        chains::wire(&mut plans, &mut findings);
        check_sharing(&plans, &mut findings);
        if !findings.errors.0.is_empty() {
            return Err(findings.errors);
        }
        let name = |index: usize| program.vms[index].name.clone();
        let grants = program.grants.iter();
        let grants = grants.map(|rule| Delegation {
            sd: name(rule.sd),
            vm: name(rule.vm),
            rights: rule.rights,
        });
        let mut plans: Vec<_> = plans.into_iter().flatten().collect();
        plans.sort_by_key(|plan| plan.config.role != Role::Sd);
        let must = program.backends.iter().filter(|rule| rule.location == Location::Must);
        let must = must.map(|rule| [rule.sd, rule.vm].map(name)).collect();
        Ok(Self { plans, grants: grants.collect(), must })
    }

    pub fn has(&self, name: &Name) -> bool {
        self.plans.iter().any(|plan| plan.config.name == *name)
    }

    /// Whether a private network ends in the default switch, which the program does not declare.
    pub fn lacks_switch(&self) -> bool {
        let (switch, mut vifs) =
            (routes::default_switch(), self.plans.iter().flat_map(|plan| &plan.config.vifs));
        vifs.any(|vif| vif.network.is_some() && vif.through.last() == Some(&switch))
            && !self.has(&switch)
    }
}

fn check_roles(plans: &[Option<Plan>], findings: &mut Findings) {
    let program = findings.program;
    let is =
        |index: usize, role| plans[index].as_ref().is_some_and(|plan| plan.config.role == role);
    let providers = program.grants.iter().map(|rule| (rule.sd, rule.span));
    for (sd, span) in providers.chain(program.backends.iter().map(|rule| (rule.sd, rule.span))) {
        if is(sd, Role::UdomU) {
            let help = format!(
                "the SD comes first in a rule; to make this one, add role = \"sd\" to {}",
                program.vms[sd].image.value
            );
            findings.add(
                span,
                format!("{} is not a service domain", program.vms[sd].variable),
                help,
            );
        }
    }
    for rule in &program.grants {
        if is(rule.vm, Role::Sd) {
            let text = format!(
                "{} is a service domain, over which no other has rights",
                program.vms[rule.vm].variable
            );
            findings.add(rule.span, text, "grant them over an ordinary VM");
        }
        let usable = [Right::KernMem, Right::UserMem, Right::Monitor]
            .map(|right| rule.rights.contains(right));
        if rule.rights.contains(Right::Write) && !usable.contains(&true) {
            findings.add(
                rule.span,
                "WRITE does nothing alone",
                "add KERN_MEM, USER_MEM or MONITOR",
            );
        }
    }
}

fn check_sharing(plans: &[Option<Plan>], findings: &mut Findings) {
    let mut users = BTreeMap::new();
    for (plan, vm) in plans.iter().zip(&findings.program.vms) {
        let Some(plan) = plan else { continue };
        for (disk, backing) in plan.config.disks.iter().zip(&plan.backings) {
            let target = match backing {
                Backing::Volume(name) => format!("volume:{name}"),
                Backing::Image(image) => image.path().display().to_string(),
            };
            let (first, writes) =
                *users.entry(target.clone()).or_insert((&vm.variable, disk.writable));
            if *first != vm.variable && (writes || disk.writable) {
                let text = format!("{} has the disk {target}, and so has {first}", vm.variable);
                findings.add(
                    vm.image.span,
                    text,
                    "give each its own, or make it read-only in both",
                );
            }
        }
    }
}
