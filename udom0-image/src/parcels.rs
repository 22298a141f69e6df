//! Working copies of what the tenant has handed its SDs, so that they can restart while it is away.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use ssc_crypto::Nonce;
use ssc_init::lock;
use ssc_proto::sd::{MAX_NOTE, Note, Parcel, Request};
use ssc_proto::tenant::{State, Vm};
use ssc_proto::units::format_size;
use ssc_proto::{Cause, Fault, Name, RequestId, wire};

const MAX_BYTES: usize = 48 << 20;
const MAX_PARCELS: usize = 4096;

#[derive(Clone)]
pub struct Held {
    /// Another SD that takes this one's name gets nothing.
    instance: Option<Nonce>,
    /// Emptied once its SD is gone. The note stays for the tenant to collect.
    bytes: Arc<Vec<u8>>,
    note: Option<String>,
}

#[derive(Default)]
pub struct Parcels(Mutex<BTreeMap<(Name, Parcel), Held>>);

impl Parcels {
    /// Gives a parcel to an SD, and keeps it only if the SD accepts it.
    pub fn deliver(
        &self,
        id: RequestId,
        (sd, agent): (&Vm, UnixStream),
        parcel: Parcel,
        bytes: Arc<Vec<u8>>,
    ) -> Result<(), Fault> {
        let key = (sd.name.clone(), parcel.clone());
        let note = {
            let all = lock(&self.0);
            let others = || all.iter().filter(|(other, _)| **other != key);
            let size = bytes.len() + others().map(|(_, held)| held.bytes.len()).sum::<usize>();
            if size > MAX_BYTES || others().count() >= MAX_PARCELS {
                let most = format_size(MAX_BYTES as u64);
                let detail = format!(
                    "your SDs' keys and configurations may take {most} in all, and number {MAX_PARCELS}"
                );
                return Err(Fault::new(Cause::OverLimit, detail));
            }
            all.get(&key).and_then(|held| held.note.clone())
        };
        let held = Held { instance: sd.instance, bytes, note };
        send(id, agent, parcel, &held)?;
        let mut all = lock(&self.0);
        let note = all.remove(&key).and_then(|old| old.note);
        all.insert(key, Held { note, ..held });
        Ok(())
    }

    pub fn of(&self, sd: &Vm) -> Vec<(Parcel, Held)> {
        let all = lock(&self.0);
        let its =
            all.iter().filter(|((name, _), held)| *name == sd.name && held.instance == sd.instance);
        its.map(|((_, parcel), held)| (parcel.clone(), held.clone())).collect()
    }

    /// Forgets what was for SDs that are no longer among `vms`.
    pub fn prune(&self, vms: &[Vm]) {
        lock(&self.0).retain(|_, held| {
            if !vms.iter().any(|vm| vm.instance == held.instance && vm.state != State::Dead) {
                (held.instance, held.bytes) = (None, Arc::default());
            }
            held.instance.is_some() || held.note.is_some()
        });
    }

    /// Keeps those about volumes whose keys this SD was given.
    pub fn credible(&self, sd: &Vm, mut notes: Vec<Note>) -> Vec<Note> {
        let all = lock(&self.0);
        notes.retain(|note| {
            let held = all.get(&(sd.name.clone(), Parcel::Key(note.volume.clone())));
            note.text.len() <= MAX_NOTE && held.is_some_and(|held| held.instance == sd.instance)
        });
        notes
    }

    pub fn remember(&self, sd: &Vm, notes: Vec<Note>) {
        for Note { volume, text } in self.credible(sd, notes) {
            let key = (sd.name.clone(), Parcel::Key(volume));
            lock(&self.0).entry(key).and_modify(|held| held.note = Some(text));
        }
    }

    pub fn notes(&self) -> Vec<Note> {
        let note = |((_, parcel), held): (&(Name, Parcel), &Held)| match parcel {
            Parcel::Key(volume) => Some(Note { volume: volume.clone(), text: held.note.clone()? }),
            Parcel::Config => None,
        };
        lock(&self.0).iter().filter_map(note).collect()
    }
}

pub fn send(
    id: RequestId,
    mut agent: UnixStream,
    parcel: Parcel,
    held: &Held,
) -> Result<(), Fault> {
    let op = Request::Deliver { parcel, note: held.note.clone() };
    wire::send(&mut agent, &wire::Call { version: wire::VERSION, id, op })?;
    wire::write_frame(&mut agent, &held.bytes)?;
    wire::outcome(&mut agent)
}
