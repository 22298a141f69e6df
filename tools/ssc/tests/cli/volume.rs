use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;

use ssc_proto::{Cause, Fault};

use crate::tenant::{Tenant, assert_has};

fn contents(tenant: &Tenant) -> Vec<Vec<u8>> {
    tenant.host().volumes.values().map(|(bytes, _)| bytes.clone()).collect()
}

fn qemu_img(tenant: &Tenant, words: &str) {
    let run = Command::new("qemu-img").args(words.split(' ')).current_dir(tenant.path("")).output();
    assert!(run.unwrap().status.success());
}

#[test]
fn a_sparse_image_returns_sparse_and_in_whole_sectors() {
    let tenant = Tenant::logged_in();
    let file = File::create(tenant.path("in.img")).unwrap();
    for offset in [5, (3 << 20) - 2, 9 << 20] {
        file.write_all_at(b"data", offset).unwrap();
    }
    tenant.ok("volume import v in.img");
    tenant.fails("volume import v in.img", "--replace");
    tenant.ok("volume import v in.img --replace");
    tenant.ok("volume export v out.img");

    let mut expected = fs::read(tenant.path("in.img")).unwrap();
    expected.resize((9 << 20) + 512, 0);
    assert!(fs::read(tenant.path("out.img")).unwrap() == expected);
    assert!(fs::metadata(tenant.path("out.img")).unwrap().blocks() * 512 < 1 << 20);

    tenant.ok("volume delete v");
    tenant.ok("volume create w 1000B");
    assert_eq!(tenant.json("volume list")[0]["size"], 1024);
    tenant.ok("volume resize w 1M");
    assert_has(&tenant.ok("volume list"), "1 MiB");
}

#[test]
fn a_failed_export_leaves_the_old_file() {
    let tenant = Tenant::logged_in();
    tenant.ok("volume import v initrd");
    tenant.write("backup", "old");
    let files = || fs::read_dir(tenant.path("")).unwrap().count();
    let before = files();
    tenant.fails("volume export v backup", "already exists");
    tenant.host().lies.cut_export = true;
    tenant.fails("volume export v backup --replace", "cause unreachable");
    assert_eq!((fs::read(tenant.path("backup")).unwrap(), files()), (b"old".into(), before));
}

#[test]
fn a_refusal_in_mid_upload_is_reported_as_such() {
    let tenant = Tenant::logged_in();
    tenant.write("noise", ssc_crypto::random::<{ 1 << 19 }>().repeat(64));
    tenant.host().lies.fault = Some(Fault::new(Cause::OutOfSpace, "full"));
    tenant.fails("volume import v noise", "cause out-of-space");
}

#[test]
fn a_guests_writes_outlast_any_change_to_the_local_file() {
    let tenant = Tenant::logged_in();
    let cycle = |access: &str| {
        let said = tenant.ok(&format!("create vm.cfg disk=['_é.img,,xvda,{access}']"));
        tenant.ok("destroy vm");
        said
    };
    tenant.write("_é.img", [1; 512]);
    cycle("w");
    tenant.host().volumes.values_mut().for_each(|(bytes, _)| bytes.fill(2));
    tenant.write("_é.img", [1; 512]);
    assert_has(&cycle("w"), "notice: reusing volume");
    tenant.write("_é.img", [3; 512]);
    assert_has(&cycle("w"), "has changed since it was uploaded");
    assert_has(&cycle("r"), "has changed since it was uploaded");
    assert_eq!(contents(&tenant), [[2; 512]]);
}

#[test]
fn a_changed_seed_is_uploaded_again() {
    let tenant = Tenant::logged_in();
    for seed in [[1; 512], [2; 512]] {
        tenant.write("seed.iso", seed);
        tenant.ok("create vm.cfg disk=['seed.iso,,xvdb,cdrom']");
        tenant.ok("destroy vm");
        assert_eq!(contents(&tenant), [seed]);
    }
}

#[test]
fn a_volume_must_exist_and_have_one_writer() {
    let tenant = Tenant::logged_in();
    let create = "create vm.cfg disk=['volume:v,,xvda']";
    tenant.fails(create, "no volume v");
    assert!(tenant.host().images.is_empty());
    tenant.ok("volume create v 1M");
    tenant.ok(create);
    tenant.fails(&format!("{create} name=second"), "cause in-use");
}

#[test]
fn qcow2_is_converted_unless_it_is_cut_short_or_names_other_files() {
    let tenant = Tenant::logged_in();
    let raw = [&[0; 1 << 20][..], &[5; 1 << 20]].concat();
    tenant.write("raw", &raw);
    qemu_img(&tenant, "convert -f raw -O qcow2 raw plain");
    tenant.ok("volume import v plain");
    assert!(contents(&tenant) == [raw]);

    qemu_img(&tenant, "create -f qcow2 -F raw -b raw backed");
    tenant.fails("volume import w backed", "has a backing file");
    qemu_img(&tenant, "create -f qcow2 -o data_file=elsewhere split 1M");
    tenant.fails("volume import w split", "has an external data file");
    tenant.write("short", &fs::read(tenant.path("plain")).unwrap()[..1 << 19]);
    tenant.fails("volume import w short", "is damaged");
    assert_has(&tenant.ok("volume import w backed --format raw"), "looks like qcow2");
}
