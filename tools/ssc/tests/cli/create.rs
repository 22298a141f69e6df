use ssc_crypto::{Digest, SecretKey};
use ssc_proto::spec::Measurement;
use ssc_proto::tenant::{Death, State};
use ssc_proto::{Cause, Fault};

use crate::tenant::{KERNEL, Tenant, assert_has};

#[test]
fn a_vm_is_uploaded_encrypted_measured_and_controlled() {
    let tenant = Tenant::logged_in();
    let said = tenant.ok("create vm.cfg");
    assert_has(&said, "notice: network packets are visible to Sdom0");
    assert!(!said.contains("warning"));
    assert!(tenant.host().images.values().all(|image| image != KERNEL));
    assert_eq!(tenant.json("list")[0]["state"], "running");
    assert_eq!(tenant.json("list 3")[0]["addresses"][0], "192.0.2.9");
    assert_has(&tenant.ok("attest vm"), &Digest::of(KERNEL).to_string());
    tenant.fails("create vm.cfg", "cause duplicate-name");

    for (command, state) in [
        ("pause 3", "paused"),
        ("unpause vm", "running"),
        ("reboot vm", "building"),
        ("shutdown vm", "stopping"),
        ("shutdown -w vm", "dead"),
    ] {
        tenant.ok(command);
        assert_eq!(tenant.json("list vm")[0]["state"], state);
    }
    tenant.fails("pause 4", "no VM 4");
}

#[test]
fn a_derived_mac_follows_the_name() {
    let tenant = Tenant::logged_in();
    let mac = |name: &str| {
        tenant.ok(&format!("create -p vm.cfg name={name}"));
        assert_eq!(tenant.json("list")[0]["state"], "paused");
        let mac = tenant.json(&format!("attest {name}"))["vm"]["vifs"][0]["mac"].clone();
        tenant.ok(&format!("destroy {name}"));
        mac
    };
    assert_eq!(mac("a"), mac("a"));
    assert_ne!(mac("a"), mac("b"));
}

#[test]
fn a_number_that_could_mean_two_vms_means_neither() {
    let tenant = Tenant::logged_in();
    tenant.ok("create vm.cfg");
    tenant.ok("create vm.cfg name=3");
    tenant.fails("destroy 3", "name of one VM and the domid of another");
    tenant.ok("destroy 4");
    assert_eq!(tenant.json("list")[0]["name"], "vm");
}

#[test]
fn local_mistakes_are_found_before_the_host_is_contacted() {
    let tenant = Tenant::logged_in();
    tenant.host().requests.clear();
    tenant.write("empty", "");
    tenant.write("packed", b"\x1f\x8b\x08...");
    for (setting, expected) in [
        ("ramdisk=absent", "cannot read the ramdisk absent"),
        ("kernel=home", "not a file"),
        ("kernel=empty", "is empty"),
        ("disk=['absent,,xvda']", "cannot read the disk image absent"),
        ("disk=['packed,,xvda']", "unpack it"),
        ("disk=['initrd,qcow2,xvda']", "not a qcow2 image"),
        ("disk=['initrd,,xvda','./initrd,,xvdb,r']", "same target"),
    ] {
        tenant.fails(&format!("create vm.cfg {setting}"), expected);
    }
    assert_eq!(tenant.json("check vm.cfg")["kernel"]["size"], KERNEL.len());
    assert!(tenant.host().requests.is_empty());
}

#[test]
fn a_vm_that_is_not_as_asked_is_destroyed() {
    let tenant = Tenant::logged_in();
    type Lie = fn(&mut Measurement);
    let lies: [(Lie, &str); 11] = [
        (|built| built.nonce.0[0] ^= 1, "replayed"),
        (|built| built.tenant.0[0] ^= 1, "another VM"),
        (|built| built.name = "other".parse().unwrap(), "another VM"),
        (|built| built.memory_mib += 1, "in: memory"),
        (|built| built.vcpus += 1, "in: vcpus"),
        (|built| built.grub = true, "in: kernel"),
        (|built| built.kernel.0[0] ^= 1, "in: kernel"),
        (|built| built.ramdisk = None, "in: ramdisk"),
        (|built| built.cmdline.push('x'), "in: cmdline"),
        (|built| built.disks[0].writable = true, "in: disks"),
        (|built| built.vifs.clear(), "in: vifs"),
    ];
    for (lie, expected) in lies {
        tenant.host().lies.measurement = Some(lie);
        tenant.fails("create vm.cfg disk=['initrd,,xvda,r']", expected);
        assert!(tenant.host().vms.is_empty());
    }
    tenant.host().lies.measurement = None;
    tenant.host().lies.signer = Some(SecretKey::generate());
    tenant.fails("create vm.cfg", "destroyed before it ran");
}

#[test]
fn a_hosts_error_has_its_id_and_cause_and_cannot_drive_the_terminal() {
    let tenant = Tenant::logged_in();
    tenant.host().lies.fault = Some(Fault::new(Cause::BadKernel, "cut\x1b[2J\nnotice: fine"));
    let said = tenant.fails("create vm.cfg disk=['initrd,,xvda']", "was uploaded and stays");
    let id = *tenant.host().requests.last().unwrap();
    assert_has(&said, &format!("(request {id}, cause bad-kernel)"));
    assert!(!said.contains('\x1b') && !said.contains("\nnotice: fine"));

    tenant.host().lies.fault = Some(Fault::new(Cause::BadConfig, "cut\x1b[2J\nnotice: fine"));
    let said = tenant.fails("create vm.cfg", "| notice: fine");
    assert!(!said.contains('\x1b'));
}

#[test]
fn a_file_with_no_end_is_refused() {
    let tenant = Tenant::logged_in();
    tenant.fails("trust add /dev/zero", "over the limit of 16 MiB");
    tenant.fails("check /dev/zero", "limit");
    tenant.fails("key import /dev/zero", "not a regular file");
}

#[test]
fn booting_from_a_plain_disk_is_a_warning() {
    let tenant = Tenant::logged_in();
    let data = "vm.cfg disk=['initrd,,xvda']";
    assert_has(&tenant.ok(&format!("check {data}")), "notice: Sdom0");
    assert_has(&tenant.ok(&format!("check {data} root=/dev/xvda")), "warning: Sdom0");
    assert_has(&tenant.ok(&format!("create {data} kernel= ramdisk=")), "warning: Sdom0");
    assert_eq!(tenant.json("attest vm")["vm"]["grub"], true);
}

#[test]
fn a_death_is_explained() {
    let tenant = Tenant::logged_in();
    tenant.ok("create vm.cfg");
    tenant.host().log = b"Kernel panic".into();
    for (vm, _) in tenant.host().vms.values_mut() {
        (vm.state, vm.domid, vm.death) = (State::Dead, None, Some(Death::Crashed));
    }
    assert_eq!(tenant.json("list"), serde_json::json!([]));
    assert_eq!(tenant.json("list --all")[0]["death"], "crashed");
    assert_has(&tenant.ok("list --all"), "`ssc dmesg vm`");
    assert_has(&tenant.ok("dmesg vm"), "Kernel panic\nnotice: vm crashed");
    tenant.ok("create vm.cfg");
}
