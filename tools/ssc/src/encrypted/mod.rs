//! Volumes that are encrypted here, on the tenant's machine, as their SDs would encrypt them.

mod remote;
pub mod rewrite;

use anyhow::{Context, Result, bail, ensure};
use ssc_proto::sd::Note;
use ssc_proto::tenant::{Request, StoreOp};
use ssc_proto::units::format_size;
use ssc_proto::{Cause, Name};
use ssc_volume::vault::{Access, Anchor};
use ssc_volume::{Device, Kind, Layer, SECTOR};

use crate::failure::Failure;
use crate::host::Udom0;
use crate::local::keyring::{Entry, Keyring, Keys, Stage};
use remote::Remote;

const ROLLED_BACK: &str = "If the operator restored a backup and you accept losing what came later, \
    run `ssc key rotate VOLUME --accept-rollback`.";

/// Why a volume did not open, and for a rollback what can be done.
pub fn advised(why: &str) -> String {
    if why.contains("rolled back") { format!("{why}\n{ROLLED_BACK}") } else { why.into() }
}

pub fn entry(udom0: &Udom0, volume: &Name) -> Result<Option<Entry>> {
    Ok(udom0.home.load::<Keyring>()?.find(&udom0.site(), volume).cloned())
}

pub fn change(udom0: &Udom0, volume: &Name, change: impl FnOnce(&mut Entry)) -> Result<()> {
    udom0.home.update(|keyring: &mut Keyring| keyring.change(&udom0.site(), volume, change))
}

/// The keys of a volume that is about to be used. None if it is plain, as far as we know.
pub fn keys(udom0: &Udom0, volume: &Name) -> Result<Option<Keys>> {
    let Some(Entry { keys, next, .. }) = entry(udom0, volume)? else { return Ok(None) };
    if next.is_some_and(|next| next.stage != Stage::Uploading) {
        let text = format!(
            "volume {volume} is half way to a new key\nRun `ssc key rotate {volume}` to finish."
        );
        bail!(Failure::new(Cause::WrongState, text));
    }
    Ok(keys)
}

/// Stores the latest durable state of each vault, as its SD tells it. Returns how many there are.
pub fn record(udom0: &Udom0) -> Result<usize> {
    let site = udom0.site();
    let is_vault = |entry: &Entry| {
        entry.site == site
            && entry.keys.as_ref().is_some_and(|keys| keys.kinds().contains(&Kind::Vault))
    };
    let vaults = udom0.home.load::<Keyring>()?.volumes.into_iter().filter(is_vault).count();
    if vaults > 0 {
        let notes: Vec<Note> =
            udom0.call(Request::Notes).context("cannot record your vaults' states")?;
        udom0.home.update(|keyring: &mut Keyring| {
            for Note { volume, text } in notes {
                let advance = |keys: &mut Keys| keys.advance(Anchor::try_from(text.clone()));
                // Hosts that share their storage have an entry each. An anchor fits only its own vault.
                let entries = keyring.volumes.iter_mut().filter(|entry| entry.volume == volume);
                entries.filter_map(|entry| entry.keys.as_mut()).for_each(advance);
            }
        })?;
    }
    Ok(vaults)
}

/// The volume as its guest would see it. With no layers, that is as it is stored.
fn open(
    udom0: &Udom0,
    name: &Name,
    layers: &[Layer],
    writing: Option<Access>,
) -> Result<Box<dyn Device>> {
    let mut device: Box<dyn Device> = Box::new(Remote::open(udom0, name, writing.is_some())?);
    for layer in layers.iter().rev() {
        device = (layer.open(device, writing.unwrap_or(Access::Journalled)))
            .map_err(|error| std::io::Error::new(error.kind(), advised(&error.to_string())))?;
    }
    Ok(device)
}

pub fn read(
    udom0: &Udom0,
    name: &Name,
    keys: Option<&Keys>,
    accept_rollback: bool,
) -> Result<Box<dyn Device>> {
    let mut layers = keys.map_or(Vec::new(), |keys| keys.layers.clone());
    for layer in &mut layers {
        if let (Layer::Vault { anchor, .. }, true) = (layer, accept_rollback) {
            *anchor = None;
        }
    }
    let device =
        open(udom0, name, &layers, None).with_context(|| format!("cannot open volume {name}"))?;
    ensure!(
        accept_rollback || device.size() >= keys.map_or(0, |keys| keys.size),
        "volume {name} has been cut short\n{ROLLED_BACK}"
    );
    Ok(device)
}

/// Whether nothing was ever written to it.
pub fn is_blank(udom0: &Udom0, name: &Name) -> Result<bool> {
    Ok(Remote::open(udom0, name, false)?.next_data(0)?.is_none())
}

pub fn has_header(udom0: &Udom0, name: &Name) -> Result<bool> {
    let (mut volume, mut head) = (Remote::open(udom0, name, false)?, [0; SECTOR]);
    if volume.size() > 0 {
        volume.read(0, &mut head)?;
    }
    Ok(looks_encrypted(&head))
}

/// Running it again finishes one that was cut off.
pub fn resize(udom0: &Udom0, name: &Name, keys: Keys, size: u64) -> Result<()> {
    let old = read(udom0, name, Some(&keys), false)?.size();
    ensure!(size >= old, "volume {name} is {}, and can only grow", format_size(old));
    let keys = Keys { size, ..keys };
    udom0.store(StoreOp::Resize { name: name.clone(), size: keys.stored_size() })?;
    let mut device = open(udom0, name, &keys.layers, Some(Access::Journalled))?;
    device.grow(size)?;
    device.flush()?;
    change(udom0, name, |entry| {
        if let Some(own) = entry.keys.as_mut().filter(|own| own.id() == keys.id()) {
            own.size = size;
            own.advance(device.anchors());
        }
    })
}

/// Only ever a reason to warn or refuse, since these bytes are the host's.
pub fn looks_encrypted(head: &[u8]) -> bool {
    head.starts_with(b"SSCCRYPT") || head.starts_with(b"SSCVAULT")
}
