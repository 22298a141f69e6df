//! Which volume backs each disk of a new VM, and whether it is fit for the SDs on its way.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use ssc_crypto::Digest;
use ssc_proto::spec::{Disk, Spec};
use ssc_proto::tenant::{Vm, Volume};
use ssc_proto::{Cause, Name};
use ssc_volume::Kind;

use super::volume;
use crate::encrypted::{self, rewrite};
use crate::failure::Failure;
use crate::furnish;
use crate::host::Udom0;
use crate::local::disk::{DiskImage, SECTOR, Sparse};
use crate::local::keyring::{Keys, spell};
use crate::local::plan::{Backing, Plan};
use crate::local::protection;
use crate::local::routes::{self, INTEGRITY};
use crate::output::{notice, warning};

/// Only such a volume is ever replaced unasked, so no guest's writes can be lost that way.
const READ_ONLY_SUFFIX: &str = "-ro";

/// What is yet to be done before the VM is built.
#[derive(Default)]
pub struct Disks {
    uploads: Vec<Upload>,
    /// Blank volumes, with the keys to format them by.
    blanks: Vec<(Name, Keys)>,
    hashes: Vec<(Name, Vec<u8>)>,
}

struct Upload {
    volume: Name,
    contents: Sparse,
    origin: Digest,
    kinds: Vec<Kind>,
    replace: bool,
}

/// Settles each disk's volume in `spec`. Sends nothing.
pub fn choose(udom0: &Udom0, plan: &Plan, spec: &mut Spec, vms: &[Vm]) -> Result<Disks> {
    let (mut disks, images) = (Disks::default(), furnish::images(vms));
    if spec.disks.is_empty() {
        return Ok(disks);
    }
    let volumes = udom0.volumes()?;
    encrypted::record(udom0)?;
    name_volumes(udom0, plan, spec, &volumes)?;
    for (disk, backing) in spec.disks.iter().zip(&plan.backings) {
        let (name, vdev, kinds) = (&disk.volume, disk.vdev, routes::kinds(&disk.through, &images));
        let keys = encrypted::keys(udom0, name)?;
        let mut existing = volumes.iter().find(|volume| volume.name == *name).cloned();
        match (&mut existing, &keys, backing) {
            (Some(volume), ..) if volume.in_use && disk.writable => bail!(Failure::new(
                Cause::InUse,
                format_args!(
                    "volume {name} ({vdev}) is in use by another VM\nShut that down, or give this \
                     VM a copy: `ssc volume import NAME FILE`, then target=volume:NAME."
                )
            )),
            (None, Some(_), _) => bail!(volume::vanished(name)),
            (None, None, Backing::Volume(_)) => bail!(Failure::new(
                Cause::NotFound,
                format_args!(
                    "you have no volume {name} ({vdev})\nMake it with `ssc volume create` or `ssc \
                     volume import`."
                )
            )),
            (Some(volume), Some(keys), _) => {
                check_kinds(disk, keys, &kinds)?;
                volume.origin = keys.origin;
            }
            (Some(volume), None, _) if !kinds.is_empty() => {
                ensure!(
                    encrypted::is_blank(udom0, name)?,
                    "volume {name} ({vdev}) holds data, and you have no key for it\nIf its key is on \
                     another machine, run `ssc key import`. If it is plain, encrypt it by `ssc key \
                     rotate {name} --for {}`.",
                    spell(&kinds)
                );
                let size = volume.size.max(SECTOR) / SECTOR * SECTOR;
                disks.blanks.push((name.clone(), Keys::fresh(&kinds, size, volume.origin)));
            }
            _ => {}
        }
        let is_guarded = disk.through.iter().any(|sd| routes::runs(&images, sd, INTEGRITY));
        if let Backing::Image(image) = backing {
            let upload = place_image(udom0, image, disk, existing.as_ref(), kinds, is_guarded)?;
            let is_new = |new: &Upload| disks.uploads.iter().all(|old| old.volume != new.volume);
            let upload = upload.filter(is_new);
            disks.uploads.extend(upload);
        }
    }
    for sd in vms.iter().filter(|vm| routes::runs(&images, &vm.name, INTEGRITY)) {
        disks.hashes.extend(hash(udom0, sd, plan, spec)?);
    }
    Ok(disks)
}

/// `kinds` is the encryption on the disk's way.
pub fn check_kinds(Disk { volume, vdev, .. }: &Disk, keys: &Keys, kinds: &[Kind]) -> Result<()> {
    ensure!(
        keys.kinds() == kinds,
        "volume {volume} is encrypted for {}, but {vdev} passes through {}\nGive the disk those SDs \
         as its backend, or change the volume by `ssc key rotate {volume} --for KIND`.",
        spell(&keys.kinds()),
        if kinds.is_empty() { "no such SD".into() } else { spell(kinds) }
    );
    Ok(())
}

/// A reader sees what an earlier writer left, as it would in a local file.
pub fn name_volumes(udom0: &Udom0, plan: &Plan, spec: &mut Spec, volumes: &[Volume]) -> Result<()> {
    for (disk, backing) in spec.disks.iter_mut().zip(&plan.backings) {
        // The host's list alone would let it hide the writes.
        let never_written = !disk.writable
            && volumes.iter().all(|volume| volume.name != disk.volume)
            && encrypted::entry(udom0, &disk.volume)?.is_none();
        if let (Backing::Image(image), true) = (backing, never_written) {
            disk.volume = image.volume_name(&udom0.key, READ_ONLY_SUFFIX);
        }
    }
    Ok(())
}

/// A new SD takes up the disks that wait for its name, and must encrypt as the last one did.
pub fn check_succession(udom0: &Udom0, plan: &Plan, vms: &[Vm]) -> Result<()> {
    let (name, others) = (&plan.config.name, furnish::images(vms));
    let images = |sd: &Name| if sd == name { plan.stock() } else { others(sd) };
    for vm in vms {
        for disk in vm.disks.iter().filter(|disk| disk.through.contains(name)) {
            let Some(keys) = encrypted::keys(udom0, &disk.volume)? else { continue };
            let is_away = |sd: &&Name| *sd != name && vms.iter().all(|vm| vm.name != **sd);
            let (present, wanted) = (routes::kinds(&disk.through, &images), keys.kinds());
            let mut in_order = wanted.iter();
            ensure!(
                present.iter().all(|kind| in_order.any(|wanted| wanted == kind))
                    && present.len() + disk.through.iter().filter(is_away).count() >= wanted.len(),
                "{}'s {} waits for an SD named {name}, and is encrypted for {}\nGive {name} the \
                 image that it had, or choose another name.",
                vm.name,
                disk.vdev,
                spell(&wanted)
            );
        }
    }
    Ok(())
}

fn place_image(
    udom0: &Udom0,
    image: &DiskImage,
    disk: &Disk,
    existing: Option<&Volume>,
    kinds: Vec<Kind>,
    is_guarded: bool,
) -> Result<Option<Upload>> {
    let (file, volume) = (image.path().display(), disk.volume.clone());
    let origin = image.origin(&udom0.key)?;
    let start_again = format!(
        "To start again from the file, and lose the guest's writes, run `ssc volume delete {volume}`"
    );
    match existing {
        None => notice(format_args!("{file} becomes volume {volume}; the file is never written")),
        Some(existing) if existing.origin == Some(origin) => {
            notice(format_args!("reusing volume {volume} for {file}, as the last guest left it"));
            return Ok(None);
        }
        Some(_) if volume == image.volume_name(&udom0.key, READ_ONLY_SUFFIX) => {
            notice(format_args!("{file} has changed: replacing the read-only volume {volume}"));
        }
        Some(_) if is_guarded => {
            bail!(
                "{file} has changed since it was uploaded, so its hashes would not fit volume {volume}\n{start_again}."
            );
        }
        Some(_) => {
            warning(format_args!(
                "{file} has changed since it was uploaded, and is not used: reusing volume \
                 {volume}. {start_again}"
            ));
            return Ok(None);
        }
    }
    Ok(Some(Upload {
        volume,
        contents: image.contents()?,
        origin,
        kinds,
        replace: existing.is_some(),
    }))
}

/// For each disk that passes through this `sd:integrity`. Each of its paths must be on one of them.
fn hash(udom0: &Udom0, sd: &Vm, plan: &Plan, spec: &Spec) -> Result<Vec<(Name, Vec<u8>)>> {
    let (name, mut hashes) = (&sd.name, Vec::new());
    let disks: Vec<_> = spec
        .disks
        .iter()
        .zip(&plan.backings)
        .filter(|(disk, _)| disk.through.contains(name))
        .collect();
    if disks.is_empty() {
        return Ok(hashes);
    }
    let config = furnish::configuration(udom0, sd)?;
    let config = config.with_context(|| {
        format!("this machine lacks {name}'s list of paths: run `ssc sd configure {name} FILE`")
    })?;
    let paths = protection::paths(&config)?;
    let mut missing: BTreeSet<_> = paths.iter().collect();
    for (disk, backing) in disks {
        let Backing::Image(image) = backing else {
            bail!(
                "{name} takes its hashes from an image on this machine: make {}'s target a file",
                disk.vdev
            );
        };
        let (manifest, found) = protection::hash(image, &paths)?;
        missing.retain(|path| !found.contains(path));
        hashes.push((disk.volume.clone(), manifest));
    }
    match missing.first() {
        Some(path) => bail!(
            "{name} is to protect {path}, which is in no ext4 file system that passes through it"
        ),
        None => Ok(hashes),
    }
}

impl Disks {
    pub fn send(self, udom0: &Udom0, uploaded: &mut Vec<Name>) -> Result<()> {
        for (volume, keys) in self.blanks {
            notice(format_args!(
                "volume {volume} is blank: formatting it for {}",
                spell(&keys.kinds())
            ));
            rewrite::upload(udom0, &volume, keys, None)?;
        }
        for Upload { volume, contents, origin, kinds, replace } in self.uploads {
            volume::upload(udom0, &volume, &contents, Some(origin), &kinds, replace)?;
            uploaded.extend((!replace).then_some(volume));
        }
        let folder = furnish::hashes(udom0);
        self.hashes
            .iter()
            .try_for_each(|(volume, manifest)| folder.store(volume.as_str(), Some(manifest)))
    }
}
