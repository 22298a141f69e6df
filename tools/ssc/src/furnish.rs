//! Hands SDs their configurations and keys. Each has a copy in the home, for when Udom0 has lost its.

use anyhow::{Context, Result, bail};
use ssc_proto::bundle::Bundle;
use ssc_proto::sd::Parcel;
use ssc_proto::spec::Disk;
use ssc_proto::tenant::{Request, Vm};
use ssc_proto::{Name, vtpm, wire};
use ssc_volume::Kind;
use ssc_xlcfg::Stock;

use crate::encrypted;
use crate::failure::Failure;
use crate::home::Home;
use crate::host::{Udom0, broken_upload};
use crate::local::routes::{self, INTEGRITY, Images};
use crate::output::warning;

/// A copy of a configuration that lacks it is of this first format too.
const MAGIC: &[u8] = b"SSCCONFG\0\0\0\x01";

pub fn images(vms: &[Vm]) -> impl Images {
    |sd: &Name| Stock::named(vms.iter().find(|vm| vm.name == *sd)?.stock.as_ref()?)
}

fn deliver(
    udom0: &Udom0,
    sd: &Vm,
    parcel: Parcel,
    bytes: &[u8],
    unless_held: bool,
) -> Result<(), Failure> {
    let (wanted, mut stream) = udom0.open(Request::Deliver {
        sd: sd.name.clone(),
        instance: sd.instance,
        parcel,
        unless_held,
    })?;
    if wanted {
        wire::write_frame(&mut stream, bytes).map_err(|error| broken_upload(&mut stream, error))?;
        wire::outcome::<()>(&mut stream)?;
    }
    Ok(())
}

/// A copy has its SD's instance before the bundle, so that no later SD of that name is given it.
fn configs(udom0: &Udom0) -> Home {
    udom0.folder().folder("configs")
}

pub fn hashes(udom0: &Udom0) -> Home {
    udom0.folder().folder("hashes")
}

fn instance(sd: &Vm) -> [u8; 32] {
    sd.instance.map_or([0; 32], |instance| instance.0)
}

pub fn configure(udom0: &Udom0, sd: &Vm, bundle: &Bundle) -> Result<()> {
    let (name, bytes) = (&sd.name, bundle.encode());
    check_room(sd, bytes.len())?;
    deliver(udom0, sd, Parcel::Config, &bytes, false)
        .with_context(|| format!("cannot configure {name}"))?;
    configs(udom0).store(name.as_str(), Some(&[MAGIC, &instance(sd)[..], &bytes[..]].concat()))
}

/// An agent that runs out of memory takes its SD down, with the traffic that it was serving.
fn check_room(sd: &Vm, bytes: usize) -> Result<()> {
    const AT_REST_MIB: usize = 48;
    // As it arrives, once decoded, as a draft, and the one that it replaces.
    const COPIES: usize = 4;
    let (name, has, needed) = (&sd.name, sd.memory_mib, AT_REST_MIB + ((COPIES * bytes) >> 20));
    if sd.stock.is_some() && needed > AT_REST_MIB.max(has as usize) {
        bail!(
            "{name} has {has} MiB, and needs {needed} to take a configuration of {} KiB\nRemove the files that it does not read, or create it with memory={needed} or more.",
            bytes >> 10
        );
    }
    Ok(())
}

/// The last that this machine gave it.
pub fn configuration(udom0: &Udom0, sd: &Vm) -> Result<Option<Bundle>> {
    let stored = configs(udom0).read(sd.name.as_str())?;
    let copy = stored.as_deref().map(|bytes| bytes.strip_prefix(MAGIC).unwrap_or(bytes));
    Ok(copy.and_then(|bytes| Bundle::decode(bytes.strip_prefix(&instance(sd))?).ok()))
}

pub fn forget_configuration(udom0: &Udom0, sd: &Name) -> Result<()> {
    configs(udom0).store(sd.as_str(), None)
}

/// Gives each stock SD on a disk's way what it needs to serve it, or only `only`.
pub fn unlock(
    udom0: &Udom0,
    vms: &[Vm],
    disk: &Disk,
    only: Option<&Name>,
    unless_held: bool,
) -> Result<()> {
    let (images, volume) = (images(vms), &disk.volume);
    for sd in disk.through.iter().rev().filter(|sd| only.is_none_or(|only| only == *sd)) {
        let Some(vm) = vms.iter().find(|vm| vm.name == *sd) else { continue };
        let bytes = match images(sd).and_then(|stock| Kind::named(stock.name)) {
            Some(kind) => {
                let mut layers =
                    encrypted::keys(udom0, volume)?.into_iter().flat_map(|keys| keys.layers);
                layers
                    .find(|layer| layer.kind() == kind)
                    .map(|layer| serde_json::to_vec(&layer))
                    .transpose()?
            }
            None if routes::runs(&images, sd, INTEGRITY) => hashes(udom0).read(volume.as_str())?,
            None => continue,
        };
        match bytes {
            Some(bytes) => deliver(udom0, vm, Parcel::Key(volume.clone()), &bytes, unless_held)?,
            // An administrator need not have the keys, and Udom0 is likely to.
            None if unless_held => {}
            None => bail!(
                "this machine has nothing with which {sd} could serve volume {volume}: see `ssc key list`"
            ),
        }
    }
    Ok(())
}

pub fn is_vtpm(sd: &Vm) -> bool {
    sd.stock.as_ref().is_some_and(|stock| stock.as_str() == vtpm::IMAGE)
}

/// Udom0 passes on a stub's anchors only while it has that stub's key.
pub fn unlock_vtpm(udom0: &Udom0, stub: &Vm, unless_held: bool) -> Result<()> {
    for Disk { volume, .. } in &stub.disks {
        for layer in encrypted::keys(udom0, volume)?.iter().flat_map(|keys| &keys.layers) {
            deliver(
                udom0,
                stub,
                Parcel::Key(volume.clone()),
                &serde_json::to_vec(layer)?,
                unless_held,
            )?;
        }
    }
    Ok(())
}

/// For a new SD, for which devices may have been waiting.
pub fn succeed(udom0: &Udom0, sd: &Name) -> Result<()> {
    let vms = udom0.live_vms()?;
    let mut disks = vms.iter().flat_map(|vm| &vm.disks).filter(|disk| disk.through.contains(sd));
    disks.try_for_each(|disk| {
        encrypted::record(udom0)?;
        unlock(udom0, &vms, disk, Some(sd), false)
    })
}

/// After a login, which may have made a new Udom0. One SD's trouble keeps no other waiting.
pub fn restock(udom0: &Udom0) -> Result<()> {
    let vms = udom0.live_vms()?;
    encrypted::record(udom0)?;
    for vm in &vms {
        let config = configuration(udom0, vm)?
            .map(|bundle| Ok(deliver(udom0, vm, Parcel::Config, &bundle.encode(), true)?));
        let keys = vm.disks.iter().map(|disk| unlock(udom0, &vms, disk, None, true));
        let own = is_vtpm(vm).then(|| unlock_vtpm(udom0, vm, true));
        for error in config.into_iter().chain(keys).chain(own).filter_map(Result::err) {
            warning(format_args!("{} may not outlast the restart of an SD: {error:#}", vm.name));
        }
    }
    Ok(())
}
