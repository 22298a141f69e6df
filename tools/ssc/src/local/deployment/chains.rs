//! From `SET_BACKEND` rules to each device's chain of SDs.
//!
//! A rule for one device overrides that for its VM. A rule for an SD holds for all that passes
//! through the SD, which is how chains form.

use std::collections::{HashMap, HashSet};

use ssc_language::{Backend, Device, Kind};
use ssc_proto::Name;
use ssc_proto::domb::Role;
use ssc_proto::spec::MAX_CHAIN;
use ssc_xlcfg::{Serves, Stock};

use super::Findings;
use crate::local::plan::Plan;
use crate::local::routes::{self, SWITCH};

type Target = (usize, Kind, Option<Device>);

struct Rules<'p> {
    by_target: HashMap<Target, &'p Backend>,
    used: HashSet<Target>,
    /// Each VM's index, and its stock image.
    members: HashMap<&'p Name, (usize, Option<&'static Stock>)>,
}

pub fn wire(plans: &mut [Option<Plan>], findings: &mut Findings) {
    let program = findings.program;
    let target = |rule: &Backend| (rule.vm, rule.kind, rule.device);
    let stock = |index: usize| plans[index].as_ref().and_then(Plan::stock);
    let mut rules = Rules {
        by_target: program.backends.iter().map(|rule| (target(rule), rule)).collect(),
        used: HashSet::new(),
        members: program
            .vms
            .iter()
            .enumerate()
            .map(|(index, vm)| (&vm.name, (index, stock(index))))
            .collect(),
    };
    for (vm, plan) in plans.iter_mut().enumerate() {
        let Some(Plan { config, .. }) = plan else { continue };
        for disk in &mut config.disks {
            rules.route(vm, Device::Disk(disk.vdev), false, &mut disk.through, findings);
        }
        for (index, vif) in config.vifs.iter_mut().enumerate() {
            rules.route(vm, Device::Vif(index), vif.network.is_some(), &mut vif.through, findings);
        }
    }
    // An SD's rule may wait for devices: those of a VM with an error, or of another program.
    let is_idle = |rule: &&Backend| !rules.used.contains(&target(rule));
    for rule in program.backends.iter().filter(is_idle) {
        let Some(Plan { config, .. }) = &plans[rule.vm] else { continue };
        let (vm, disks) =
            (&program.vms[rule.vm], config.disks.iter().map(|disk| disk.vdev.to_string()));
        let devices: Vec<_> =
            disks.chain((0..config.vifs.len()).map(|index| format!("vif{index}"))).collect();
        let has = format!(
            "in {} it has {}",
            vm.image.value,
            if devices.is_empty() { "no device".into() } else { devices.join(", ") }
        );
        match rule.device {
            Some(device) => {
                findings.add(rule.span, format!("{} has no {device}", vm.variable), has)
            }
            None if config.role == Role::Sd => {}
            None => {
                let text =
                    format!("{} has no {} device for this rule to serve", vm.variable, rule.kind);
                findings.add(
                    rule.span,
                    text,
                    format!("{has}; a switch serves only a vif with network=NAME"),
                );
            }
        }
    }
}

impl Rules<'_> {
    /// `through` starts as the .cfg file's own `backend=`.
    fn route(
        &mut self,
        vm: usize,
        device: Device,
        private: bool,
        through: &mut Vec<Name>,
        findings: &mut Findings,
    ) {
        let (vms, members) = (&findings.program.vms, &self.members);
        let images = |sd: &Name| members.get(sd)?.1;
        let (kind, serves) = match device {
            Device::Disk(_) => (Kind::Storage, Serves::Disks),
            Device::Vif(_) => (Kind::Network, Serves::Vifs),
        };
        let is_switch = |rule: &Backend| routes::runs(&images, &vms[rule.sd].name, SWITCH);
        let applies = |rule: &&Backend| private || kind == Kind::Storage || !is_switch(rule);
        let general = |vm| self.by_target.get(&(vm, kind, None)).copied().filter(applies);
        let after = |through: &[Name]| general(members.get(through.last()?)?.0);
        let (name, mut blamed) = (&vms[vm].variable, vms[vm].image.span);

        let mut next =
            self.by_target.get(&(vm, kind, Some(device))).copied().or_else(|| general(vm));
        match next {
            Some(rule) if !through.is_empty() && through[..] != [vms[rule.sd].name.clone()] => {
                self.used.insert((vm, kind, rule.device));
                let text = format!(
                    "{name}.{device} has two backends: this one, and {} in {}",
                    through[0], vms[vm].image.value
                );
                return findings.add(rule.span, text, "remove one");
            }
            Some(_) => through.clear(),
            None => next = after(through),
        }
        while let Some(rule) = next.filter(|_| through.len() <= MAX_CHAIN) {
            self.used.insert((rule.vm, kind, rule.device));
            through.push(vms[rule.sd].name.clone());
            if routes::check(&through[..through.len() - 1], serves, private, &images).is_ok() {
                blamed = rule.span;
            }
            next = after(through).filter(|_| !is_switch(rule));
        }
        // An SD that is not the program's may be a switch, which only the host can tell.
        if private && through.last().is_none_or(|last| members.contains_key(last)) {
            routes::end_in_switch(through, &images);
        }
        if let Err([why, help]) = routes::check(through, serves, private, &images) {
            findings.add(blamed, format!("{name}.{device}: {why}"), help);
        }
    }
}
