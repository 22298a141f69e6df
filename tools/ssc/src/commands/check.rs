//! `check`, which is also the first half of `create`.

use anyhow::Result;
use serde_json::{Value, json};
use ssc_proto::domb::Role;
use ssc_xlcfg::{Boot, Format, Level, Service};

use crate::cli::{ConfigFile, Style};
use crate::local::plan::{Backing, BootImage, Plan};
use crate::output;

pub fn check(source: &ConfigFile, style: Style) -> Result<()> {
    let plan = plan(source)?;
    if style.json {
        return output::json(&describe(&plan));
    }
    let config = &plan.config;
    let kind = match (&config.boot, config.role) {
        (Boot::Service(Service::Stock(name)), _) => format!(", an SD from sd:{name}"),
        (Boot::Service(Service::Own(file)), _) => format!(", an SD from {}", file.path.display()),
        (_, Role::Sd) => ", an SD with no agent".into(),
        _ => String::new(),
    };
    output::say(format_args!(
        "{} is valid: {}{kind}, memory {} MiB, vCPUs {}, disks {}, vifs {}",
        source.file.display(),
        config.name,
        config.memory_mib,
        config.vcpus,
        config.disks.len(),
        config.vifs.len()
    ))
}

/// Reads the file and all that it names, and says whatever the tenant should know of them.
pub fn plan(source: &ConfigFile) -> Result<Plan> {
    let config = ssc_xlcfg::load(&source.file, &source.overrides)?;
    for remark in &config.remarks {
        match remark.level {
            Level::Notice => output::notice(remark),
            Level::Warning => output::warning(remark),
        }
    }
    let plan = Plan::new(config)?;
    disclose(&plan);
    Ok(plan)
}

/// Says what the operator can see of this VM.
fn disclose(plan: &Plan) {
    let vdevs: Vec<_> = plan.config.disks.iter().map(|disk| disk.vdev.to_string()).collect();
    if !vdevs.is_empty() {
        let vdevs = vdevs.join(", ");
        let exposure = format!("Sdom0 (the operator) can read and alter a plain disk ({vdevs})");
        if plan.kernel.is_none() || roots_on_disk(plan.cmdline()) {
            output::warning(format_args!(
                "{exposure}; this VM boots from one, so the operator can change the code it runs"
            ));
        } else {
            output::notice(exposure);
        }
    }
    if !plan.config.vifs.is_empty() {
        output::notice("network packets are visible to Sdom0 unless the guest encrypts them");
    }
}

fn roots_on_disk(cmdline: &str) -> bool {
    let root = cmdline.split_whitespace().rev().find_map(|word| word.strip_prefix("root="));
    root.is_some_and(|root| !root.starts_with("/dev/ram") && root != "/dev/nfs")
}

fn describe(plan: &Plan) -> Value {
    let config = &plan.config;
    let image = |image: &BootImage| json!({ "sha256": image.sha256, "size": image.bytes.len() });
    let disks = config.disks.iter().zip(&plan.backings).map(|(disk, backing)| {
        let (volume, image) = match backing {
            Backing::Volume(name) => (Some(name), None),
            Backing::Image(image) => (None, Some(image)),
        };
        let image = image.map(|image| {
            let format = if image.format == Format::Raw { "raw" } else { "qcow2" };
            json!({ "path": image.path().to_string_lossy(), "format": format, "size": image.size })
        });
        let (vdev, writable, cdrom) = (disk.vdev, disk.writable, disk.cdrom);
        json!({ "vdev": vdev, "writable": writable, "cdrom": cdrom, "volume": volume, "image": image })
    });
    let vifs = config.vifs.iter().map(|vif| json!({ "mac": vif.mac, "ip": vif.ip }));
    let (boot, stock) = match &config.boot {
        Boot::Kernel { .. } => ("kernel", None),
        Boot::Grub => ("grub", None),
        Boot::Service(Service::Stock(name)) => ("service", Some(name)),
        Boot::Service(Service::Own(_)) => ("service", None),
    };
    json!({
        "name": config.name,
        "role": config.role,
        "memory_mib": config.memory_mib,
        "vcpus": config.vcpus,
        "boot": boot,
        "stock": stock,
        "kernel": plan.kernel.as_ref().map(image),
        "ramdisk": plan.ramdisk.as_ref().map(image),
        "cmdline": plan.cmdline(),
        "disks": disks.collect::<Vec<_>>(),
        "vifs": vifs.collect::<Vec<_>>(),
        "on_poweroff": config.on_poweroff,
        "on_reboot": config.on_reboot,
        "on_crash": config.on_crash,
        "on_watchdog": config.on_watchdog,
    })
}
