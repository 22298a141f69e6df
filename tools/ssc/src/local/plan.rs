//! A VM's configuration together with the files that it names, all checked.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ssc_crypto::Nonce;
use ssc_crypto::{Digest, ImageKey, SecretKey};
use ssc_proto::bundle::Bundle;
use ssc_proto::checkpoint;
use ssc_proto::save::SaveKey;
use ssc_proto::spec::{self, MAX_KERNEL, MAX_RAMDISK, Spec};
use ssc_proto::units::format_size;
use ssc_proto::{Mac, Name};
use ssc_xlcfg::{Boot, Config, LocalFile, SERVICE_MEMORY_MIB, Service, Source, Stock};

use super::disk::DiskImage;
use super::{bundle, image, protection, routes};
use crate::output::warning;

#[derive(Clone)]
pub struct Plan {
    pub config: Config,
    /// None where it is the release's.
    pub kernel: Option<Rc<BootImage>>,
    /// Or a service's own image.
    pub ramdisk: Option<Rc<BootImage>>,
    /// One for each of `config.disks`.
    pub backings: Vec<Backing>,
    /// A service's configuration.
    pub bundle: Option<Rc<Bundle>>,
}

#[derive(Clone)]
pub enum Backing {
    Volume(Name),
    Image(Rc<DiskImage>),
}

/// Read once and kept: its key comes from its hash, and must never encrypt other bytes.
pub struct BootImage {
    pub role: &'static str,
    pub bytes: Vec<u8>,
    pub sha256: Digest,
}

impl Plan {
    pub fn new(mut config: Config) -> Result<Self> {
        let read = |role, file: &LocalFile, limit| {
            BootImage::read(role, file, limit).map(Rc::new).context(file.place.clone())
        };
        let (kernel, ramdisk) = match config.boot.clone() {
            Boot::Grub | Boot::Service(Service::Stock(_)) => (None, None),
            Boot::Kernel { kernel, ramdisk, .. } => (
                Some(read("kernel", &kernel, MAX_KERNEL)?),
                ramdisk.map(|file| read("ramdisk", &file, MAX_RAMDISK)).transpose()?,
            ),
            Boot::Service(Service::Own(file)) => {
                let (place, path) = (&file.place, file.path.display());
                ensure!(
                    !file.path.is_dir(),
                    "{place}: {path} is a folder: `ssc sd build` it first"
                );
                let image = read("image", &file, MAX_RAMDISK)?;
                make_room(&mut config, &image).context(file.place)?;
                (None, Some(image))
            }
        };
        let backings = config.disks.iter().map(|disk| match &disk.source {
            Source::Volume(name) => Ok(Backing::Volume(name.clone())),
            Source::Image { path, format } => DiskImage::open(path, *format)
                .map(Rc::new)
                .map(Backing::Image)
                .context(disk.place.clone()),
        });
        let backings = backings.collect::<Result<_>>()?;
        let mut plan = Self { config, kernel, ramdisk, backings, bundle: None };
        if let Some(file) = plan.config.service_config.clone() {
            plan.bundle =
                Some(Rc::new(configuration(&file.path, plan.stock()).context(file.place)?));
        } else if plan.stock().is_some_and(|stock| stock.config_is_optional) {
            plan.bundle = Some(Rc::default());
        }
        plan.refuse_shared_writes()?;
        // No limit depends on the key, so this needs none of the tenant's.
        plan.spec(&SecretKey::generate()).check()?;
        Ok(plan)
    }

    pub fn stock(&self) -> Option<&'static Stock> {
        match &self.config.boot {
            Boot::Service(service) => service.stock(),
            _ => None,
        }
    }

    /// The request to domB, in which each local image has its writable volume's name.
    pub fn spec(&self, key: &SecretKey) -> Spec {
        let config = &self.config;
        let [kernel, ramdisk] = [&self.kernel, &self.ramdisk]
            .map(|image| image.as_ref().map(|image| image.describe(key)));
        let boot = match (&config.boot, kernel, ramdisk) {
            (Boot::Service(Service::Stock(name)), ..) => {
                spec::Boot::Service(spec::Service::Stock(name.clone()))
            }
            (_, Some(kernel), ramdisk) => {
                spec::Boot::Kernel { kernel, ramdisk, cmdline: self.cmdline().into() }
            }
            (_, None, Some(image)) => spec::Boot::Service(spec::Service::Own(image)),
            (_, None, None) => spec::Boot::Grub,
        };
        let disks = config.disks.iter().zip(&self.backings).map(|(disk, backing)| spec::Disk {
            vdev: disk.vdev,
            volume: match backing {
                Backing::Volume(name) => name.clone(),
                Backing::Image(image) => image.volume_name(key, ""),
            },
            writable: disk.writable,
            cdrom: disk.cdrom,
            through: disk.through.clone(),
        });
        let vifs = config.vifs.iter().enumerate().map(|(index, vif)| {
            let [a, b, c, ..] = key.derive("MAC", format!("{}/{index}", config.name).as_bytes());
            let (mut through, network) = (vif.through.clone(), vif.network.clone());
            through.extend((through.is_empty() && network.is_some()).then(routes::default_switch));
            spec::Vif { mac: vif.mac.unwrap_or(Mac::xen([a, b, c])), ip: vif.ip, through, network }
        });
        Spec {
            name: config.name.clone(),
            role: config.role,
            memory_mib: config.memory_mib,
            vcpus: config.vcpus,
            boot,
            disks: disks.collect(),
            vifs: vifs.collect(),
            on_poweroff: config.on_poweroff,
            on_reboot: config.on_reboot,
            on_crash: config.on_crash,
            on_watchdog: config.on_watchdog,
            vtpm: config.vtpm,
            parking: config.parkable.then(|| SaveKey::derive(key, Nonce::fresh())),
            checkpoints: (self.stock().filter(|stock| stock.name == checkpoint::IMAGE))
                .map(|_| checkpoint::Keys::derive(key, Nonce::fresh())),
        }
    }

    pub fn cmdline(&self) -> &str {
        match &self.config.boot {
            Boot::Kernel { cmdline, .. } => cmdline,
            Boot::Grub | Boot::Service(_) => "",
        }
    }

    /// `Spec::check` refuses this too, but knows no lines.
    fn refuse_shared_writes(&self) -> Result<()> {
        let disks: Vec<_> = self.config.disks.iter().zip(&self.backings).collect();
        for (index, (disk, backing)) in disks.iter().enumerate() {
            for (earlier, earlier_backing) in &disks[..index] {
                let same = match (backing, earlier_backing) {
                    (Backing::Volume(a), Backing::Volume(b)) => a == b,
                    (Backing::Image(a), Backing::Image(b)) => a.path() == b.path(),
                    _ => false,
                };
                ensure!(
                    !(same && (disk.writable || earlier.writable)),
                    "{}: {} has the same target as {}: give each its own, or make both read-only",
                    disk.place,
                    disk.vdev,
                    earlier.vdev
                );
            }
        }
        Ok(())
    }
}

/// For an SD that runs `stock`, or else an image of the tenant's own.
pub fn configuration(path: &Path, stock: Option<&Stock>) -> Result<Bundle> {
    if let Some(Stock { name, config: None, .. }) = stock {
        bail!("sd:{name} takes no configuration: remove `config`");
    }
    let bundle = bundle::load(path, stock.is_some())?;
    if stock.is_some_and(|stock| stock.name == routes::INTEGRITY) {
        protection::paths(&bundle)?;
    }
    Ok(bundle)
}

/// An image that does not fit is unpacked only in part, which is hard to tell from inside.
fn make_room(config: &mut Config, image: &BootImage) -> Result<()> {
    let (ample, given) = (image::memory_for(&image.bytes)?, config.memory_mib);
    if !config.memory_is_set {
        config.memory_mib = ample;
    } else if given < ample - SERVICE_MEMORY_MIB / 2 {
        warning(format_args!("the image may not fit in {given} MiB: set `memory` to {ample}"));
    }
    Ok(())
}

impl BootImage {
    fn read(role: &'static str, file: &LocalFile, limit: u64) -> Result<Self> {
        let name = file.path.display();
        let read = || {
            if !file.path.metadata()?.is_file() {
                return Err(io::Error::other("it is not a file"));
            }
            let mut bytes = Vec::new();
            File::open(&file.path)?.take(limit + 1).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        let bytes = read().map_err(|error| {
            anyhow!(
                "cannot read the {role} {name}: {error}\nPaths are on this machine, relative to \
                 the .cfg file's folder."
            )
        })?;
        ensure!(!bytes.is_empty(), "the {role} {name} is empty: get a whole copy");
        let most = format_size(limit);
        ensure!(bytes.len() as u64 <= limit, "the {role} {name} is too large: keep it to {most}");
        Ok(Self { role, sha256: Digest::of(&bytes), bytes })
    }

    pub fn describe(&self, key: &SecretKey) -> spec::Image {
        let key = ImageKey::derive(key, &self.sha256);
        spec::Image { sha256: self.sha256, size: self.bytes.len() as u64, key }
    }
}
