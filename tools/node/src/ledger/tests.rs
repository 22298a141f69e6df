use std::sync::Mutex;

use ssc_crypto::PublicKey;
use ssc_proto::admin::{Quota, Terms};
use ssc_proto::node::Frontend;
use ssc_proto::spec::{Disk, Vif};
use ssc_proto::{Cause, Fault, Mac};
use tempfile::TempDir;

use super::*;
use crate::config::Host;
use crate::network::Surroundings;
use crate::storage::{self, Shelf};
use crate::sync::lock;

pub const ALICE: PublicKey = PublicKey([1; 32]);
pub const BOB: PublicKey = PublicKey([2; 32]);
const CAROL: PublicKey = PublicKey([3; 32]);

/// A host with storage and the tenants alice and bob.
pub struct Books {
    pub folder: TempDir,
    pub ledger: Mutex<Ledger>,
}

impl Books {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut ledger = Ledger::open(folder.path(), folder.path()).unwrap();
        let storage = storage::prepare(&folder.path().join("storage")).unwrap();
        ledger.set_host(Host { uplink: "xenbr0".parse().unwrap(), storage }, None).unwrap();
        let books = Self { folder, ledger: Mutex::new(ledger) };
        books.add("alice", ALICE).and(books.add("bob", BOB)).unwrap();
        books
    }

    fn around() -> Surroundings {
        Surroundings { interfaces: vec!["eth0".into()], addresses: vec![[10, 128, 2, 7].into()] }
    }

    fn add(&self, label: &str, key: PublicKey) -> Result<(), Fault> {
        lock(&self.ledger).add_tenant(name(label), key, Terms::default(), &Self::around())
    }

    pub fn set(&self, key: PublicKey, terms: Terms) -> Result<(), Fault> {
        lock(&self.ledger).set_tenant((&key).into(), terms, &Self::around())
    }

    pub fn shelf(&self, key: PublicKey) -> Shelf<'_> {
        Shelf { ledger: &self.ledger, tenant: (&key).into() }
    }

    pub fn admit(&self, admission: Admission) -> Result<Vec<Lease>, Fault> {
        lock(&self.ledger).admit(admission)
    }

    fn range(&self, key: PublicKey) -> String {
        lock(&self.ledger).segments()[&(&key).into()].range.to_string()
    }
}

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

#[track_caller]
pub fn cause<T>(outcome: Result<T, Fault>) -> Cause {
    outcome.err().expect("a refusal").cause
}

pub fn vm(key: PublicKey, domid: u16, volumes: &[(&str, bool)]) -> Admission {
    let disk = |&(volume, writable): &(&str, bool)| Disk {
        vdev: "xvda".parse().unwrap(),
        volume: name(volume),
        writable,
        cdrom: false,
        through: Vec::new(),
    };
    Admission {
        domid: DomId(domid),
        tenant: (&key).into(),
        role: Role::UdomU,
        arriving: false,
        dashboard: false,
        agreements: Vec::new(),
        memory_mib: 256,
        vcpus: 2,
        disks: volumes.iter().map(disk).collect(),
        vifs: vec![Vif {
            mac: Mac::xen([0, 0, domid as u8]),
            ip: None,
            through: vec![],
            network: None,
        }],
        disk_ends: vec![Frontend { domid: DomId(domid), number: 51712 }; volumes.len()],
        vif_ends: Vec::new(),
    }
}

fn addresses(range: &str) -> Terms {
    Terms { addresses: Some(range.parse().unwrap()), ..Terms::default() }
}

#[test]
fn quotas_count_a_tenants_own_vms_and_not_its_udom0() {
    let books = Books::new();
    let quotas = |memory, vcpus| {
        let terms = Terms { memory_mib: Some(memory), vcpus: Some(vcpus), ..Terms::default() };
        books.set(ALICE, terms).unwrap();
    };
    quotas(Quota::AtMost(256), Quota::Unlimited);
    books.admit(Admission { role: Role::Udom0, vifs: vec![], ..vm(ALICE, 2, &[]) }).unwrap();
    books.admit(vm(BOB, 3, &[])).unwrap();
    books.admit(vm(ALICE, 4, &[])).unwrap();
    assert_eq!(cause(books.admit(vm(ALICE, 5, &[]))), Cause::OverQuota);
    quotas(Quota::Unlimited, Quota::AtMost(3));
    assert_eq!(cause(books.admit(vm(ALICE, 5, &[]))), Cause::OverQuota);
    lock(&books.ledger).release(DomId(4)).unwrap();
    books.admit(vm(ALICE, 5, &[])).unwrap();
}

#[test]
fn a_service_domain_is_held_to_the_quotas_and_a_refusal_gives_the_figures() {
    let books = Books::new();
    books.set(ALICE, Terms { vcpus: Some(Quota::AtMost(3)), ..Terms::default() }).unwrap();
    let admit =
        |domid, vcpus| books.admit(Admission { role: Role::Sd, vcpus, ..vm(ALICE, domid, &[]) });
    assert!(admit(2, 4).unwrap_err().detail.contains("make it smaller"));
    assert_eq!(admit(2, 2).unwrap().len(), 1);
    assert_eq!(
        admit(3, 2).unwrap_err().detail,
        "your quota is 3 vCPUs, your VMs have 2, and this one needs 2; \
         stop a VM, or ask the operator for more"
    );
}

#[test]
fn a_rate_outlives_the_host_and_a_file_without_rates_or_shares_opens() {
    let books = Books::new();
    let (state, alice) = (books.folder.path(), TenantId::from(&ALICE));
    let rate = |bits| Terms { net_bits_per_second: Some(Quota::AtMost(bits)), ..Terms::default() };
    books.set(ALICE, rate(1_000_000)).unwrap();
    assert_eq!(cause(books.set(ALICE, rate(0))), Cause::BadRequest);
    let reopened = || Ledger::open(state, state).unwrap();
    assert_eq!(reopened().account(alice).unwrap().net_bits_per_second, Some(1_000_000));

    let file = state.join("node.json");
    let mut old: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    let tenant = old["tenants"][alice.to_string()].as_object_mut().unwrap();
    tenant.remove("net_bits_per_second").and(tenant.remove("share")).unwrap();
    std::fs::write(&file, old.to_string()).unwrap();
    let tenant = reopened().config().tenant(alice).unwrap().clone();
    assert_eq!((tenant.net_bits_per_second, tenant.share.weight, tenant.share.cap), (None, 256, 0));
}

#[test]
fn a_volume_has_one_writer_or_many_readers_and_a_refusal_reserves_nothing() {
    let books = Books::new();
    for volume in ["root", "iso", "spare"] {
        books.shelf(ALICE).create(&name(volume), 4096).unwrap();
    }
    books.admit(vm(ALICE, 2, &[("root", true), ("iso", false)])).unwrap();
    for (second, why) in [
        (("root", false), Cause::InUse),
        (("iso", true), Cause::InUse),
        (("absent", false), Cause::NotFound),
    ] {
        assert_eq!(cause(books.admit(vm(ALICE, 3, &[("spare", true), second]))), why);
    }
    assert_eq!(cause(books.admit(vm(BOB, 3, &[("iso", false)]))), Cause::NotFound);
    books.admit(vm(ALICE, 3, &[("spare", true), ("iso", false)])).unwrap();
}

#[test]
fn two_tenants_may_share_a_mac_and_one_may_not() {
    let books = Books::new();
    let twin = |key, domid| Admission { domid: DomId(domid), ..vm(key, 2, &[]) };
    assert_eq!(books.admit(twin(ALICE, 2)).unwrap()[0].ip.to_string(), "10.128.0.2");
    assert_eq!(books.admit(twin(BOB, 3)).unwrap()[0].ip.to_string(), "10.128.1.2");
    assert_eq!(cause(books.admit(twin(ALICE, 4))), Cause::InUse);
}

#[test]
fn admissions_outlive_the_agent_and_addresses_outlive_the_host() {
    let books = Books::new();
    books.admit(vm(ALICE, 2, &[])).unwrap();
    let leases = books.admit(vm(ALICE, 3, &[])).unwrap();
    let state = books.folder.path();
    assert_eq!(Ledger::open(state, state).unwrap().domain(DomId(3)).unwrap().leases, leases);

    let fresh_run = tempfile::tempdir().unwrap();
    let mut rebooted = Ledger::open(state, fresh_run.path()).unwrap();
    assert_eq!(rebooted.admit(vm(ALICE, 3, &[])).unwrap(), leases);
}

#[test]
fn names_keys_ranges_and_bridges_are_never_shared() {
    let books = Books::new();
    assert_eq!(cause(books.add("alice", CAROL)), Cause::DuplicateName);
    assert_eq!(cause(books.add("carol", ALICE)), Cause::DuplicateName);
    books.add("carol", CAROL).unwrap();
    assert_eq!(books.range(CAROL), "10.128.3.0/24", "the host's own /24 is skipped");

    for taken in ["10.128.1.128/25", "10.0.0.0/8", "10.128.2.0/28"] {
        assert_eq!(cause(books.set(ALICE, addresses(taken))), Cause::InUse, "{taken}");
    }
    for bad in ["192.0.2.1/24", "192.0.2.0/31", "127.0.0.0/24", "240.0.0.0/24", "0.0.0.0/0"] {
        assert_eq!(cause(books.set(ALICE, addresses(bad))), Cause::BadRequest, "{bad}");
    }
    books.set(ALICE, addresses("10.128.0.0/25")).unwrap();

    let bridge = |text: &str| Terms { bridge: Some(text.parse().unwrap()), ..Terms::default() };
    books.set(BOB, bridge("br-bob")).unwrap();
    for taken in ["br-bob", "xenbr0", "eth0"] {
        assert_eq!(cause(books.set(ALICE, bridge(taken))), Cause::InUse, "{taken}");
    }
}

#[test]
fn running_vms_hold_their_range_even_after_their_tenant_is_removed() {
    let books = Books::new();
    let alice = TenantId::from(&ALICE);
    books.shelf(ALICE).create(&name("root"), 4096).unwrap();
    books.admit(vm(ALICE, 2, &[])).unwrap();
    assert_eq!(cause(books.set(ALICE, addresses("192.0.2.0/25"))), Cause::InUse);
    books.set(ALICE, addresses("10.128.0.0/24")).unwrap();
    assert_eq!(cause(lock(&books.ledger).remove_tenant(alice, false)), Cause::InUse);
    lock(&books.ledger).remove_tenant(alice, true).unwrap();
    assert_eq!(cause(books.admit(vm(ALICE, 3, &[]))), Cause::UnknownTenant);

    books.add("alice", CAROL).unwrap();
    assert_eq!(cause(books.set(CAROL, addresses("10.128.0.0/24"))), Cause::InUse);
    assert!(books.shelf(CAROL).volumes().unwrap().is_empty());

    books.add("alice-again", ALICE).unwrap();
    assert_eq!(books.range(ALICE), "10.128.0.0/24");
    assert_eq!(books.shelf(ALICE).volumes().unwrap().len(), 1);
}
