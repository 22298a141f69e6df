//! `create`: upload what the host lacks, have domB build the VM, check its word, and only then run.

use std::io::Write;

use anyhow::{Context, Result, bail};
use ssc_crypto::{Digest, Nonce};
use ssc_proto::spec::{Boot, Disk, Measurement, Service, Spec};
use ssc_proto::tenant::{Request, State, StoreOp, VmOp, Volume};
use ssc_proto::{Cause, DomId, Name, wire};

use super::{attest, volume};
use crate::failure::Failure;
use crate::host::{Udom0, broken_upload};
use crate::local::disk::{DiskImage, Sparse};
use crate::local::plan::{Backing, BootImage, Plan};
use crate::output::{self, notice, warning};

/// Only such a volume is ever replaced unasked, so no guest's writes can be lost that way.
const READ_ONLY_SUFFIX: &str = "-ro";

struct Upload {
    volume: Name,
    contents: Sparse,
    origin: Digest,
    replace: bool,
}

pub fn create(udom0: &Udom0, plan: &Plan, paused: bool) -> Result<()> {
    let mut spec = plan.spec(&udom0.key);
    let name = spec.name.clone();
    if udom0.vms()?.iter().any(|vm| vm.name == name && vm.state != State::Dead) {
        bail!(Failure::new(
            Cause::DuplicateName,
            format_args!(
                "you already have a VM named {name}\nAdd name=OTHER to the command, or run `ssc \
                 destroy {name}` first."
            )
        ));
    }
    let uploads = choose_volumes(udom0, plan, &mut spec)?;
    for image in plan.kernel.iter().chain(&plan.ramdisk) {
        put_image(udom0, image).with_context(|| format!("cannot upload the {}", image.role))?;
    }

    let mut uploaded = Vec::new();
    let outcome = uploads.into_iter().try_for_each(|upload| {
        let Upload { volume, contents, origin, replace } = upload;
        volume::upload(udom0, &volume, &contents, origin, replace)?;
        uploaded.push(volume);
        Ok(())
    });
    let domid = outcome.and_then(|()| build(udom0, &spec)).inspect_err(|_| {
        for volume in uploaded {
            notice(format_args!(
                "volume {volume} was uploaded and stays for the next try; `ssc volume delete \
                 {volume}` removes it"
            ));
        }
    })?;

    if paused {
        return output::say(format_args!("Created {name} (domid {domid}), paused."));
    }
    (udom0.call::<()>(Request::Unpause { name: name.clone() }))
        .with_context(|| format!("{name} is built, but may still need `ssc unpause {name}`"))?;
    output::say(format_args!("Started {name} (domid {domid})."))
}

/// Settles which volume backs each disk, and prepares those that must be sent. Sends nothing.
fn choose_volumes(udom0: &Udom0, plan: &Plan, spec: &mut Spec) -> Result<Vec<Upload>> {
    let volumes = if spec.disks.is_empty() { Vec::new() } else { udom0.volumes()? };
    let mut uploads = Vec::<Upload>::new();
    for (disk, backing) in spec.disks.iter_mut().zip(&plan.backings) {
        let name = disk.volume.clone();
        match (backing, volumes.iter().find(|volume| volume.name == name)) {
            (_, Some(volume)) if volume.in_use && disk.writable => bail!(Failure::new(
                Cause::InUse,
                format_args!(
                    "volume {name} ({}) is in use by another VM\nShut that down, or give this VM \
                     a copy: `ssc volume import NAME FILE`, then target=volume:NAME.",
                    disk.vdev
                )
            )),
            (Backing::Volume(_), None) => bail!(Failure::new(
                Cause::NotFound,
                format_args!(
                    "you have no volume {name} ({})\nMake it with `ssc volume create` or `ssc \
                     volume import`.",
                    disk.vdev
                )
            )),
            (Backing::Volume(_), Some(_)) => {}
            (Backing::Image(image), _) => {
                let upload = place_image(udom0, image, disk, &volumes)?;
                let is_new = |new: &Upload| uploads.iter().all(|old| old.volume != new.volume);
                uploads.extend(upload.filter(is_new));
            }
        }
    }
    Ok(uploads)
}

fn place_image(
    udom0: &Udom0,
    image: &DiskImage,
    disk: &mut Disk,
    volumes: &[Volume],
) -> Result<Option<Upload>> {
    let find = |name: &Name| volumes.iter().find(|volume| volume.name == *name);
    // A reader sees what an earlier writer left, as it would in a local file.
    let never_written = !disk.writable && find(&disk.volume).is_none();
    if never_written {
        disk.volume = image.volume_name(&udom0.key, READ_ONLY_SUFFIX);
    }
    let (file, volume) = (image.path().display(), disk.volume.clone());
    let origin = image.origin(&udom0.key)?;
    let existing = find(&volume);
    match existing {
        None => notice(format_args!("{file} becomes volume {volume}; the file is never written")),
        Some(existing) if existing.origin == Some(origin) => {
            notice(format_args!("reusing volume {volume} for {file}, as the last guest left it"));
            return Ok(None);
        }
        Some(_) if never_written => {
            notice(format_args!("{file} has changed: replacing the read-only volume {volume}"));
        }
        Some(_) => {
            warning(format_args!(
                "{file} has changed since it was uploaded, and is not used: reusing volume \
                 {volume}. To start again from the file, and lose the guest's writes, run `ssc \
                 volume delete {volume}`"
            ));
            return Ok(None);
        }
    }
    Ok(Some(Upload { volume, contents: image.contents()?, origin, replace: existing.is_some() }))
}

fn put_image(udom0: &Udom0, image: &BootImage) -> Result<(), Failure> {
    let described = image.describe(&udom0.key);
    let (name, size) = (described.key.cache_name(), described.size);
    let (wanted, mut stream): (bool, _) =
        udom0.open(Request::Store(StoreOp::PutImage { name, size }))?;
    if !wanted {
        return Ok(());
    }
    let progress = output::progress(format!("Uploading the {}", image.role), size);
    let mut keystream = described.key.keystream();
    for mut chunk in image.bytes.chunks(1 << 18).map(<[u8]>::to_vec) {
        keystream.apply(&mut chunk);
        stream.write_all(&chunk).map_err(|error| broken_upload(&mut stream, error))?;
        progress.inc(chunk.len() as u64);
    }
    Ok(wire::outcome(&mut stream)?)
}

/// Leaves the VM paused and exactly as asked for, or else destroys it.
fn build(udom0: &Udom0, spec: &Spec) -> Result<DomId> {
    let (name, nonce) = (&spec.name, Nonce::fresh());
    let signed = (udom0.call(Request::Vm(VmOp::Create { spec: Box::new(spec.clone()), nonce })))
        .with_context(|| format!("cannot create {name}"))?;
    let checked = attest::authentic(udom0, &signed, name, nonce).and_then(
        |built| match &differences(spec, &built)[..] {
            [] => Ok(built.domid),
            fields => Err(Failure::distrust(format_args!(
                "the measurement differs from the request in: {}\nDo not use this host; tell the \
                 provider.",
                fields.join(", ")
            ))),
        },
    );
    checked.with_context(|| match udom0.call(Request::Vm(VmOp::Destroy { name: name.clone() })) {
        Ok(()) => format!("{name} was destroyed before it ran"),
        Err(_) => format!("{name} was not started, and still needs `ssc destroy {name}`"),
    })
}

fn differences(spec: &Spec, built: &Measurement) -> Vec<&'static str> {
    // Spelt out, so that a new field cannot go unchecked. `authentic` has seen to the first three.
    let Measurement {
        nonce: _,
        tenant: _,
        name: _,
        domid: _,
        role,
        memory_mib,
        vcpus,
        grub,
        agent,
        stock,
        kernel,
        ramdisk,
        cmdline,
        disks,
        vifs,
    } = built;
    // domB knows the hashes of GRUB and of a service's parts from the attested release.
    let [same_kernel, same_ramdisk, same_cmdline] = match &spec.boot {
        Boot::Grub => [*grub, ramdisk.is_none(), cmdline.is_empty()],
        Boot::Kernel { kernel: asked, ramdisk: asked_ramdisk, cmdline: asked_cmdline } => [
            !grub && *kernel == asked.sha256,
            *ramdisk == asked_ramdisk.as_ref().map(|image| image.sha256),
            cmdline == asked_cmdline,
        ],
        Boot::Service(Service::Stock(_)) => [!grub, ramdisk.is_some(), true],
        Boot::Service(Service::Own(image)) => [!grub, *ramdisk == Some(image.sha256), true],
    };
    let asked_stock = match &spec.boot {
        Boot::Service(Service::Stock(name)) => Some(name),
        _ => None,
    };
    let agreement = [
        ("role", *role == spec.role),
        ("memory", *memory_mib == spec.memory_mib),
        ("vcpus", *vcpus == spec.vcpus),
        ("agent", agent.is_some() == matches!(spec.boot, Boot::Service(_))),
        ("stock image", stock.as_ref() == asked_stock),
        ("kernel", same_kernel),
        ("ramdisk", same_ramdisk),
        ("cmdline", same_cmdline),
        ("disks", *disks == spec.disks),
        ("vifs", *vifs == spec.vifs),
    ];
    agreement.into_iter().filter(|(_, agrees)| !agrees).map(|(field, _)| field).collect()
}
