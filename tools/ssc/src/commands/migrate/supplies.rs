//! Gives the target what the group needs there: images, SDs, configurations and keys.

use std::io::{self, Read};

use anyhow::{Context, Result};
use ssc_proto::spec::{Disk, Image, Spec};
use ssc_proto::tenant::{Request, StoreOp};
use ssc_proto::{Name, wire};

use super::group::{Group, spec_of};
use super::{Interrupt, Move};
use crate::commands::{create, vm};
use crate::failure::Failure;
use crate::host::broken_upload;
use crate::output::say;
use crate::{encrypted, furnish};

impl Move {
    pub(super) fn start_sds(&mut self, group: &Group, interrupt: &Interrupt) -> Result<()> {
        for vm in &group.vms {
            self.copy_images(&spec_of(&self.source, &vm.name)?)?;
        }
        for (index, sd) in group.sds.iter().enumerate() {
            interrupt.check()?;
            say(format_args!("-> start {} on {}", sd.name, self.target.session.host.host))?;
            let spec = spec_of(&self.source, &sd.name)?;
            self.copy_images(&spec)?;
            create::build(&self.target, &spec)?;
            let instance = vm::find(self.target.vms()?, &sd.name)?.instance;
            self.note.sds[index].there = instance.context("the host's release is too old")?;
            self.note.store(&self.source.home)?;
            self.target.call::<()>(Request::Unpause { name: sd.name.clone() })?;
        }
        for sd in &group.sds {
            interrupt.check()?;
            if let Some(bundle) = furnish::configuration(&self.source, sd)? {
                furnish::configure(
                    &self.target,
                    &vm::find(self.target.vms()?, &sd.name)?,
                    &bundle,
                )?;
            }
        }
        Ok(())
    }

    /// They stay encrypted. A VM needs them to reboot.
    fn copy_images(&self, spec: &Spec) -> Result<()> {
        let copy = |image: &Image| {
            let (name, size) = (image.key.cache_name(), image.size);
            let (wanted, mut to) =
                self.target.open(Request::Store(StoreOp::PutImage { name, size }))?;
            if wanted {
                let (_, from): (u64, _) =
                    self.source.open(Request::Store(StoreOp::GetImage { name }))?;
                io::copy(&mut from.take(size), &mut to)
                    .map_err(|error| broken_upload(&mut to, error))?;
                wire::outcome::<()>(&mut to)?;
            }
            Ok::<_, Failure>(())
        };
        spec.images()
            .try_for_each(copy)
            .with_context(|| format!("cannot copy {}'s images", spec.name))
    }

    /// For a volume that both hosts have. A key that the target has already stays.
    pub(super) fn share_key(&self, volume: &Name) -> Result<()> {
        let keys = encrypted::keys(&self.source, volume)?;
        encrypted::change(&self.target, volume, |entry| match (&mut entry.keys, keys) {
            (Some(own), Some(keys)) => own.advance(keys.anchor()),
            (own @ None, keys) => *own = keys,
            _ => {}
        })
    }

    pub(super) fn unlock<'d>(&self, disks: impl Iterator<Item = &'d Disk>) -> Result<()> {
        let disks: Vec<_> = disks.filter(|disk| !disk.through.is_empty()).collect();
        let sds = if disks.is_empty() { Vec::new() } else { self.target.live_vms()? };
        for disk in disks {
            self.share_key(&disk.volume)?;
            if let Some(hashes) = furnish::hashes(&self.source).read(disk.volume.as_str())? {
                furnish::hashes(&self.target).store(disk.volume.as_str(), Some(&hashes))?;
            }
            furnish::unlock(&self.target, &sds, disk, None, false)?;
        }
        Ok(())
    }
}
