//! What a tenant asks domB to build, and what domB signs about it.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use ssc_crypto::{Digest, ImageKey, Nonce, Statement};

use crate::domb::Role;
use crate::save::SaveKey;
use crate::units::format_size;
use crate::{Cause, DomId, Fault, Mac, Name, TenantId, Vdev, transit, vtpm};

pub const MAX_KERNEL: u64 = 128 << 20;
pub const MAX_RAMDISK: u64 = 1 << 30;
pub const MAX_CMDLINE: usize = 2047;
pub const MAX_VCPUS: u32 = 128;
pub const MAX_DISKS: usize = 16;
pub const MAX_VIFS: usize = 8;
/// The most SDs that one device may pass through.
pub const MAX_CHAIN: usize = 8;
pub const MIN_MEMORY_MIB: u32 = 32;
pub const MAX_MEMORY_MIB: u32 = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub name: Name,
    #[serde(default)]
    pub role: Role,
    pub memory_mib: u32,
    pub vcpus: u32,
    pub boot: Boot,
    pub disks: Vec<Disk>,
    pub vifs: Vec<Vif>,
    pub on_poweroff: Action,
    pub on_reboot: Action,
    pub on_crash: Action,
    pub on_watchdog: Action,
    /// Its stub, which [`vtpm::stub_of`] names, must be running.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub vtpm: bool,
    /// With it, the operator may park the VM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parking: Option<SaveKey>,
    /// For `sd:checkpoint`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoints: Option<crate::checkpoint::Keys>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Boot {
    Kernel {
        kernel: Image,
        ramdisk: Option<Image>,
        cmdline: String,
    },
    /// The release's PVH GRUB, which loads a kernel from the VM's own disks.
    Grub,
    /// The release's own kernel and SD agent, around the files of a service.
    Service(Service),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Service {
    /// `sd:NAME`, from the release.
    Stock(Name),
    /// An initramfs from `ssc sd build`.
    Own(Image),
}

/// An image in Sdom0's cache, where it is encrypted under `key` and named `key.cache_name()`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub sha256: Digest,
    pub size: u64,
    pub key: ImageKey,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disk {
    pub vdev: Vdev,
    pub volume: Name,
    pub writable: bool,
    pub cdrom: bool,
    /// The SDs between the VM and Sdom0, nearest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub through: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vif {
    pub mac: Mac,
    /// A wish, granted if the address is the tenant's and is free.
    pub ip: Option<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub through: Vec<Name>,
    /// A private network, which ends in the last of those SDs. Sdom0 is not told of such a vif.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<Name>,
}

/// One of a VM's devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Device {
    Disk(Vdev),
    Vif(usize),
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Disk(vdev) => vdev.fmt(f),
            Self::Vif(index) => write!(f, "vif{index}"),
        }
    }
}

/// Each device, with the SDs that it passes through.
pub fn routes<'a>(
    disks: &'a [Disk],
    vifs: &'a [Vif],
) -> impl Iterator<Item = (Device, &'a [Name])> {
    let vifs = vifs.iter().enumerate().map(|(index, vif)| (Device::Vif(index), &vif.through[..]));
    disks.iter().map(|disk| (Device::Disk(disk.vdev), &disk.through[..])).chain(vifs)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Destroy,
    Restart,
}

impl Spec {
    /// A small SD that runs one of the release's images.
    pub fn of_service(name: Name, image: Name, on_any_end: Action) -> Self {
        Self {
            name,
            role: Role::Sd,
            memory_mib: 128,
            vcpus: 1,
            boot: Boot::Service(Service::Stock(image)),
            disks: Vec::new(),
            vifs: Vec::new(),
            on_poweroff: on_any_end,
            on_reboot: on_any_end,
            on_crash: on_any_end,
            on_watchdog: on_any_end,
            vtpm: false,
            parking: None,
            checkpoints: None,
        }
    }

    pub fn stock(&self) -> Option<&Name> {
        match &self.boot {
            Boot::Service(Service::Stock(name)) => Some(name),
            _ => None,
        }
    }

    /// The tenant's own images, which must be in the host's cache.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        let images = match &self.boot {
            Boot::Kernel { kernel, ramdisk, .. } => [Some(kernel), ramdisk.as_ref()],
            Boot::Service(Service::Own(image)) => [Some(image), None],
            _ => [None, None],
        };
        images.into_iter().flatten()
    }

    /// Checks every limit that the types do not.
    pub fn check(&self) -> Result<(), Fault> {
        let require = |holds: bool, cause, detail: String| {
            if holds { Ok(()) } else { Err(Fault::new(cause, detail)) }
        };
        let within = |what: &str, value: usize, least: usize, most: usize| {
            let detail = format!("{what} must be from {least} to {most}, and is {value}");
            require((least..=most).contains(&value), Cause::OverLimit, detail)
        };
        let fits = |what: &str, image: &Image, most: u64| {
            let (size, limit) = (format_size(image.size), format_size(most));
            let detail = format!("the {what} is {size}, over the limit of {limit}");
            require(image.size <= most, Cause::OverLimit, detail)
        };
        let (least, most) = (MIN_MEMORY_MIB as usize, MAX_MEMORY_MIB as usize);
        within("memory, in MiB,", self.memory_mib as usize, least, most)?;
        within("the number of vCPUs", self.vcpus as usize, 1, MAX_VCPUS as usize)?;
        within("the number of disks", self.disks.len(), 0, MAX_DISKS)?;
        within("the number of network interfaces", self.vifs.len(), 0, MAX_VIFS)?;
        require(self.role != Role::Udom0, Cause::BadRequest, "only a login makes a Udom0".into())?;
        let detail = "only an offer that has been accepted makes an MTSD".into();
        require(self.role != Role::Mtsd, Cause::BadRequest, detail)?;
        if self.vtpm {
            let detail = "a service domain cannot have a vTPM".into();
            require(self.role == Role::UdomU, Cause::BadRequest, detail)?;
            vtpm::stub_of(&self.name)?;
        }
        match &self.boot {
            Boot::Service(service) => {
                let detail = "a service's image needs role = \"sd\"".into();
                require(self.role == Role::Sd, Cause::BadRequest, detail)?;
                if let Service::Own(image) = service {
                    fits("image", image, MAX_RAMDISK)?;
                }
                let (disks, detail) = match service {
                    Service::Stock(name) if name.as_str() == vtpm::IMAGE => {
                        (1, "sd:vtpm is not started by itself: set `vtpm = 1` on a VM")
                    }
                    _ => (0, "a service's image has no disks or network interfaces of its own"),
                };
                let vifs = usize::from(*service == Service::Stock(transit::image()));
                let bare = self.disks.len() == disks && self.vifs.len() <= vifs;
                require(bare, Cause::BadRequest, detail.into())?;
            }
            Boot::Kernel { kernel, ramdisk, cmdline } => {
                fits("kernel", kernel, MAX_KERNEL)?;
                ramdisk.iter().try_for_each(|image| fits("ramdisk", image, MAX_RAMDISK))?;
                within("the command line's length", cmdline.len(), 0, MAX_CMDLINE)?;
                let detail = "the command line holds a NUL byte".into();
                require(!cmdline.contains('\0'), Cause::BadRequest, detail)?;
            }
            Boot::Grub => {
                let detail = "a VM with no kernel needs a disk to boot from".into();
                require(!self.disks.is_empty(), Cause::BadRequest, detail)?;
            }
        }
        for (a, b) in pairs(&self.disks) {
            let detail = format!("the disks {} and {} overlap", a.vdev, b.vdev);
            require(!a.vdev.overlaps(b.vdev), Cause::BadRequest, detail)?;
            let detail = format!("volume {} is given twice, and is writable", a.volume);
            require(
                a.volume != b.volume || !(a.writable || b.writable),
                Cause::BadRequest,
                detail,
            )?;
        }
        for (device, through) in routes(&self.disks, &self.vifs) {
            within(&format!("the number of SDs behind {device}"), through.len(), 0, MAX_CHAIN)?;
            let loops = through.contains(&self.name) || pairs(through).any(|(a, b)| a == b);
            let detail = format!("{device} would pass through one domain twice");
            require(!loops, Cause::BadRequest, detail)?;
        }
        let stranded = self.vifs.iter().any(|vif| vif.network.is_some() && vif.through.is_empty());
        require(!stranded, Cause::BadRequest, "a private network needs a switch".into())?;
        for (a, b) in pairs(&self.vifs) {
            let detail = format!("two network interfaces have the MAC address {}", a.mac);
            require(a.mac != b.mac, Cause::BadRequest, detail)?;
        }
        Ok(())
    }
}

fn pairs<T>(items: &[T]) -> impl Iterator<Item = (&T, &T)> {
    items.iter().enumerate().flat_map(|(i, a)| items[i + 1..].iter().map(move |b| (a, b)))
}

/// domB's word on what it built and sealed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measurement {
    pub nonce: Nonce,
    pub tenant: TenantId,
    pub name: Name,
    pub domid: DomId,
    #[serde(default)]
    pub role: Role,
    pub memory_mib: u32,
    pub vcpus: u32,
    /// Whether `kernel` is the release's GRUB. What GRUB loads from disk is not measured.
    pub grub: bool,
    /// For [`Boot::Service`], the hash of the release's agent. `kernel` and `cmdline` are then the
    /// release's too, and `ramdisk` is the service's image.
    #[serde(default)]
    pub agent: Option<Digest>,
    /// The name of that image, if it is the release's.
    #[serde(default)]
    pub stock: Option<Name>,
    pub kernel: Digest,
    pub ramdisk: Option<Digest>,
    pub cmdline: String,
    pub disks: Vec<Disk>,
    pub vifs: Vec<Vif>,
    /// The keys of its vTPM, whose PCRs start with [`vtpm::events`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vtpm: Option<vtpm::Endorsement>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub parkable: bool,
    /// The save that its memory came from. The images are then those that the save names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored: Option<Nonce>,
}

impl Statement for Measurement {
    const KIND: &'static str = "VM measurement v1";
}

impl Measurement {
    pub fn differences(&self, spec: &Spec) -> Vec<&'static str> {
        // Spelt out, so that a new field cannot go unchecked. The caller sees to those that are
        // passed over.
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
            vtpm,
            parkable,
            restored: _,
        } = self;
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
        let agreement = [
            ("role", *role == spec.role),
            ("memory", *memory_mib == spec.memory_mib),
            ("vcpus", *vcpus == spec.vcpus),
            ("agent", agent.is_some() == matches!(spec.boot, Boot::Service(_))),
            ("stock image", stock.as_ref() == spec.stock()),
            ("kernel", same_kernel),
            ("ramdisk", same_ramdisk),
            ("cmdline", same_cmdline),
            ("disks", *disks == spec.disks),
            ("vifs", *vifs == spec.vifs),
            ("vtpm", vtpm.is_some() == spec.vtpm),
            ("parkable", *parkable == spec.parking.is_some()),
        ];
        agreement.into_iter().filter(|(_, agrees)| !agrees).map(|(field, _)| field).collect()
    }
}
