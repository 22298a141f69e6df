use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};

use crate::tenant::{Tenant, assert_has};

const SECRET: &[u8] = b"what the operator must not read.";
const KINDS: [&str; 4] = ["crypt", "vault", "crypt+vault", "vault+crypt"];

fn stored(tenant: &Tenant) -> Vec<u8> {
    tenant.host().volumes.values().flat_map(|(bytes, _)| bytes.clone()).collect()
}

fn is_exposed(tenant: &Tenant) -> bool {
    stored(tenant).windows(SECRET.len()).any(|window| window == SECRET)
}

fn exported(tenant: &Tenant) -> Vec<u8> {
    tenant.ok("volume export v out --replace");
    fs::read(tenant.path("out")).unwrap()
}

/// Returns the contents of the volume `v`.
fn import(tenant: &Tenant, mib: usize, options: &str) -> Vec<u8> {
    let contents = SECRET.repeat((mib << 20) / SECRET.len());
    tenant.write("in", &contents);
    tenant.ok(format!("volume import v in {options}").trim());
    contents
}

#[test]
fn a_sparse_image_is_encrypted_here_and_grows_and_comes_back() {
    for kinds in KINDS {
        let tenant = Tenant::logged_in();
        let file = File::create(tenant.path("in")).unwrap();
        file.set_len(16 << 20).and_then(|()| file.write_all_at(SECRET, (9 << 20) - 7)).unwrap();
        tenant.ok(&format!("volume import v in --for {kinds}"));
        assert!(!is_exposed(&tenant) && tenant.host().written < 1 << 19, "{kinds}");

        tenant.fails("volume resize v 8M", "can only grow");
        tenant.ok("volume resize v 20M");
        file.set_len(20 << 20).unwrap();
        assert!(exported(&tenant) == fs::read(tenant.path("in")).unwrap(), "{kinds}");
        assert_eq!(tenant.json("volume list")[0]["size"], 20 << 20);
    }
}

#[test]
fn rotation_encrypts_a_plain_volume() {
    let tenant = Tenant::logged_in();
    let contents = import(&tenant, 1, "");
    assert!(is_exposed(&tenant));
    tenant.fails("key rotate v", "add --for");
    tenant.ok("key rotate v --for vault");
    assert!(!is_exposed(&tenant) && exported(&tenant) == contents);
}

#[test]
fn a_rotation_that_is_cut_off_goes_on_from_where_it_was() {
    for kinds in ["crypt", "vault"] {
        let tenant = Tenant::logged_in();
        let contents = import(&tenant, 40, &format!("--for {kinds}"));
        let (old, start) = (tenant.json("key list")[0]["id"].clone(), tenant.host().written);
        for mib in [1, 36] {
            tenant.host().lies.cut_at = Some(start + (mib << 20));
            tenant.fails("key rotate v", "again to go on");
            tenant.fails("volume export v out", "half way to a new key");
        }
        tenant.host().lies.cut_at = None;
        let resumed = tenant.host().written;
        assert_has(&tenant.ok("key rotate v"), "taking up");
        assert!(tenant.host().written - resumed < 9 << 20);
        assert_ne!(tenant.json("key list")[0]["id"], old);
        assert!(exported(&tenant) == contents);
        assert_eq!(tenant.host().volumes.len(), 1);
    }
}

#[test]
fn a_rotation_whose_draft_is_lost_goes_back_to_the_old_key() {
    let tenant = Tenant::logged_in();
    let contents = import(&tenant, 2, "--for vault");
    let written = tenant.host().written;
    tenant.host().lies.cut_at = Some(written + (1 << 20));
    tenant.fails("key rotate v", "again to go on");
    tenant.host().volumes.retain(|name, _| !name.as_str().ends_with(".new"));
    tenant.fails("key rotate v", "keeps its key");
    assert!(exported(&tenant) == contents);
}

#[test]
fn a_failed_replacement_leaves_the_volume_and_its_key() {
    let tenant = Tenant::logged_in();
    let contents = import(&tenant, 1, "--for crypt");
    let written = tenant.host().written;
    tenant.host().lies.cut_at = Some(written + 9000);
    tenant.fails("volume import v initrd --replace", "out-of-space");
    assert!(exported(&tenant) == contents);
    assert_eq!(tenant.host().volumes.len(), 1);
}

#[test]
fn a_rollback_is_refused_until_it_is_accepted() {
    let tenant = Tenant::logged_in();
    let contents = import(&tenant, 1, "--for vault");
    let earlier = tenant.host().volumes.clone();
    tenant.ok("volume resize v 2M");
    tenant.host().volumes = earlier;
    for command in ["volume export v out", "key rotate v", "volume resize v 3M"] {
        tenant.fails(command, "rolled back");
    }
    tenant.ok("key rotate v --accept-rollback");
    assert!(exported(&tenant) == contents);
}

#[test]
fn the_keyring_moves_and_is_not_overwritten_unasked() {
    let tenant = Tenant::logged_in();
    let contents = import(&tenant, 1, "--for crypt");
    tenant.ok("key export keys");
    assert_eq!(fs::metadata(tenant.path("keys")).unwrap().permissions().mode() & 0o777, 0o600);
    fs::remove_file(tenant.path("home/keyring.json")).unwrap();
    assert_has(&tenant.ok("volume export v out"), "stays encrypted");
    tenant.fails("key rotate v --for crypt", "you lack its key");
    tenant.fails("volume import v in --replace", "you lack its key");

    let text = fs::read_to_string(tenant.path("keys")).unwrap();
    tenant.write("mailed", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    tenant.write("cut", &text[..text.len() / 2]);
    tenant.fails("key import cut", "not a whole file");
    tenant.ok("key import mailed");
    assert!(exported(&tenant) == contents);

    tenant.ok("key rotate v");
    tenant.fails("key import keys", "you have another key");
    assert!(exported(&tenant) == contents);
}
