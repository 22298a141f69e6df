//! The daemon: opens the state with the tenant's key, and serves each boot of the guest in turn.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use ssc_proto::Name;
use ssc_proto::sd::Note;
use ssc_proto::vtpm::{BOOT_NODE, Boot, ENDORSEMENT_NODE};
use ssc_sd_disk::Outer;
use ssc_volume::vault::{Access, Vault};
use ssc_volume::{Device, Layer};
use ssc_xen::{Events, GuestMemory, Store, Xen};

use crate::crb::{BUFFER, Crb, Registers};
use crate::shelf::Shelf;
use crate::swtpm::MAX_MESSAGE;
use crate::tpm::{self, Tpm};

const DISK: &str = "/dev/xvda";
const FOLDER: &str = "/run/swtpm";

pub struct Stub {
    store: Store,
    volume: Name,
    shelf: Shelf<Vault<Outer>>,
}

/// One boot of the guest.
struct Powered<'x> {
    boot: Boot,
    device: GuestMemory<'x>,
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
        let stub = Self { store: Store::open()?, volume, shelf };
        stub.note()?;
        stub.store.write(ENDORSEMENT_NODE, &serde_json::to_string(&stub.shelf.endorsement)?)?;
        Ok(stub)
    }

    fn note(&self) -> Result<()> {
        let text = self.shelf.device.anchors()[0].to_string();
        Ok(ssc_sd::note(&Note { volume: self.volume.clone(), text })?)
    }

    pub fn serve(mut self) -> Result<Infallible> {
        let (xen, mut events, mut powered) = (Xen::open()?, Events::of_traps()?, None);
        loop {
            if !self.answer(&mut powered)? {
                self.follow_boot(&xen, &mut powered)?;
                self.answer(&mut powered)?;
            }
            events.acknowledge()?;
        }
    }

    /// Only domB's word resets the PCRs.
    fn follow_boot<'x>(&self, xen: &'x Xen, powered: &mut Option<Powered<'x>>) -> Result<()> {
        let Some(text) = self.store.read(BOOT_NODE)? else { return Ok(()) };
        let boot: Boot = serde_json::from_str(&text)?;
        if powered.as_ref().is_none_or(|old| old.boot != boot) {
            *powered = None;
            let tpm = Tpm::power_on(Path::new(FOLDER), &self.shelf.state, &boot.events)?;
            let device = xen.memory_of(boot.domid.0)?;
            *powered = Some(Powered { boot, device, crb: Crb::default(), tpm });
        }
        Ok(())
    }

    /// Returns whether that boot's guest was waiting. Xen refuses once it has gone.
    fn answer(&mut self, powered: &mut Option<Powered>) -> Result<bool> {
        let Some(Powered { device, crb, tpm, .. }) = powered else { return Ok(false) };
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
