//! `attest`, and the checks on what domB signs about a VM.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;
use ssc_crypto::{Digest, Nonce, Signed};
use ssc_proto::domb::Role;
use ssc_proto::spec::{Disk, Measurement, Vif};
use ssc_proto::tenant::{Request, VmOp};
use ssc_proto::{Name, printable, vtpm};

use super::{login, vm};
use crate::cli::Style;
use crate::failure::Failure;
use crate::home::Home;
use crate::host::Udom0;
use crate::local::draft::Draft;
use crate::output::{self, field};

pub fn attest(
    home: &Home,
    udom0: &Udom0,
    vm: Option<Name>,
    ek: Option<&Path>,
    style: Style,
) -> Result<()> {
    let mut session = udom0.session.clone();
    session.host = match same_host(home, udom0) {
        Ok(host) => host,
        Err(error) => {
            // A host that cannot be reached has proved nothing against itself.
            if error.downcast_ref().is_some_and(|failure: &Failure| failure.cause.is_none()) {
                home.forget_session(&udom0.address)?;
            }
            return Err(error);
        }
    };
    let measurement = match vm {
        None => udom0.vms().map(|_| None)?,
        Some(vm) => Some(measure(udom0, &vm::resolve(udom0, vm)?)?),
    };
    let with_vtpm = measurement.as_ref().and_then(|vm| Some((vm, vm.vtpm.as_ref()?)));
    if let Some(file) = ek {
        let (_, keys) = with_vtpm.context("that VM has no vTPM: create it with `vtpm = 1`")?;
        Draft::new(file, true)?.commit_as(&keys.rsa)?;
    }
    if style.json {
        let (host, udom0_key) = (session.host, session.tls_key);
        let mut object = json!({ "host": host, "udom0_key": udom0_key, "vm": measurement });
        if session.dashboard.is_some() {
            object["dashboard"] = true.into();
        }
        if let Some((vm, _)) = with_vtpm {
            object["vm"]["vtpm"]["pcrs"] = json!(first_pcrs(vm));
        }
        return output::json(&object);
    }
    login::show(&session)?;
    measurement.iter().try_for_each(show)
}

pub fn same_host(home: &Home, udom0: &Udom0) -> Result<ssc_attest::AttestedHost> {
    let host = login::attest_host(home, &udom0.address)?;
    let (expected, actual) = (udom0.session.host.domb_key, host.domb_key);
    if actual != expected {
        anyhow::bail!(Failure::distrust(format_args!(
            "this is not the domB that you logged in to\n  expected  {expected}\n  actual    \
             {actual}\nThe host has rebooted, or another has answered: run `ssc login` again."
        )));
    }
    Ok(host)
}

pub fn measure(udom0: &Udom0, name: &Name) -> Result<Measurement, Failure> {
    let nonce = Nonce::fresh();
    let signed = udom0.call(Request::Vm(VmOp::Attest { name: name.clone(), nonce }))?;
    authentic(udom0, &signed, name, nonce)
}

/// The measurement, if the attested domB has just signed it about this tenant's VM of this name.
pub fn authentic(
    udom0: &Udom0,
    signed: &Signed<Measurement>,
    name: &Name,
    nonce: Nonce,
) -> Result<Measurement, Failure> {
    let why = match signed.verify(&udom0.session.notary()) {
        Err(error) => error.to_string(),
        Ok(stale) if stale.nonce != nonce => "the VM's measurement is replayed".into(),
        Ok(other) if other.tenant != udom0.tenant() || other.name != *name => {
            "the measurement is of another VM".into()
        }
        Ok(measurement) => return Ok(measurement),
    };
    Err(Failure::distrust(format_args!("{why}\nDo not use this host; tell the provider.")))
}

/// As the guest finds them at each boot.
fn first_pcrs(vm: &Measurement) -> BTreeMap<u8, Digest> {
    let extended = |(pcr, event): (u8, Digest)| (pcr, Digest::of(&[[0; 32], event.0].concat()));
    vtpm::events(vm.kernel, vm.ramdisk, &vm.cmdline).map(extended).into()
}

fn show(vm: &Measurement) -> Result<()> {
    let Measurement { name, domid, memory_mib, vcpus, kernel, .. } = vm;
    field("VM", format_args!("{name}, domid {domid}, as measured and sealed by domB"))?;
    field("Role", vm.role)?;
    field("Size", format_args!("memory {memory_mib} MiB, vCPUs {vcpus}"))?;
    if vm.grub {
        field("Kernel", format_args!("{kernel} (PVH GRUB; what it loads is not measured)"))?;
    } else if let Some(agent) = vm.agent {
        let kind = if vm.role == Role::Mtsd { "mtsd" } else { "sd" };
        let origin = vm.stock.as_ref().map_or("your own".into(), |name| format!("{kind}:{name}"));
        let image = vm.ramdisk.map_or("none".into(), |hash| hash.to_string());
        field("Kernel", format_args!("{kernel} (the release's)"))?;
        field("Agent", format_args!("{agent} (the release's)"))?;
        field("Image", format_args!("{image} ({origin})"))?;
        field("Cmdline", printable(&vm.cmdline))?;
    } else {
        field("Kernel", kernel)?;
        field("Ramdisk", vm.ramdisk.map_or("none".into(), |hash| hash.to_string()))?;
        field("Cmdline", printable(&vm.cmdline))?;
    }
    if let Some(keys) = &vm.vtpm {
        field("vTPM", format_args!("RSA endorsement key {}, by SHA-256", Digest::of(&keys.rsa)))?;
        first_pcrs(vm).iter().try_for_each(|(pcr, value)| field(&format!("PCR {pcr}"), value))?;
    }
    if let Some(save) = vm.restored {
        field("Restored", format_args!("from save {save:.16}, which names the images above"))?;
    }
    if vm.parkable {
        field("Operator", "may park it")?;
    }
    show_devices(&vm.disks, &vm.vifs)
}

pub fn show_devices(disks: &[Disk], vifs: &[Vif]) -> Result<()> {
    for disk in disks {
        let access = if disk.writable { "writable" } else { "read-only" };
        let (vdev, volume) = (disk.vdev, &disk.volume);
        let way = way(&disk.through);
        field(
            "Disk",
            format_args!("{vdev}, volume {volume}{way}, {access} (contents not measured)"),
        )?;
    }
    vifs.iter().try_for_each(|vif| {
        let network = vif.network.as_ref().map(|name| format!(" to the private network {name}"));
        field(
            "Vif",
            format_args!("{}{}{}", vif.mac, way(&vif.through), network.unwrap_or_default()),
        )
    })
}

/// To follow a device's name. Empty for one that Sdom0 serves itself.
pub fn way(through: &[Name]) -> String {
    let names: Vec<_> = through.iter().map(Name::as_str).collect();
    if names.is_empty() { String::new() } else { format!(" through {}", names.join("+")) }
}
