//! The dependency graph of what runs, as Udom0 reports it.

use serde_json::{Value, json};
use ssc_language::{Device, Diagram, Kind, Location, Tie};
use ssc_proto::Name;
use ssc_proto::domb::Role;
use ssc_proto::spec::{self, routes};
use ssc_proto::tenant::{Delegation, State, Vm};

const KEY: &str = "A box moves as one. Dashed: an MTSD, which stays.";

/// The ties in words, and a picture of them unless they form a cycle.
pub fn describe(vms: &[Vm], grants: &[Delegation]) -> Value {
    let links: Vec<_> =
        vms.iter().filter(|vm| vm.state != State::Dead).flat_map(backends).collect();
    let is_missed = |vm: &Vm| links.iter().any(|(sd, ..)| **sd == vm.name);
    let vms: Vec<_> = vms.iter().filter(|vm| vm.state != State::Dead || is_missed(vm)).collect();
    let index = |name: &Name| vms.iter().position(|vm| vm.name == *name);
    let rights = grants.iter().map(|Delegation { sd, vm, rights }| {
        let stays = index(sd).is_some_and(|sd| vms[sd].role == Role::Mtsd);
        (sd, vm, Tie::Rights(*rights, if stays { Location::May } else { Location::Must }))
    });
    let mut ties = Vec::new();
    for (sd, vm, tie) in rights.chain(links) {
        let found = index(sd).zip(index(vm)).map(|edge| (edge, tie));
        ties.extend(found.filter(|found| !ties.contains(found)));
    }
    let words = ties.iter().map(|((sd, vm), tie)| {
        let (sd, vm) = (&vms[*sd].name, &vms[*vm].name);
        match tie {
            Tie::Rights(rights, _) => format!("{sd} holds {rights} over {vm}"),
            Tie::Backend(_, Some(device), _) => format!("{sd} serves {device} of {vm}"),
            Tie::Backend(kind, None, _) => format!("{sd} is the {kind} backend of {vm}"),
        }
    });
    let caption = |vm: &&Vm| if vm.state == State::Dead { "DEAD".into() } else { kind(vm) };
    let captions: Vec<_> = vms.iter().map(caption).collect();
    let nodes = vms.iter().zip(&captions).map(|(vm, caption)| (vm.name.clone(), caption.as_str()));
    let svg = Diagram::new(nodes.collect(), &ties, KEY).map(|diagram| diagram.svg());
    json!({ "ties": words.collect::<Vec<_>>(), "svg": svg })
}

/// Each link of each of the VM's chains.
fn backends(vm: &Vm) -> impl Iterator<Item = (&Name, &Name, Tie)> {
    routes(&vm.disks, &vm.vifs).flat_map(move |(device, through)| {
        let (kind, device) = match device {
            spec::Device::Disk(vdev) => (Kind::Storage, Device::Disk(vdev)),
            spec::Device::Vif(index) => (Kind::Network, Device::Vif(index)),
        };
        let served = [(&vm.name, Some(device))].into_iter();
        let served = served.chain(through.iter().map(|sd| (sd, None)));
        (through.iter().zip(served))
            .map(move |(sd, (vm, device))| (sd, vm, Tie::Backend(kind, device, Location::Must)))
    })
}

pub fn kind(vm: &Vm) -> String {
    match (vm.role, &vm.stock) {
        (Role::Mtsd, Some(image)) => format!("mtsd:{image}"),
        (_, Some(image)) => format!("sd:{image}"),
        (Role::UdomU, None) => "VM".into(),
        (role, None) => role.to_string().to_uppercase(),
    }
}
