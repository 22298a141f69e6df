//! An MTSD's one channel. domB stands where an SD has its Udom0: it hands over the database, and
//! takes readings.

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use ssc_crypto::Nonce;
use ssc_init::{UDOM0_NODE, lock};
use ssc_link::{Link, Side};
use ssc_proto::mtsd::{Image, Manifest, Reference};
use ssc_proto::node::File;
use ssc_proto::sd::{Parcel, Request};
use ssc_proto::{DomId, Fault, Name, RequestId, wire};
use ssc_xen::vchan;

use super::Life;
use crate::host::{Host, Tenant};
use crate::images::Source;
use crate::{deadline, xenstore};

const MAX_READING: usize = 8 << 10;
const REST: Duration = Duration::from_secs(5);

pub fn attend(
    host: &'static Host,
    tenant: &'static Tenant,
    manifest: Manifest,
    life: Nonce,
    domid: u16,
) -> io::Result<()> {
    host.store.write(&format!("{}/{UDOM0_NODE}", xenstore::home(domid)), &host.own.to_string())?;
    let image = manifest.image;
    let while_alive = move |change: &dyn Fn(&mut Life)| {
        let mut all = lock(&tenant.mutual.latest);
        all.get_mut(&image)?.life.as_mut().filter(|its| its.id == life).map(change)
    };
    let serve = move || {
        let channel = loop {
            while_alive(&|_| ())?;
            match vchan::dial(host.own, domid) {
                Ok(channel) => break channel,
                Err(_) => thread::sleep(10 * crate::TICK),
            }
        };
        let (link, readings) = Link::start(channel, Side::Dialer).ok()?;
        if while_alive(&|its| its.link = Some(link.clone())).is_none() {
            link.close();
        }
        thread::spawn(move || readings.serve(move |from| drop(take(tenant, image, from))));
        // Sdom0 may have the database later, and its VMs are paused until then.
        loop {
            let outcome = configure(host, &link, manifest.database);
            while_alive(&|its| its.outcome = Some(outcome.clone()))?;
            if outcome.is_ok() {
                return Some(());
            }
            thread::sleep(REST);
        }
    };
    thread::Builder::new().spawn(serve).map(drop)
}

/// Sends it as a frame, whose last byte waits until the hash is known to be right.
pub fn send_database(
    host: &Host,
    id: RequestId,
    reference: Reference,
    to: &mut UnixStream,
) -> Result<(), Fault> {
    let source = Source::released("MTSD database", File::Database(reference.sha256), reference);
    let mut last = Vec::new();
    to.write_all(&(reference.size as u32).to_be_bytes())?;
    source.fetch(host, id, |from| {
        io::copy(&mut from.take(reference.size.saturating_sub(1)), to)?;
        Ok(from.read_to_end(&mut last).map(drop)?)
    })?;
    Ok(to.write_all(&last)?)
}

/// Returns once the agent answers.
fn configure(host: &Host, link: &Link, database: Option<Reference>) -> Result<(), Fault> {
    const FILE: &[u8] = b"database";
    let (id, mut agent) = (RequestId::fresh(), link.open()?);
    deadline::be_impatient(&agent)?;
    let Some(reference) = database else {
        return wire::call::<Vec<Name>>(&mut agent, id, &Request::Verbs).map(drop);
    };
    let op = Request::Deliver { parcel: Parcel::Config, note: None };
    wire::send(&mut agent, &wire::Call { version: wire::VERSION, id, op })?;
    // A bundle of one file: two frames within a frame.
    agent.write_all(&(8 + FILE.len() as u32 + reference.size as u32).to_be_bytes())?;
    wire::write_frame(&mut agent, FILE)?;
    send_database(host, id, reference, &mut agent)?;
    wire::outcome(&mut agent)
}

fn take(tenant: &Tenant, image: Image, mut from: UnixStream) -> io::Result<Infallible> {
    loop {
        let reading = wire::receive_within(&mut from, MAX_READING)?;
        let DomId(domid) = super::findings::subject(&reading);
        let vms = lock(&tenant.vms);
        let name = vms.values().find(|vm| vm.status().latest == Some(domid)).map(|vm| vm.name());
        if let Some(its) = lock(&tenant.mutual.latest).get_mut(&image).filter(|its| its.binds()) {
            its.findings.add(reading, name.cloned());
        }
        drop(vms);
        wire::send(&mut from, &())?;
    }
}
