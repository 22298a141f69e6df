use std::fs;

use serde_json::{Value, json};
use ssc_crypto::{PublicKey, SecretKey, Signed};
use ssc_proto::administrators::{Administrator, Administrators};

use crate::tenant::{Tenant, assert_has};

fn key(tenant: &Tenant) -> SecretKey {
    SecretKey::from_pem(&fs::read(tenant.path("home/key.pem")).unwrap()).unwrap()
}

fn member(letter: char) -> Administrator {
    Administrator { name: letter.to_string().parse().unwrap(), key: PublicKey([letter as u8; 32]) }
}

fn adding(letters: &str) -> Tenant {
    let tenant = Tenant::logged_in();
    for Administrator { name, key } in letters.chars().map(member) {
        tenant.ok(&format!("admin add {name} {key}"));
    }
    tenant
}

/// As another machine with this key would.
fn plant(tenant: &Tenant, key: &SecretKey, serial: u64, letters: &str) {
    let list = Administrators { serial, members: letters.chars().map(member).collect() };
    tenant.host().delegated.administrators = Some(Signed::new(&list, key));
}

fn in_force(tenant: &Tenant) -> (u64, String) {
    let signed = tenant.host().delegated.administrators.clone().unwrap();
    let list = signed.verify(&key(tenant).public()).unwrap();
    (list.serial, list.members.iter().map(|member| member.name.as_str()).collect())
}

#[test]
fn the_list_is_pushed_at_each_change_and_login() {
    let tenant = adding("ab");
    let (c, own) = (member('c').key, key(&tenant).public());
    tenant.write("c.pub", format!("\u{feff}{c}\r\n"));
    tenant.ok("admin add c.pub");
    assert_eq!(tenant.json("admin list")[2], json!({ "name": "63636363", "key": c }));
    tenant.fails("admin add other c.pub", "listed already");
    tenant.fails("admin add d home/key.pem", "not a public key");
    tenant.fails(&format!("admin add {own}"), "your own key");
    tenant.fails("admin remove z", "no such administrator");
    tenant.ok(&format!("admin remove {c}"));
    tenant.ok("admin remove a");
    assert_eq!(in_force(&tenant), (5, "b".into()));

    tenant.host().delegated.administrators = None;
    assert!(!tenant.ok("login").contains("warning"));
    assert_eq!(in_force(&tenant), (5, "b".into()));

    tenant.ok("logout");
    assert_has(&tenant.ok("admin remove b"), "keeps its older list");
    assert_eq!(tenant.json("admin list"), json!([]));
    tenant.ok("login");
    assert_eq!(in_force(&tenant), (6, String::new()));
}

#[test]
fn an_administrator_acts_for_the_tenant_with_its_own_key() {
    let tenant = Tenant::logged_in();
    let deputy = Tenant::at(tenant.mock.clone());
    let (own, theirs) = (key(&tenant).public(), key(&deputy).public());
    deputy.ok("trust add acme");
    deputy.fails(&format!("login h1 --tenant {own}"), "ssc admin add");
    tenant.ok(&format!("admin add ops {theirs}"));
    deputy.ok(&format!("login h1 --tenant {own}"));
    assert_has(&deputy.ok("login"), "as an administrator");
    deputy.ok("create vm.cfg");
    assert_eq!(deputy.json("info")["key"], json!(own));
    assert_eq!(deputy.json("admin list")[0]["name"], "ops");
    deputy.fails("admin remove ops", "only that key");

    tenant.ok("login");
    tenant.ok("admin remove ops");
    deputy.fails("list", "removed you");
    deputy.fails("login", "ssc admin add");
}

#[test]
fn a_newer_list_is_adopted_but_undoes_no_removal() {
    let tenant = adding("ab");
    plant(&tenant, &key(&tenant), 3, "abc");
    assert_has(&tenant.ok("login"), "adds c, and drops nobody");
    tenant.ok("admin remove a");
    plant(&tenant, &key(&tenant), 9, "abcd");
    assert_has(&tenant.ok("login"), "brought back a");
    assert_eq!(in_force(&tenant), (10, "bcd".into()));
    tenant.ok(&format!("admin add a {}", member('a').key));
    assert_eq!(in_force(&tenant), (11, "bcda".into()));
}

#[test]
fn of_two_lists_that_forked_only_what_they_share_is_kept() {
    for serial in [2, 3] {
        let tenant = adding("abc");
        plant(&tenant, &key(&tenant), serial, "bd");
        assert_has(&tenant.ok("login"), "which drops a, c, d");
        assert_eq!(in_force(&tenant), (4, "b".into()));
    }
}

#[test]
fn a_host_that_forges_or_keeps_a_list_is_found_out() {
    let tenant = adding("a");
    tenant.host().delegated.deaf = true;
    tenant.fails("admin remove a", "NOT yet in force");
    tenant.fails("login", "did not take");
    tenant.host().delegated.deaf = false;
    tenant.ok("login");
    assert_eq!(in_force(&tenant), (2, String::new()));

    plant(&tenant, &SecretKey::generate(), 9, "z");
    tenant.fails("login", "not from the expected key");
    assert_eq!(tenant.json("admin list"), json!([]));
}

#[test]
fn a_login_stored_by_the_last_release_still_works() {
    let tenant = Tenant::logged_in();
    let stored = fs::read(tenant.path("home/logins.json")).unwrap();
    let mut logins: Value = serde_json::from_slice(&stored).unwrap();
    let forget = |object: &mut Value, key| object.as_object_mut().unwrap().remove(key).unwrap();
    forget(&mut logins, "latest_tenant");
    forget(&mut logins["sessions"][&tenant.mock.address], "tenant");
    tenant.write("home/logins.json", logins.to_string());
    tenant.ok("list");
}
