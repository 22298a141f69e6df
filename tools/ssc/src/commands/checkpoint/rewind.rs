//! Makes a VM's volumes what they were at a checkpoint.

use anyhow::{Context, Result, bail, ensure};
use ssc_attest::statements::Time;
use ssc_crypto::Digest;
use ssc_proto::spec::Disk;
use ssc_proto::tenant::Vm;

use super::{Checkpoint, PREFIX, Wanted};
use crate::commands::{vm, volume};
use crate::host::Udom0;
use crate::local::routes;
use crate::local::save::Save;
use crate::local::scratch::Scratch;
use crate::output::notice;
use crate::{encrypted, furnish};

pub struct Rewind {
    /// With the mark of the image that each came from, so that a .cfg still finds its volume.
    disks: Vec<(Disk, Scratch, Option<Digest>)>,
    replace: bool,
}

impl Rewind {
    /// Changes nothing, and refuses what would stop the restore only once the volumes had gone.
    pub fn plan(
        udom0: &Udom0,
        checkpoint: Checkpoint,
        wanted: &Wanted,
        replace: bool,
    ) -> Result<(Save, Self)> {
        let Checkpoint { number, save, disks: mut copies, .. } = checkpoint;
        let (spec, volumes, mut disks) = (&save.manifest.spec, udom0.volumes()?, Vec::new());
        notice(format_args!("this is checkpoint {number}, of {}", Time(save.manifest.time)));
        for disk @ Disk { volume: name, .. } in &spec.disks {
            let present = volumes.iter().find(|volume| volume.name == *name);
            let Some(place) = copies.iter().position(|(vdev, _)| *vdev == disk.vdev) else {
                ensure!(
                    present.is_some(),
                    "you have no volume {name}, and a checkpoint holds no read-only disk"
                );
                continue;
            };
            ensure!(
                present.is_none_or(|volume| !volume.in_use),
                "volume {name} is in use: stop its VM first"
            );
            // The host decides which is the latest, so the tenant must have seen its time.
            ensure!(
                present.is_none() || (replace && wanted.number.is_some()),
                "volume {name} would lose all that was written to it since then\n`ssc volume export \
                 {name} FILE` keeps that. To go on, run `ssc restore {PREFIX}{}@{number} --replace`.",
                spec.name
            );
            let known = encrypted::keys(udom0, name)?.map(|keys| keys.origin);
            let origin = known.unwrap_or(present.and_then(|volume| volume.origin));
            disks.push((disk.clone(), copies.swap_remove(place).1, origin));
        }
        let shortfalls = vm::shortfalls(udom0, "it", spec.memory_mib.into(), spec.vcpus.into())?;
        if let Some(why) = shortfalls.first().filter(|_| !disks.is_empty()) {
            bail!("{why}");
        }
        Ok((save, Self { disks, replace }))
    }

    /// Each takes the old one's place only when it is whole.
    pub fn carry_out(&self, udom0: &Udom0, vms: &[Vm]) -> Result<()> {
        for (Disk { volume: name, through, .. }, copy, origin) in &self.disks {
            let kinds = routes::kinds(through, &furnish::images(vms));
            volume::upload(udom0, name, copy, *origin, &kinds, self.replace)
                .context("the restore is unfinished: run it again once this is mended")?;
            let key = if kinds.is_empty() { "" } else { ", under a new key: run `ssc key export`" };
            notice(format_args!("volume {name} is now as it was at the checkpoint{key}"));
        }
        Ok(())
    }
}
