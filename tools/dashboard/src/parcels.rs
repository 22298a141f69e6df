//! Copies of the SDs' keys and configurations, so that SDs can move while the tenant is away. They
//! are in memory only, and each login brings them again.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ssc_crypto::{Digest, Nonce};
use ssc_init::lock;
use ssc_proto::sd::{MAX_PARCEL, Note, Parcel};
use ssc_proto::tenant::Request;
use ssc_proto::units::format_size;
use ssc_proto::{Cause, Fault, Name, spec, wire};
use ssc_reception::Connection;
use ssc_volume::Layer;
use ssc_volume::vault::Anchor;

use crate::books::{Books, Record};
use crate::cloud::Job;
use crate::hosts::outcome;

const MAX_BYTES: usize = 40 << 20;
const MAX_NOTES: usize = 4096;

type Copies = BTreeMap<(Option<Nonce>, Parcel), Arc<[u8]>>;

#[derive(Default)]
pub struct Held {
    /// By the instance that the tenant sees.
    copies: Mutex<Copies>,
    /// The latest state of each vault that any host has told, by the vault's id.
    anchors: Mutex<BTreeMap<u64, (Anchor, Note)>>,
}

impl Held {
    fn has(&self, sd: &Record, parcel: &Parcel) -> bool {
        lock(&self.copies).contains_key(&(sd.vm.instance, parcel.clone()))
    }

    /// Whether a successor could be given all that this SD needs.
    pub fn suffice(&self, books: &Books, sd: &Record) -> bool {
        let disks = books.live().flat_map(|(record, _)| &record.vm.disks);
        let served = disks.filter(|disk| disk.through.contains(&sd.vm.name)).chain(&sd.vm.disks);
        let keys =
            served.map(|spec::Disk { volume, .. }| volume).filter(|it| sd.keys.contains(*it));
        let mut needed = keys.cloned().map(Parcel::Key).chain(sd.config.map(|_| Parcel::Config));
        needed.all(|parcel| self.has(sd, &parcel))
    }

    /// A vault's key comes with the latest state that it is known to have had.
    fn of(&self, sd: &Record) -> Vec<(Parcel, Arc<[u8]>)> {
        let (copies, anchors) = (lock(&self.copies), lock(&self.anchors));
        let advanced = |bytes: &[u8]| {
            let mut layer: Layer = serde_json::from_slice(bytes).ok()?;
            layer.advance(anchors.get(&layer.id())?.0);
            serde_json::to_vec(&layer).ok()
        };
        let fresh = |((_, parcel), bytes): (&(_, Parcel), &Arc<[u8]>)| {
            let later = (*parcel != Parcel::Config).then(|| advanced(bytes)).flatten();
            (parcel.clone(), later.map_or_else(|| Arc::clone(bytes), Arc::from))
        };
        copies.iter().filter(|((instance, _), _)| *instance == sd.vm.instance).map(fresh).collect()
    }

    pub fn prune(&self, books: &Books) {
        let is_live = |instance| books.live().any(|(record, _)| record.vm.instance == instance);
        lock(&self.copies).retain(|(instance, _), _| is_live(*instance));
    }
}

impl Job {
    pub fn take_parcel(
        &self,
        (name, instance): (&Name, Option<Nonce>),
        parcel: &Parcel,
        unless_held: bool,
        caller: &mut Connection,
    ) -> Result<(), Fault> {
        let current = || {
            let record =
                self.books().vms.get(name).cloned().ok_or_else(|| Fault::no_such_vm(name))?;
            let replaced =
                || Fault::new(Cause::WrongState, format!("{name} has just been replaced"));
            (record.vm.instance == instance).then_some(record).ok_or_else(replaced)
        };
        if unless_held && self.parcels.has(&current()?, parcel) {
            return wire::reply(caller, &false);
        }
        wire::reply(caller, &true)?;
        let (key, bytes) = ((instance, parcel.clone()), wire::read_frame(caller, MAX_PARCEL)?);
        self.parcels.prune(&self.books());
        let others = |all: &Copies| all.iter().filter(|it| *it.0 != key).map(|it| it.1.len()).sum();
        if bytes.len().saturating_add(others(&lock(&self.parcels.copies))) > MAX_BYTES {
            let most = format_size(MAX_BYTES as u64);
            let detail = format!("your SDs' keys and configurations may take {most} in all");
            return Err(Fault::new(Cause::OverLimit, detail));
        }
        let digest = Digest::of(&bytes);
        self.steadily(name, |host| {
            let sd = current()?;
            let was_taken =
                self.deliver(host, (name, sd.instance()), parcel, &bytes, unless_held)?;
            // Another of the tenant's machines may have given it a later one.
            if was_taken || *parcel != Parcel::Config || sd.config == Some(digest) {
                lock(&self.parcels.copies).insert(key.clone(), bytes.as_slice().into());
                let note = |record: &mut Record| match parcel {
                    Parcel::Config => record.config = Some(digest),
                    Parcel::Key(volume) => drop(record.keys.insert(volume.clone())),
                };
                self.change(|books| books.vms.get_mut(name).map(note))?;
            }
            Ok(())
        })?;
        wire::reply(caller, &())
    }

    /// Returns whether it was wanted.
    pub fn deliver(
        &self,
        host: &Name,
        (sd, instance): (&Name, Option<Nonce>),
        parcel: &Parcel,
        bytes: &[u8],
        unless_held: bool,
    ) -> Result<bool, Fault> {
        let (sd, parcel) = (sd.clone(), parcel.clone());
        let (wanted, mut stream) =
            self.open(host, Request::Deliver { sd, instance, parcel, unless_held })?;
        if wanted {
            wire::write_frame(&mut stream, bytes)?;
            outcome::<()>(&mut stream)?;
        }
        Ok(wanted)
    }

    /// Gives the SD that has this instance on a host some of the parcels of `sd`.
    pub fn furnish(
        &self,
        (host, instance): (&Name, Option<Nonce>),
        sd: &Record,
        is_meant: impl Fn(&Parcel) -> bool,
        unless_held: bool,
    ) -> Result<(), Fault> {
        for (parcel, bytes) in self.parcels.of(sd).iter().filter(|(parcel, _)| is_meant(parcel)) {
            self.deliver(host, (&sd.vm.name, instance), parcel, bytes, unless_held)?;
        }
        Ok(())
    }

    pub fn gather_notes(&self, host: &Name) -> Result<(), Fault> {
        let notes: Vec<Note> = self.call(host, Request::Notes)?;
        let mut anchors = lock(&self.parcels.anchors);
        for note in notes {
            let Ok(anchor) = Anchor::try_from(note.text.clone()) else { continue };
            let is_later = |(old, _): &(Anchor, _)| old.sequence < anchor.sequence;
            if anchors.get(&anchor.vault).map_or(anchors.len() < MAX_NOTES, is_later) {
                anchors.insert(anchor.vault, (anchor, note));
            }
        }
        Ok(())
    }

    /// From the hosts that answer, and those that have been left.
    pub fn notes(&self) -> Vec<Note> {
        self.everywhere(|host| drop(self.gather_notes(host)));
        lock(&self.parcels.anchors).values().map(|(_, note)| note.clone()).collect()
    }
}
