//! `check`, which is also the first half of `create` and `apply`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use ssc_proto::Name;
use ssc_proto::domb::Role;
use ssc_xlcfg::{Boot, Format, Level, Remark, Service};

use crate::cli::{ConfigFile, Style};
use crate::local::deployment::Deployment;
use crate::local::plan::{Backing, BootImage, Plan};
use crate::output;

pub fn check(source: &ConfigFile, style: Style) -> Result<()> {
    if is_program(&source.file) {
        ensure!(source.overrides.is_empty(), "KEY=VALUE is only for a .cfg file");
        return check_program(&source.file, style);
    }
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

pub fn is_program(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ssc"))
}

fn check_program(file: &Path, style: Style) -> Result<()> {
    let Deployment { plans, grants, .. } = deployment(file)?;
    if style.json {
        return output::json(
            &json!({ "vms": plans.iter().map(describe).collect::<Vec<_>>(), "grants": grants }),
        );
    }
    let sds = plans.iter().filter(|plan| plan.config.role == Role::Sd).count();
    let (file, vms, grants) = (file.display(), plans.len() - sds, grants.len());
    output::say(format_args!("{file} is valid: VMs {vms}, service domains {sds}, grants {grants}"))
}

/// Reads the file and all that it names, and says whatever the tenant should know of them.
pub fn plan(source: &ConfigFile) -> Result<Plan> {
    ensure!(
        !is_program(&source.file),
        "{0} is a program: run `ssc apply {0}`",
        source.file.display()
    );
    let config = ssc_xlcfg::load(&source.file, &source.overrides)?;
    config.remarks.iter().for_each(remark);
    let plan = Plan::new(config)?;
    // What an SD hides is not known without its host.
    disclose(&plan, |through, _| through.is_empty());
    Ok(plan)
}

/// As [`plan`], for a program.
pub fn deployment(file: &Path) -> Result<Deployment> {
    let is_config = file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cfg"));
    ensure!(
        !is_config,
        "{0} is one VM's file, and no program: run `ssc create {0}`",
        file.display()
    );
    let deployment = Deployment::load(file)?;
    let stocks =
        deployment.plans.iter().filter_map(|plan| Some((&plan.config.name, plan.stock()?.name)));
    let stocks: BTreeMap<_, _> = stocks.collect();
    let shows = |through: &[Name], hiders: &[&str]| {
        through.iter().all(|sd| stocks.get(sd).is_some_and(|stock| !hiders.contains(stock)))
    };
    let (mut said, mut disclosed) = (BTreeSet::new(), BTreeSet::new());
    for plan in &deployment.plans {
        plan.config.remarks.iter().filter(|new| said.insert(new.to_string())).for_each(remark);
        // Many VMs may come from one file.
        let places: Vec<_> =
            plan.config.disks.iter().map(|disk| (&disk.place, &disk.through)).collect();
        if disclosed.insert((
            places,
            plan.config.vifs.iter().map(|vif| shows(&vif.through, &["tls"])).collect::<Vec<_>>(),
        )) {
            disclose(plan, shows);
        }
    }
    Ok(deployment)
}

fn remark(remark: &Remark) {
    match remark.level {
        Level::Notice => output::notice(remark),
        Level::Warning => output::warning(remark),
    }
}

/// Says what the operator can see of this VM. `shows` tells whether a chain has none of some images.
fn disclose(plan: &Plan, shows: impl Fn(&[Name], &[&str]) -> bool) {
    let plain = plan.config.disks.iter().filter(|disk| shows(&disk.through, &["crypt", "vault"]));
    let vdevs: Vec<_> = plain.map(|disk| disk.vdev.to_string()).collect();
    let is_first =
        plan.config.disks.first().is_some_and(|first| vdevs.contains(&first.vdev.to_string()));
    if !vdevs.is_empty() {
        let vdevs = vdevs.join(", ");
        let exposure = format!("Sdom0 (the operator) can read and alter a plain disk ({vdevs})");
        if is_first && (plan.kernel.is_none() || roots_on_disk(plan.cmdline())) {
            output::warning(format_args!(
                "{exposure}; this VM boots from one, so the operator can change the code it runs"
            ));
        } else {
            output::notice(exposure);
        }
    }
    if plan.config.vtpm && plan.kernel.is_none() {
        output::warning(
            "the vTPM's PCRs hold GRUB, and not what it loads, so whoever can alter the disk can unseal \
             the VM's secrets: set `kernel` to have it measured",
        );
    }
    if plan.config.vifs.iter().any(|vif| vif.network.is_none() && shows(&vif.through, &["tls"])) {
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
        json!({ "vdev": vdev, "writable": writable, "cdrom": cdrom, "volume": volume, "image": image, "through": disk.through })
    });
    let vifs = config.vifs.iter().map(|vif| json!({ "mac": vif.mac, "ip": vif.ip, "through": vif.through, "network": vif.network }));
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
        "kernel": plan.kernel.as_deref().map(image),
        "ramdisk": plan.ramdisk.as_deref().map(image),
        "cmdline": plan.cmdline(),
        "disks": disks.collect::<Vec<_>>(),
        "vifs": vifs.collect::<Vec<_>>(),
        "vtpm": config.vtpm,
        "parkable": config.parkable,
        "on_poweroff": config.on_poweroff,
        "on_reboot": config.on_reboot,
        "on_crash": config.on_crash,
        "on_watchdog": config.on_watchdog,
    })
}
