//! An MTSD's one channel. domB stands where an SD has its Udom0: it hands over the database, and
//! takes readings.

use std::convert::Infallible;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::thread;

use ssc_crypto::Nonce;
use ssc_init::{UDOM0_NODE, lock};
use ssc_link::{Link, Side};
use ssc_proto::bundle::Bundle;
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
        let outcome = configure(host, &link, manifest.database);
        while_alive(&|its| its.outcome = Some(outcome.clone()))
    };
    thread::Builder::new().spawn(serve).map(drop)
}

pub fn database(host: &Host, id: RequestId, reference: Reference) -> Result<Vec<u8>, Fault> {
    let source = Source::released("MTSD database", File::Database(reference.sha256), reference);
    let mut bytes = Vec::new();
    source.fetch(host, id, |from| Ok(from.read_to_end(&mut bytes).map(drop)?))?;
    Ok(bytes)
}

/// Returns once the agent answers.
fn configure(host: &Host, link: &Link, reference: Option<Reference>) -> Result<(), Fault> {
    let id = RequestId::fresh();
    let bytes = reference.map(|reference| database(host, id, reference)).transpose()?;
    let mut agent = link.open()?;
    deadline::be_impatient(&agent)?;
    let Some(bytes) = bytes else {
        return wire::call::<Vec<Name>>(&mut agent, id, &Request::Verbs).map(drop);
    };
    let op = Request::Deliver { parcel: Parcel::Config, note: None };
    wire::send(&mut agent, &wire::Call { version: wire::VERSION, id, op })?;
    wire::write_frame(&mut agent, &Bundle([("database".into(), bytes)].into()).encode())?;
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
