//! What the tenant has handed this SD, and the notes that the service wants it to remember.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Condvar, Mutex, PoisonError};

use ssc_init::lock;
use ssc_proto::bundle::Bundle;
use ssc_proto::sd::{Note, Parcel};
use ssc_proto::{Cause, Fault, Name, wire};
use ssc_sd::KEYS;

const CONFIGURE: &str = "/sd/configure";
const OPTIONAL: &str = "/sd/config-is-optional";
const DRAFT: &str = "/run/sd/draft";

#[derive(Default)]
pub struct Parcels {
    configuring: Mutex<()>,
    notes: Mutex<BTreeMap<Name, String>>,
    noted: Condvar,
}

pub fn key_file(volume: &Name) -> PathBuf {
    Path::new(KEYS).join(volume.as_str())
}

/// A service that can be configured serves nothing until it has been, unless it says otherwise.
pub fn lacks_config() -> bool {
    let exists = |path| Path::new(path).exists();
    exists(CONFIGURE) && !exists(ssc_sd::CONFIG) && !exists(OPTIONAL)
}

impl Parcels {
    pub fn take(&self, parcel: &Parcel, note: Option<String>, bytes: &[u8]) -> Result<(), Fault> {
        let _turn = lock(&self.configuring);
        fs::create_dir_all(KEYS)?;
        let Parcel::Key(volume) = parcel else { return configure(&Bundle::decode(bytes)?) };
        // Any that it has already is the later.
        if let Some(note) = note {
            lock(&self.notes).entry(volume.clone()).or_insert(note);
        }
        let draft = Path::new(KEYS).join(".draft");
        fs::write(&draft, bytes)?;
        Ok(fs::rename(draft, key_file(volume))?)
    }

    pub fn note(&self, volume: &Name) -> Option<String> {
        lock(&self.notes).get(volume).cloned()
    }

    pub fn set_note(&self, volume: &Name, text: String) {
        lock(&self.notes).insert(volume.clone(), text);
        self.noted.notify_all();
    }

    pub fn take_notes_from(&self, services: &UnixListener) {
        let notes = services.incoming().flatten().flat_map(|mut from| wire::receive(&mut from));
        notes.for_each(|Note { volume, text }| self.set_note(&volume, text));
    }

    pub fn send_notes(&self, follow: bool, mut udom0: UnixStream) -> Result<(), Fault> {
        let mut notes = lock(&self.notes).clone();
        loop {
            let note = |(volume, text): (&Name, &String)| Note {
                volume: volume.clone(),
                text: text.clone(),
            };
            wire::reply(&mut udom0, &notes.iter().map(note).collect::<Vec<_>>())?;
            if !follow {
                return Ok(());
            }
            // A busy volume changes at every flush.
            std::thread::sleep(std::time::Duration::from_millis(500));
            let waited = self.noted.wait_while(lock(&self.notes), |now| *now == notes);
            notes = waited.unwrap_or_else(PoisonError::into_inner).clone();
        }
    }
}

/// The service checks and applies a draft. Only then does it take the old one's place.
fn configure(bundle: &Bundle) -> Result<(), Fault> {
    clear(DRAFT)?;
    fs::create_dir(DRAFT)?;
    for (name, bytes) in &bundle.0 {
        let path = Path::new(DRAFT).join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, bytes)?;
    }
    if Path::new(CONFIGURE).exists() {
        let ran = Command::new(CONFIGURE).current_dir(DRAFT).stdin(Stdio::null()).output()?;
        if !ran.status.success() {
            return Err(Fault::new(
                Cause::BadConfig,
                format_args!("{:.32768}", String::from_utf8_lossy(&ran.stderr).trim_end()),
            ));
        }
    }
    fs::create_dir_all(ssc_sd::CONFIG)?;
    let (here, swap) = (rustix::fs::CWD, rustix::fs::RenameFlags::EXCHANGE);
    rustix::fs::renameat_with(here, DRAFT, here, ssc_sd::CONFIG, swap).map_err(io::Error::from)?;
    Ok(clear(DRAFT)?)
}

fn clear(folder: &str) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
