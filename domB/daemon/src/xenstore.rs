//! The xenstore tree. domB owns every domain's home, so Sdom0 can read only a VM's side of its
//! devices, and can write nothing that a VM acts on but their backends.

use std::io;

use ssc_proto::domb::Role;
use ssc_xen::Access;

use crate::host::Host;
use crate::plan::Plan;

pub const SDOM0: u16 = 0;

pub fn home(domid: u16) -> String {
    format!("/local/domain/{domid}")
}

/// Makes a folder whose nodes all have its access, in order.
pub fn furnish(
    host: &Host,
    folder: &str,
    access: Access,
    nodes: &[(&str, impl AsRef<str>)],
) -> io::Result<()> {
    host.store.make(folder, access)?;
    let write = |name, value| host.store.write(&format!("{folder}/{name}"), value);
    nodes.iter().try_for_each(|(name, value)| write(name, value.as_ref()))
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
        Role::UdomU | Role::Sd | Role::Mtsd => &["control", "data", "error"],
    };
    for folder in writable {
        host.store.make(&format!("{home}/{folder}"), Access { owner: domid, reader: None })?;
    }
    Ok(())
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

/// A guest clears a request as it takes it.
pub fn asked(host: &Host, domid: u16) -> Option<String> {
    host.store.read(&format!("{}/control/shutdown", home(domid))).ok()?
}

/// Removes whatever there is of a domain.
pub fn clear(host: &Host, domid: u16) {
    let _ = host.store.release(domid);
    let _ = host.store.remove(&home(domid));
}
