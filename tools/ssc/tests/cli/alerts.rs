use serde_json::{Value, json};
use ssc_crypto::SecretKey;
use ssc_proto::alerts::{Alert, Record};

use crate::tenant::{Tenant, assert_has, ended};

fn alert(seq: u64) -> Record {
    let text = "found\x1b[2J\u{9b}\n9  forged".into();
    let alert = Alert { kind: "hook".parse().unwrap(), vm: "web".parse().ok(), text };
    Record::Alert { seq, time: seq.wrapping_neg(), sd: "scan".parse().unwrap(), alert }
}

fn alerted() -> Tenant {
    let tenant = Tenant::logged_in();
    tenant.host().delegated.alerts = vec![Record::Gap { first: 1, last: 2 }, alert(3), alert(4)];
    tenant
}

#[test]
fn alerts_resume_by_number_and_show_every_gap() {
    let tenant = alerted();
    let said = tenant.ok("alerts");
    assert_has(&said, "gap: alerts 1 to 2");
    assert_has(&said, "scan  hook  web  found");
    assert!(said.lines().count() == 3 && !said.contains(['\x1b', '\u{9b}']), "{said}");
    assert_eq!(tenant.json("alerts --since 3"), json!([alert(4)]));
    assert_eq!(tenant.ok("alerts --since 4"), "");

    tenant.host().delegated.alerts.push(alert(7));
    let skipped = Record::Gap { first: 5, last: 6 };
    assert_eq!(tenant.json("alerts --since 4"), json!([skipped, alert(7)]));
    tenant.host().delegated.alerts.push(alert(7));
    tenant.fails("alerts", "out of order");
}

#[test]
fn numbers_from_an_earlier_boot_hide_nothing() {
    let tenant = alerted();
    let said = tenant.ok("alerts --since 9");
    assert!(said.contains("there is no alert 9") && said.contains("gap:"), "{said}");

    tenant.host().domb = SecretKey::generate();
    tenant.ok("login");
    tenant.host().delegated.cut = true;
    tenant.fails("alerts --since 3 --json", "broke off");
    tenant.host().delegated.cut = false;
    let said = tenant.ok("alerts --since 3");
    assert!(said.contains("has rebooted") && said.contains("gap:"), "{said}");
    assert_eq!(tenant.ok("alerts --since 3").lines().count(), 1);
}

#[test]
fn following_prints_json_lines_and_fails_when_udom0_goes() {
    let output = alerted().command("alerts -f --json --since 2").output().unwrap();
    assert_has(&ended(&output, 1), "`ssc alerts --since 4`");
    let text = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines, [json!(alert(3)), json!(alert(4))]);
    assert!(!text.contains('\u{9b}'));
}
