//! The xenstore tree. domB owns every domain's home, so Sdom0 can read only a VM's side of its
//! devices, and can write nothing that a VM acts on but their backends.

use std::io;

use ssc_proto::domb::Role;
use ssc_xen::Access;

use crate::host::Host;
use crate::plan::Plan;

const SDOM0: u16 = 0;
const INITIALISING: &str = "1";
const DEVICE_KINDS: [&str; 2] = ["vbd", "vif"];

fn home(domid: u16) -> String {
    format!("/local/domain/{domid}")
}

/// Makes a folder whose nodes all have its access, in order.
fn furnish(host: &Host, folder: &str, access: Access, nodes: &[(&str, &str)]) -> io::Result<()> {
    host.store.make(folder, access)?;
    nodes.iter().try_for_each(|(name, value)| host.store.write(&format!("{folder}/{name}"), value))
}

fn publish(host: &Host, path: &str, value: &str) -> io::Result<()> {
    host.store.make(path, Access { owner: host.own, reader: Some(SDOM0) })?;
    host.store.write(path, value)
}

pub fn furnish_host(host: &Host) -> io::Result<()> {
    let own = home(host.own);
    let private = Access { owner: host.own, reader: None };
    furnish(host, &own, private, &[("domid", &host.own.to_string())])?;
    // xenstored lists to each client only the homes that it may read. Each home sets its own access.
    host.store.let_all_read("/local/domain", host.own)?;
    publish(host, &format!("{own}/name"), "domB")?;
    publish(host, ssc_init::DOMB_KEY_NODE, &host.key.public().to_string())?;
    let access = Access { owner: SDOM0, reader: None };
    furnish(host, &home(SDOM0), access, &[("domid", "0"), ("name", "Sdom0")])
}

pub fn furnish_domain(host: &Host, domid: u16, plan: &Plan) -> io::Result<()> {
    let home = home(domid);
    let id = domid.to_string();
    furnish(host, &home, Access { owner: host.own, reader: Some(domid) }, &[("domid", &id)])?;
    match &plan.name {
        // Not the operator's business, so `xl list` shows none.
        Some(name) => host.store.write(&format!("{home}/name"), name.as_str())?,
        None => publish(host, &format!("{home}/name"), &format!("{}-{domid}", plan.role))?,
    }
    for vcpu in 0..plan.vcpus {
        host.store.write(&format!("{home}/cpu/{vcpu}/availability"), "online")?;
    }
    let writable: &[_] = match plan.role {
        Role::Udom0 => &["control"],
        Role::UdomU | Role::Sd => &["control", "data", "error"],
    };
    for folder in writable {
        host.store.make(&format!("{home}/{folder}"), Access { owner: domid, reader: None })?;
    }

    for disk in &plan.disks {
        let (number, vdev) = (disk.vdev.number().to_string(), disk.vdev.to_string());
        // Linux under PVH ignores a "cdrom", expecting an emulated one. It gets a read-only disk.
        let kind = ("device-type", "disk");
        let mode = if disk.writable && !disk.cdrom { "w" } else { "r" };
        let front = [kind, ("virtual-device", &number)];
        let back = [kind, ("dev", &vdev), ("mode", mode), ("type", "phy"), ("params", "")];
        add_device(host, domid, "vbd", &number, &front, &back)?;
    }
    for (index, vif) in plan.vifs.iter().enumerate() {
        let (index, mac) = (index.to_string(), vif.mac.to_string());
        let both = [("handle", index.as_str()), ("mac", &mac)];
        add_device(host, domid, "vif", &index, &both, &[&both[..], &[("script", "")]].concat())?;
    }
    Ok(())
}

fn add_device(
    host: &Host,
    domid: u16,
    kind: &str,
    number: &str,
    front_nodes: &[(&str, &str)],
    back_nodes: &[(&str, &str)],
) -> io::Result<()> {
    let front = format!("{}/device/{kind}/{number}", home(domid));
    let back = format!("{}/backend/{kind}/{domid}/{number}", home(SDOM0));
    let id = domid.to_string();
    // `trusted` has the frontend bounce its I/O, so that a granted page holds nothing else.
    let to_back =
        [("backend", &*back), ("backend-id", "0"), ("trusted", "0"), ("state", INITIALISING)];
    // A backend starts when it sees `state`, so that comes last.
    let to_front =
        [("frontend", &*front), ("frontend-id", &id), ("online", "1"), ("state", INITIALISING)];
    let access = |owner, reader| Access { owner, reader: Some(reader) };
    furnish(host, &front, access(domid, SDOM0), &[front_nodes, &to_back].concat())?;
    furnish(host, &back, access(SDOM0, domid), &[back_nodes, &to_front].concat())
}

/// Lets these SDs, and no others, find a VM and its name.
pub fn show_to(host: &Host, domid: u16, holders: &[u16]) -> io::Result<()> {
    let readers = [&[domid], holders].concat();
    [format!("{}/name", home(domid)), home(domid)]
        .iter()
        .try_for_each(|path| host.store.set_readers(path, host.own, &readers))
}

pub fn acquaint(host: &Host, udom0: Option<u16>, sds: &[u16]) -> io::Result<()> {
    let list = |domids: &[u16]| domids.iter().map(u16::to_string).collect::<Vec<_>>().join(" ");
    let tell = |domid, node, value| host.store.write(&format!("{}/{node}", home(domid)), value);
    let (its_udom0, its_sds) = (list(udom0.as_slice()), list(sds));
    udom0.iter().try_for_each(|udom0| tell(*udom0, ssc_init::SERVICES_NODE, &its_sds))?;
    sds.iter().try_for_each(|sd| tell(*sd, ssc_init::UDOM0_NODE, &its_udom0))
}

pub fn ask(host: &Host, domid: u16, request: &str) -> io::Result<()> {
    host.store.write(&format!("{}/control/shutdown", home(domid)), request)
}

/// Removes whatever there is of a domain. Sdom0's backends go when their nodes do.
pub fn clear(host: &Host, domid: u16) {
    let _ = host.store.release(domid);
    for kind in DEVICE_KINDS {
        for folder in ["backend", "error/backend"] {
            let _ = host.store.remove(&format!("{}/{folder}/{kind}/{domid}", home(SDOM0)));
        }
    }
    let _ = host.store.remove(&home(domid));
}
