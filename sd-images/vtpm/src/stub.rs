//! The daemon: opens the state with the tenant's key, and serves each boot of the guest in turn.

use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use ssc_crypto::Nonce;
use ssc_init::lock;
use ssc_proto::sd::Note;
use ssc_proto::vtpm::{BOOT_NODE, Boot, ENDORSEMENT_NODE};
use ssc_proto::{DomId, Name};
use ssc_sd_disk::Outer;
use ssc_volume::vault::{Access, Vault};
use ssc_volume::{Device, Layer};
use ssc_xen::{Events, GuestMemory, Store, Xen};

use crate::crb::{BUFFER, Crb, Registers};
use crate::shelf::Shelf;
use crate::swtpm::MAX_MESSAGE;
use crate::tpm::{self, Tpm};
use crate::transfer::{self, Snapshot};

const DISK: &str = "/dev/xvda";
const FOLDER: &str = "/run/swtpm";

pub struct Stub {
    store: Store,
    volume: Name,
    shelf: Shelf<Vault<Outer>>,
    powered: Option<Powered>,
}

/// One boot of the guest, which may outlast its domain.
struct Powered {
    serial: Nonce,
    crb: Crb,
    tpm: Tpm,
}

fn when<T>(found: impl Fn() -> Option<T>) -> T {
    loop {
        match found() {
            Some(found) => return found,
            None => thread::sleep(Duration::from_millis(100)),
        }
    }
}

impl Stub {
    pub fn open() -> Result<Self> {
        let volume = when(|| {
            let mut files = fs::read_dir(ssc_sd::KEYS).ok()?.flatten();
            files.find_map(|file| file.file_name().to_str()?.parse::<Name>().ok())
        });
        let key = fs::read(Path::new(ssc_sd::KEYS).join(volume.as_str()))?;
        let Ok(Layer::Vault { key, anchor }) = serde_json::from_slice(&key) else {
            bail!("volume {volume} is not a vault");
        };
        let vault = Vault::open(when(|| Outer::open(DISK).ok()), &key, anchor, Access::Journalled)?;
        let shelf = Shelf::open(vault, || tpm::manufacture(Path::new(FOLDER)))?;
        let stub = Self { store: Store::open()?, volume, shelf, powered: None };
        stub.announce().map(|()| stub)
    }

    fn announce(&self) -> Result<()> {
        self.note()?;
        Ok(self.store.write(ENDORSEMENT_NODE, &serde_json::to_string(&self.shelf.endorsement)?)?)
    }

    fn note(&self) -> Result<()> {
        let text = self.shelf.device.anchors()[0].to_string();
        Ok(ssc_sd::note(&Note { volume: self.volume.clone(), text })?)
    }

    pub fn serve(self) -> Result<Infallible> {
        let (xen, mut events, mut device) = (Xen::open()?, Events::of_traps()?, None);
        let shared = Arc::new(Mutex::new(self));
        let for_domb = Arc::clone(&shared);
        thread::spawn(move || {
            transfer::serve(&for_domb)
                .inspect_err(|error| eprintln!("no save is possible: {error:#}"))
        });
        loop {
            let mut stub = lock(&shared);
            if !stub.answer(device.as_mut())? {
                device = stub.follow_boot()?.map(|domid| xen.memory_of(domid.0)).transpose()?;
                stub.answer(device.as_mut())?;
            }
            drop(stub);
            events.acknowledge()?;
        }
    }

    /// Only domB's word resets the PCRs. Returns the guest's present domain.
    fn follow_boot(&mut self) -> Result<Option<DomId>> {
        let Some(text) = self.store.read(BOOT_NODE)? else { return Ok(None) };
        let Boot { domid, serial, events } = serde_json::from_str(&text)?;
        if self.powered.as_ref().is_none_or(|old| old.serial != serial) {
            self.powered = None;
            let tpm = Tpm::power_on(Path::new(FOLDER), &self.shelf.state, &events)?;
            self.powered = Some(Powered { serial, crb: Crb::default(), tpm });
        }
        Ok(Some(domid))
    }

    pub fn export(&mut self) -> Result<Snapshot> {
        self.follow_boot()?;
        let tpm = &mut self.powered.as_mut().context("the vTPM has no guest")?.tpm;
        let (volatile, permanent) = (tpm.volatile_state()?, tpm.state()?);
        self.shelf.store(permanent.clone())?;
        self.note()?;
        Ok(Snapshot { endorsement: self.shelf.endorsement.clone(), permanent, volatile })
    }

    pub fn import(&mut self, snapshot: Snapshot, serial: Nonce, force: bool) -> Result<()> {
        let Snapshot { endorsement, permanent, volatile } = snapshot;
        ensure!(
            self.powered.is_none() && self.store.read(BOOT_NODE)?.is_none(),
            "the vTPM has a guest already"
        );
        ensure!(
            force || self.shelf.is_new || self.shelf.state == permanent,
            "the vTPM has been used since the save, and would lose all that it has stored since; `ssc \
             restore --force` goes on regardless"
        );
        let tpm = Tpm::resume(Path::new(FOLDER), &permanent, &volatile)?;
        self.shelf.endorsement = endorsement;
        self.shelf.store(permanent)?;
        self.powered = Some(Powered { serial, crb: Crb::default(), tpm });
        self.announce()
    }

    /// Returns whether the guest in that domain was waiting. Xen refuses once it has gone.
    fn answer(&mut self, device: Option<&mut GuestMemory>) -> Result<bool> {
        let (Some(device), Some(Powered { crb, tpm, .. })) = (device, &mut self.powered) else {
            return Ok(false);
        };
        let (mut written, mut buffer) = ([0; size_of::<Registers>()], [0; MAX_MESSAGE]);
        let Ok(true) = device.read_device(0, &mut written) else { return Ok(false) };
        let (starts, registers) = crb.step(&written);
        if starts && device.read_device(BUFFER, &mut buffer).is_ok() {
            let response = tpm.execute(&buffer)?;
            if self.shelf.store(tpm.state()?).context("cannot store the TPM's state")? {
                self.note()?;
            }
            let _ = device.write_device(BUFFER, &response, false);
        }
        Ok(device.write_device(0, &registers, true).is_ok())
    }
}
