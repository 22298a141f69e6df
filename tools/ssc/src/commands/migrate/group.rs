//! What must move with a VM, and what is in the way. Finding out changes nothing.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use ssc_proto::Name;
use ssc_proto::domb::Role;
use ssc_proto::migrate::{MAX_TRANSFERS, Op};
use ssc_proto::spec::{self, Spec};
use ssc_proto::tenant::{Delegation, Request, State, Vm, VmOp};
use ssc_xlcfg::Stock;

use crate::commands::{rights, vm};
use crate::host::Udom0;
use crate::{encrypted, furnish};

pub struct Group {
    pub vms: Vec<Vm>,
    /// Without the vTPMs' stubs, which follow their VMs.
    pub sds: Vec<Vm>,
}

pub fn spec_of(udom0: &Udom0, name: &Name) -> Result<Spec> {
    Ok(udom0.call(Request::Vm(VmOp::Migrate(Op::Describe { name: name.clone() })))?)
}

/// Domains are connected by a right, or by a device that passes through one.
fn connected(start: &Name, vms: &[Vm], grants: &[Delegation]) -> BTreeSet<Name> {
    let mut edges: Vec<_> = grants.iter().map(|held| [&held.sd, &held.vm]).collect();
    for vm in vms {
        edges.extend(
            spec::routes(&vm.disks, &vm.vifs)
                .flat_map(|(_, through)| through)
                .map(|sd| [sd, &vm.name]),
        );
    }
    let mut found = BTreeSet::from([start.clone()]);
    while let Some(edge) = edges.iter().find(|[a, b]| found.contains(*a) != found.contains(*b)) {
        found.extend(edge.map(Name::clone));
    }
    found
}

pub fn find(source: &Udom0, target: &Udom0, name: &Name) -> Result<Group> {
    let all = source.live_vms()?;
    vm::find(all.clone(), name)?;
    // The target has MTSDs of its own.
    let mut grants = rights::fetch(source)?;
    grants.retain(|held| all.iter().all(|vm| vm.name != held.sd || vm.role != Role::Mtsd));
    let names = connected(name, &all, &grants);
    let members: Vec<_> = all.into_iter().filter(|vm| names.contains(&vm.name)).collect();
    let mut blockers = blockers(source, target, &members)?;
    let absent = names.iter().filter(|name| members.iter().all(|vm| vm.name != **name));
    blockers.extend(absent.map(|sd| format!("{sd} serves a device, and is not running")));

    let (vms, sds): (Vec<_>, _) = members
        .into_iter()
        .filter(|vm| !furnish::is_vtpm(vm))
        .partition(|vm| vm.role == Role::UdomU);
    if !(1..=MAX_TRANSFERS).contains(&vms.len()) {
        blockers.push(format!(
            "a group needs 1 to {MAX_TRANSFERS} ordinary VMs, and this has {}",
            vms.len()
        ));
    }
    if !blockers.is_empty() {
        bail!("nothing was changed, as\n  {}", blockers.join("\n  "));
    }
    Ok(Group { vms, sds })
}

/// The target's domB finds the rest, such as a CPU feature, before it is sent any page.
fn blockers(source: &Udom0, target: &Udom0, members: &[Vm]) -> Result<Vec<String>> {
    let (there, volumes, host) = (target.live_vms()?, target.volumes()?, &target.session.host.host);
    let mut found = Vec::new();
    for vm in members {
        let (name, is_sd) = (&vm.name, vm.role == Role::Sd && !furnish::is_vtpm(vm));
        let needs_config =
            vm.stock.as_ref().and_then(Stock::named).is_some_and(|stock| stock.config.is_some());
        let own = [
            (vm.role == Role::Mtsd, "is an MTSD, which stays on its host".into()),
            // A checkpoint gives way.
            (![State::Running, State::Saving].contains(&vm.state), format!("is {}", vm.state)),
            (
                there.iter().any(|other| other.name == *name),
                format!("is also the name of a domain of yours on {host}"),
            ),
            (
                is_sd && !(vm.disks.is_empty() && vm.vifs.is_empty()),
                "is an SD with devices of its own, which two hosts cannot serve at once".into(),
            ),
            (
                is_sd && needs_config && furnish::configuration(source, vm)?.is_none(),
                format!("has no configuration on this machine: run `ssc sd configure {name} PATH`"),
            ),
        ];
        found.extend(
            own.into_iter().filter(|(blocks, _)| *blocks).map(|(_, why)| format!("{name} {why}")),
        );
        for spec::Disk { volume, through, .. } in vm.disks.iter().filter(|_| !is_sd) {
            let [ours, theirs] = [source, target]
                .map(|udom0| encrypted::keys(udom0, volume).map(|keys| keys.map(|keys| keys.id())));
            let (ours, theirs) = (ours?, theirs?);
            let is_encrypted =
                !crate::local::routes::kinds(through, &furnish::images(members)).is_empty();
            let is_there = volumes.iter().any(|other| other.name == *volume);
            // A vTPM's state travels with its VM, and needs only a volume that opens, or none.
            if furnish::is_vtpm(vm) {
                if (is_there && theirs.or(ours).is_none())
                    || (!is_there && encrypted::keys(target, volume)?.is_some())
                {
                    found.push(format!("on {host}, {name}'s volume {volume} and your keys do not match: see `ssc key list`"));
                }
            } else if !is_there {
                found.push(format!(
                    "{host} lacks volume {volume}: the hosts must share their storage"
                ));
            } else if is_encrypted && ours.is_none() {
                found.push(format!(
                    "this machine lacks the key of volume {volume}: run `ssc key import`"
                ));
            } else if theirs.is_some() && theirs != ours {
                found.push(format!(
                    "you have another key for volume {volume} on {host}: see `ssc key list`"
                ));
            }
        }
    }
    let (memory, vcpus) = members.iter().fold((0, 0), |(mib, count), vm| {
        (mib + u64::from(vm.memory_mib), count + u64::from(vm.vcpus))
    });
    found.extend(vm::shortfalls(target, "the group", memory, vcpus)?);
    Ok(found)
}
