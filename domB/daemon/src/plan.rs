//! All that goes into a domain, the same at each of its boots.

use ssc_proto::domb::Role;
use ssc_proto::node::File;
use ssc_proto::spec::{Boot, Disk, Service, Spec, Vif};
use ssc_proto::{Fault, Name};
use ssc_xen::Resources;

use crate::host::Tenant;
use crate::images::{Release, Source};
use crate::wiring::MAX_PIPES;

/// So that an SD can take up its forerunner's rings, however many vCPUs each has.
const ONE_QUEUE: &str = "xen_blkback.max_queues=1 xen_netback.max_queues=1";

pub struct Plan {
    pub tenant: &'static Tenant,
    pub role: Role,
    /// None for a Udom0.
    pub name: Option<Name>,
    pub memory_mib: u32,
    pub vcpus: u32,
    pub kernel: Source,
    pub ramdisk: Option<Source>,
    /// Appended to the ramdisk.
    pub agent: Option<Source>,
    pub cmdline: String,
    pub disks: Vec<Disk>,
    pub vifs: Vec<Vif>,
}

impl Plan {
    pub fn of(release: &Release, tenant: &'static Tenant, spec: &Spec) -> Result<Self, Fault> {
        let cached = |what, image| Source::cached(what, tenant.id, image);
        let (kernel, ramdisk, agent, cmdline) = match &spec.boot {
            Boot::Kernel { kernel, ramdisk, cmdline } => (
                cached("cached kernel", kernel),
                ramdisk.as_ref().map(|image| cached("cached ramdisk", image)),
                None,
                cmdline.clone(),
            ),
            Boot::Grub => {
                (Source::released("PVH GRUB", File::Grub, release.grub), None, None, String::new())
            }
            Boot::Service(service) => (
                Source::released("SD kernel", File::SdKernel, release.sd_kernel),
                Some(match service {
                    Service::Stock(name) => release.stock_sd(name)?,
                    Service::Own(image) => cached("cached SD image", image),
                }),
                Some(Source::released("SD agent", File::SdAgent, release.sd_agent)),
                format!("{} {ONE_QUEUE} console=hvc0", ssc_init::CMDLINE),
            ),
        };
        let Spec { name, role, memory_mib, vcpus, disks, vifs, .. } = spec.clone();
        let name = Some(name);
        Ok(Self {
            tenant,
            role,
            name,
            memory_mib,
            vcpus,
            kernel,
            ramdisk,
            agent,
            cmdline,
            disks,
            vifs,
        })
    }

    pub fn resources(&self) -> Resources {
        // Each device can fill a few frames of grants on each of its queues.
        let pipes = if self.role == Role::Sd { MAX_PIPES } else { 0 };
        let queues = (self.disks.len() + self.vifs.len() + pipes) as u32 * self.vcpus.min(8);
        Resources {
            domid: None,
            vcpus: self.vcpus,
            grant_frames: 32 + 4 * queues,
            // A frame tracks 256 mappings: 65 for each of Udom0's links, 1100 for a disk's queue.
            maptrack_frames: match self.role {
                Role::Udom0 => 40,
                Role::Sd => 5 * queues,
                Role::UdomU => 0,
            },
            event_channels: 1024 + 8 * self.vcpus,
        }
    }
}
