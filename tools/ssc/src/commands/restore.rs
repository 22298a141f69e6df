//! `restore`: as `create`, but domB fills the domain from a save or a checkpoint.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use ssc_crypto::Nonce;
use ssc_migration::{CHUNK, Manifest};
use ssc_proto::dashboard::{Op, Opening, Wish};
use ssc_proto::domb::Role;
use ssc_proto::save::Restored;
use ssc_proto::tenant::{Request, Vm, VmOp};
use ssc_proto::{DomId, Rights, wire};

use super::checkpoint::{Checkpoint, Rewind, Wanted};
use super::{console, create, disks, vm, vtpm};
use crate::cli::Restore;
use crate::failure::Failure;
use crate::host::{Udom0, broken_upload};
use crate::local::routes;
use crate::local::save::Save;
use crate::output::{self, notice, warning};
use crate::{cloud, encrypted, furnish};

pub fn restore(udom0: &Udom0, asked: &Restore) -> Result<()> {
    let (save, rewind) = match Wanted::instead_of(&asked.file)? {
        Some(wanted) => {
            let checkpoint = Checkpoint::fetch(udom0, &wanted)?;
            let (save, rewind) = Rewind::plan(udom0, checkpoint, &wanted, asked.replace)
                .with_context(|| format!("cannot restore {}", wanted.vm))?;
            (save, Some(rewind))
        }
        None => (Save::open(&asked.file, &udom0.key)?, None),
    };
    let (spec, name) = (&save.manifest.spec, &save.manifest.spec.name);
    let vms = prepare(udom0, &save.manifest, asked.without_rights)
        .with_context(|| format!("cannot restore {name}"))?;
    let rights = if asked.without_rights { &[][..] } else { &save.manifest.rights };
    let places = cloud::reserve(udom0, || Wish::of([spec], rights))?;
    let build = || {
        rewind.iter().try_for_each(|rewind| rewind.carry_out(udom0, &vms))?;
        spec.disks.iter().try_for_each(|disk| furnish::unlock(udom0, &vms, disk, None, false))?;
        build(udom0, &save, asked)
    };
    let domid = if spec.vtpm { vtpm::with_stub(udom0, name, &vms, build) } else { build() }?;

    drop(places);
    let granted = rights
        .iter()
        .try_for_each(|held| udom0.call::<Rights>(Request::Grant(held.clone())).map(drop));
    create::or_destroy(udom0, name, "was destroyed before it ran", granted.map_err(Into::into))?;
    let now = vm::find(udom0.vms()?, name)?.addresses;
    for lost in save.manifest.addresses.iter().filter(|had| !now.contains(had)) {
        warning(format_args!(
            "the address {} is no longer free: {name} must renew its DHCP lease",
            lost.ip
        ));
    }
    if asked.paused {
        output::say(format_args!("Restored {name} (domid {domid}), paused."))?;
    } else {
        (udom0.call::<()>(Request::Unpause { name: name.clone() })).with_context(|| {
            format!("{name} is restored, but may still need `ssc unpause {name}`")
        })?;
        if !save.manifest.traps.is_empty() && !asked.without_rights {
            notice(format_args!("{name} runs only while its monitors have their traps on it"));
        }
        output::say(format_args!("Restored {name} (domid {domid})."))?;
    }
    if asked.console { console::attach(udom0, name.clone(), asked.linger) } else { Ok(()) }
}

/// Finds each SD that it needs. Returns the live VMs.
fn prepare(
    udom0: &Udom0,
    Manifest { spec, rights, .. }: &Manifest,
    without_rights: bool,
) -> Result<Vec<Vm>> {
    let (name, vms) = (&spec.name, udom0.live_vms()?);
    if let Some(other) = vms.iter().find(|vm| vm.name == *name) {
        bail!(
            "you already have a VM of that name, which is {}\nRun `ssc destroy {name}` first.",
            other.state
        );
    }
    for held in rights.iter().filter(|_| !without_rights) {
        ensure!(
            vms.iter().any(|vm| vm.name == held.sd && vm.role == Role::Sd),
            "{} held {} over it, and is not a running service domain of yours\nStart it first, or add --without-rights.",
            held.sd,
            held.rights
        );
    }
    if create::lacks_switch(spec, &vms) {
        create::create(udom0, &create::switch()?, false)?;
    }
    let vms = udom0.live_vms()?;
    create::check_routes(spec, &vms)?;
    encrypted::record(udom0)?;
    for disk in &spec.disks {
        if let Some(keys) = encrypted::keys(udom0, &disk.volume)? {
            disks::check_kinds(disk, &keys, &routes::kinds(&disk.through, &furnish::images(&vms)))?;
        }
    }
    Ok(vms)
}

/// Leaves the VM paused.
fn build(udom0: &Udom0, save: &Save, asked: &Restore) -> Result<DomId> {
    let (spec, name, nonce) = (&save.manifest.spec, &save.manifest.spec.name, Nonce::fresh());
    let send = || {
        let (key, force, unmonitored) = (save.key.clone(), asked.force, asked.without_rights);
        let ((), mut stream) = udom0.open(match udom0.session.dashboard {
            None => Request::Vm(VmOp::Restore { key, nonce, force, unmonitored }),
            Some(_) => Request::Cloud(Op::Restore {
                spec: Box::new(spec.clone()),
                addresses: save.manifest.addresses.clone(),
                opening: Opening { key, nonce, force, unmonitored },
            }),
        })?;
        let mut file =
            output::progress(format!("Restoring {name}"), save.size).wrap_read(&save.file);
        let mut buffer = vec![0; CHUNK];
        while let length @ 1.. = file.read(&mut buffer)? {
            stream
                .write_all(&buffer[..length])
                .map_err(|error| broken_upload(&mut stream, error))?;
        }
        anyhow::Ok(wire::outcome(&mut stream).map_err(Failure::from)?)
    };
    let Restored { measurement, can_reboot } =
        send().with_context(|| format!("cannot restore {name}"))?;
    let domid = create::confirm(udom0, spec, Some(save.id), &measurement, nonce)?;
    if !can_reboot {
        warning(format_args!(
            "the host no longer has {name}'s kernel or ramdisk, so {name} will stop at its next reboot. \
             Creating any VM from those files sends them again"
        ));
    }
    Ok(domid)
}
