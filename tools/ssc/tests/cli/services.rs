use std::io::Read;

use serde_json::json;
use ssc_crypto::Digest;
use ssc_proto::domb::Role;
use ssc_proto::sd::Output::{Exit, Stderr, Stdout};
use ssc_proto::spec::Measurement;
use ssc_proto::tenant::{Sd, State};

use crate::tenant::{Tenant, assert_has, ended, terminal};

/// `vm` is domain 3, and `scan` is domain 4.
fn watching() -> Tenant {
    let tenant = Tenant::logged_in();
    tenant.ok("create vm.cfg vcpus=2");
    tenant.ok("create -p sd:memscan name=scan");
    tenant
}

#[test]
fn a_stock_service_needs_no_file_and_shows_what_it_runs() {
    let tenant = Tenant::logged_in();
    assert_eq!(tenant.ok("create sd:memscan"), "Started memscan (domid 3).\n");
    assert!(tenant.host().images.is_empty());
    let listed = &tenant.json("list")[0];
    assert_eq!((&listed["role"], &listed["memory_mib"]), (&json!("sd"), &json!(128)));
    let attested = tenant.ok("attest memscan");
    assert_has(&attested, "(sd:memscan)");
    assert_has(&attested, &Digest::of(b"agent").to_string());
    assert_eq!(tenant.json("check sd:memscan")["stock"], "memscan");

    tenant.ok("create vm.cfg role=sd");
    let bare = &tenant.json("attest vm")["vm"];
    assert_eq!((&bare["role"], &bare["agent"]), (&json!("sd"), &json!(null)));
}

#[test]
fn a_service_that_is_not_as_asked_is_destroyed() {
    let tenant = Tenant::logged_in();
    tenant.write("own.sd", "070701 and so on");
    let own = "sd:own image=own.sd";
    type Lie = fn(&mut Measurement);
    let lies: [(&str, Lie, &str); 9] = [
        ("vm.cfg", |built| built.role = Role::Sd, "role"),
        ("vm.cfg", |built| built.agent = Some(Digest([1; 32])), "agent"),
        ("sd:memscan", |built| built.role = Role::UdomU, "role"),
        ("sd:memscan", |built| built.agent = None, "agent"),
        ("sd:memscan", |built| built.stock = "other".parse().ok(), "stock image"),
        ("sd:memscan", |built| built.grub = true, "kernel"),
        ("sd:memscan", |built| built.ramdisk = None, "ramdisk"),
        (own, |built| built.stock = "memscan".parse().ok(), "stock image"),
        (own, |built| built.ramdisk = Some(Digest([1; 32])), "ramdisk"),
    ];
    for (what, lie, field) in lies {
        tenant.host().lies.measurement = Some(lie);
        tenant.fails(&format!("create {what}"), &format!("in: {field}\n"));
        assert!(tenant.host().vms.is_empty());
    }
    tenant.host().lies.measurement = None;
    tenant.ok(&format!("create {own}"));
}

#[test]
fn rights_are_granted_listed_and_revoked_as_typed() {
    let tenant = watching();
    assert_has(&tenant.ok("grant scan vm write"), "notice: WRITE does nothing");
    let said = tenant.ok("grant 4 3 kern-mem,User_Mem, VCPU");
    assert_eq!(said, "scan holds KERN_MEM,USER_MEM,VCPU,WRITE over vm.\n");
    assert_has(&tenant.ok("revoke scan vm write,user_mem"), "KERN_MEM still reaches");
    let rights = json!(["KERN_MEM", "VCPU"]);
    assert_eq!(tenant.json("grants"), json!([{ "sd": "scan", "vm": "vm", "rights": rights }]));

    let (name, verbs) = ("scan".parse().unwrap(), Some(vec!["ps".parse().unwrap()]));
    tenant.host().delegated.sds = vec![Sd { name, state: State::Running, stock: None, verbs }];
    assert_eq!(tenant.json("sd list")[0]["targets"], json!([{ "vm": "vm", "rights": rights }]));
    assert_has(&tenant.ok("sd list"), "ps     vm(KERN_MEM,VCPU)");

    for mistake in ["grant scan vm", "grant scan vm ROOT", "revoke scan vm ,"] {
        ended(&tenant.command(mistake).output().unwrap(), 2);
    }
    tenant.host().delegated.deaf = true;
    tenant.fails("revoke scan vm", "not as asked");
    tenant.fails("grant scan vm monitor", "not as asked");
    tenant.host().delegated.deaf = false;
    assert_has(&tenant.ok("revoke scan vm"), "no rights");
    assert_eq!(tenant.json("grants"), json!([]));
}

#[test]
fn a_call_passes_on_its_arguments_output_and_status() {
    let tenant = watching();
    let outputs = vec![Stdout(b"\x1b\xff\0".into()), Stderr(b"oops".into()), Exit(7)];
    tenant.host().delegated.outputs = outputs;
    for words in ["ps", "ps --json", "ps -- --help", "ps --host x -h", "ps --help --version "] {
        let output = tenant.command(&format!("sd call 4 {words}")).output().unwrap();
        ended(&output, 7);
        assert_eq!((output.stdout, output.stderr), (b"\x1b\xff\0".into(), b"oops".into()));
        assert_eq!(tenant.host().delegated.called.join(" "), words);
    }
    tenant.fails("sd call scan ../ps", "cannot be a verb");
    tenant.host().delegated.outputs.pop();
    tenant.fails("sd call scan ps", "gave no status");
}

#[test]
fn a_verb_cannot_drive_a_terminal() {
    let tenant = watching();
    tenant.host().delegated.outputs = vec![
        Stdout(b"caf\xc3".into()),
        Stdout(b"\xa9\x1b[2J\xc2".into()),
        Stdout(b"\x9b\r\t".into()),
        Stderr(b"\x1b]0;\x07.".into()),
        Exit(0),
    ];
    let (mut user, program) = terminal();
    let side = || program.try_clone().unwrap();
    let status = tenant.command("sd call scan ps").stdout(side()).stderr(side()).status();
    assert!(status.unwrap().success());
    let expected = "café\u{fffd}[2J\u{fffd}\t\u{fffd}]0;\u{fffd}.";
    drop(program);
    let mut seen = Vec::new();
    // A terminal ends with an error, once its other side is closed.
    user.read_to_end(&mut seen).unwrap_err();
    assert_eq!(String::from_utf8(seen).unwrap(), expected);
}

#[test]
fn top_compares_two_samples_and_info_shows_the_rate() {
    let tenant = watching();
    let top = tenant.json("top");
    assert_eq!((&top[0]["name"], &top[1]["cpu_percent"]), (&json!("vm"), &json!(0.0)));
    assert!((50.0..800.0).contains(&top[0]["cpu_percent"].as_f64().unwrap()), "{top}");
    let table = tenant.ok("top");
    assert!(table.lines().count() == 3 && !table.contains('\x1b'), "{table}");
    assert_has(&tenant.ok("info"), "100 Mbit/s");
}
