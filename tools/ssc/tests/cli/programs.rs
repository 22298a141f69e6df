use std::fs;

use ssc_proto::sd::Parcel;

use crate::tenant::{Tenant, assert_has};

const PROGRAM: &str = r#"VM vm, fw, crypt, scan;
vm.image = "vm.cfg"; crypt.image = "sd:crypt"; scan.image = "sd:memscan";
fw.image = "sd:firewall"; fw.config = "rules";
SET_BACKEND(fw, vm.vif0, NETWORK, MAY_COLOCATE);
SET_BACKEND(crypt, vm, STORAGE, MUST_COLOCATE);
GRANT_PRIVILEGE(scan, vm, KERN_MEM);
"#;

pub fn tenant() -> Tenant {
    let tenant = Tenant::logged_in();
    let config = fs::read_to_string(tenant.path("vm.cfg")).unwrap();
    tenant.write("vm.cfg", config + "; disk=['data,raw,xvda,rw']");
    tenant.write("data", [7; 8192]);
    tenant.write("rules", "first");
    tenant.write("p.ssc", PROGRAM);
    tenant
}

fn steps(said: &str) -> Vec<&str> {
    said.lines().filter_map(|line| line.strip_prefix("-> ")).collect()
}

#[test]
fn apply_starts_the_vm_last_and_then_does_only_what_has_changed() {
    let tenant = tenant();
    assert_has(
        &tenant.ok("apply p.ssc --dry-run"),
        "Would create vm, xvda through crypt, vif0 through fw",
    );
    assert!(tenant.host().vms.is_empty() && tenant.host().volumes.is_empty());

    let said = tenant.ok("apply p.ssc");
    assert!(steps(&said).ends_with(&["grant scan KERN_MEM over vm", "start vm"]), "{said}");
    assert!(
        tenant.host().volumes.values().all(|(bytes, _)| !bytes.windows(8).any(|run| run == [7; 8]))
    );
    let is_key =
        |(sd, parcel, _): &(_, _, _)| matches!(parcel, Parcel::Key(_)).then(|| format!("{sd}"));
    assert_eq!(
        tenant.host().delegated.parcels.iter().filter_map(is_key).collect::<Vec<_>>(),
        ["crypt"]
    );
    assert_has(&tenant.ok("apply p.ssc"), "Nothing to do");

    tenant.write("rules", "second");
    tenant.write("p.ssc", PROGRAM.replace("KERN_MEM", "VCPU"));
    let said = tenant.ok("apply p.ssc");
    assert_eq!(
        steps(&said),
        ["configure fw", "revoke scan's KERN_MEM over vm", "grant scan VCPU over vm"]
    );

    tenant.write("kernel", "another");
    tenant.fails("apply p.ssc", "vm is running, and differs from the program in: kernel");
}

#[test]
fn a_failed_apply_undoes_its_own_work_and_no_other() {
    let tenant = tenant();
    tenant.ok("create sd:memscan name=scan");
    for failing in ["fw", "vm"] {
        tenant.host().delegated.failing = failing.parse().ok();
        tenant.fails("apply p.ssc", "all that was done has been undone");
        assert!(tenant.host().vms.keys().map(|name| name.as_str()).eq(["scan"]));
        assert!(tenant.host().volumes.is_empty());
        assert_eq!(tenant.json("key list"), serde_json::json!([]));
    }
}

#[test]
fn delete_keeps_volumes_and_an_sd_that_serves_another_vm() {
    let tenant = tenant();
    tenant.ok("apply p.ssc");
    tenant.ok("create vm.cfg name=other disk=[] vif=['backend=fw']");
    assert_has(&tenant.ok("delete p.ssc --now"), "fw stays, as it serves other");
    assert!(tenant.host().vms.keys().map(|name| name.as_str()).eq(["fw", "other"]));
    assert_has(&tenant.ok("apply p.ssc"), "reusing volume");
}

#[test]
fn an_encrypted_volume_is_never_attached_plain() {
    let tenant = tenant();
    tenant.ok("volume create v 1M --for vault");
    tenant.fails("create vm.cfg disk=['volume:v,,xvda']", "encrypted for vault");
}

#[test]
fn an_encrypting_sd_is_succeeded_only_by_its_like() {
    let tenant = tenant();
    tenant.ok("apply p.ssc");
    tenant.ok("destroy crypt");
    for image in ["vault", "memscan"] {
        tenant.fails(&format!("create sd:{image} name=crypt"), "vm's xvda waits for");
    }
    tenant.ok("create sd:crypt");
}

#[test]
fn a_volume_that_the_host_hides_is_not_made_afresh() {
    let tenant = tenant();
    tenant.ok("apply p.ssc");
    tenant.ok("destroy vm");
    tenant.host().volumes.clear();
    for access in ["rw", "r"] {
        let create =
            format!("create vm.cfg disk=['backend=crypt,vdev=xvda,access={access},target=data']");
        tenant.fails(&create, "no longer has the volume");
    }
}

#[test]
fn check_reports_what_only_the_files_can_show() {
    let tenant = tenant();
    assert_has(&tenant.ok("check p.ssc"), "VMs 1, service domains 3, grants 1");
    for (old, new, place, words) in [
        ("sd:crypt", "sd:crpyt", "p.ssc:2:", "did you mean `sd:crypt`?"),
        ("vm.vif0", "vm.vif1", "p.ssc:4:", "vm has no vif1"),
        ("\"rules\"", "\"absent\"", "p.ssc:3:", "absent"),
        ("(crypt, vm, S", "(scan, vm, S", "p.ssc:5:", "vm.xvda"),
    ] {
        tenant.write("p.ssc", PROGRAM.replace(old, new));
        assert_has(&tenant.fails("check p.ssc", words), place);
        tenant.fails("apply p.ssc", words);
    }
    assert!(tenant.host().vms.is_empty());
}

#[test]
fn graph_takes_its_format_from_the_files_name() {
    let tenant = tenant();
    assert_has(&tenant.ok("graph p.ssc"), "<svg");
    tenant.ok("graph p.ssc -o p.dot");
    assert_has(&fs::read_to_string(tenant.path("p.dot")).unwrap(), "digraph");
}
