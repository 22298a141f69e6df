use serde_json::json;
use ssc_crypto::PublicKey;

use super::*;
use crate::hosts::recognise;
use crate::survey::absorb;

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// Each word is `NAME@HOST`, and for a VM then `:` and the SDs of its vif between commas.
pub fn books(text: &str) -> Books {
    let mut books = Books::default();
    for word in text.split(' ') {
        let (vm, rest) = word.split_once('@').unwrap();
        let (host, way) = rest.split_once(':').map_or((rest, None), |(a, b)| (a, Some(b)));
        let vif = |way: &str| {
            let through: Vec<_> = way.split_terminator(',').collect();
            json!({ "mac": "00:16:3e:00:00:01", "through": through })
        };
        let vm: Vm = serde_json::from_value(json!({
            "name": vm, "role": if way.is_some() { "udomu" } else { "sd" }, "state": "running",
            "memory_mib": 128, "vcpus": 1, "cpu_seconds": 0, "restarts": 0, "addresses": [],
            "instance": Nonce::fresh(), "vifs": Vec::from_iter(way.map(vif)),
        }))
        .unwrap();
        let seat = Some(Seat { host: name(host), instance: Some(Nonce::fresh()), domid: None });
        let (number, (leases, config, keys)) = (books.next_number(), Default::default());
        books.vms.insert(vm.name.clone(), Record { number, vm, leases, seat, config, keys });
    }
    books
}

fn machine(certificate: u8, boot: u8) -> AttestedHost {
    let zero = Digest([0; 32]);
    serde_json::from_value(json!({
        "provider": "p", "provider_key": zero, "host": "h", "release": "r", "image": zero,
        "certificate": format!("{certificate:032x}"), "domb_key": PublicKey([boot; 32]),
        "pcrs": { "firmware": zero, "drivers": zero, "image": zero, "domb_key": zero },
    }))
    .unwrap()
}

#[test]
fn sealed_books_open_only_whole_with_their_key_and_not_rolled_back() {
    let key = SymmetricKey([1; 32]);
    let sealed = Books { serial: 5, ..books("secret-name@h1") }.seal(&key);
    assert!(!sealed.windows(11).any(|part| part == b"secret-name"));
    assert_eq!(
        Books::open(&sealed, &key, 5).unwrap().host_of(&name("secret-name")),
        Some(&name("h1"))
    );
    assert!(Books::open(&sealed, &key, 6).is_err());
    assert!(Books::open(&sealed, &SymmetricKey([2; 32]), 0).is_err());
    assert!(Books::open(&[], &key, 0).is_ok() && Books::open(&[], &key, 1).is_err());
    for index in 0..sealed.len() {
        let mut altered = sealed.clone();
        altered[index] ^= 1;
        assert!(Books::open(&altered, &key, 0).is_err());
        assert!(index == 0 || Books::open(&sealed[..index], &key, 0).is_err());
    }
}

#[test]
fn only_a_later_boot_of_the_same_machine_ends_its_vms() {
    let (mut books, address) = (books("web@h1"), [192, 0, 2, 1].into());
    let known = Host { address, attested: machine(1, 1), helpers: [].into(), strays: vec![] };
    books.hosts.insert(name("h1"), known);
    let mut meet = |host, attested| {
        let is_taken = recognise(&mut books, &name(host), address, &attested).is_ok();
        (is_taken, books.vms[&name("web")].vm.death.clone())
    };
    assert_eq!(meet("h1", machine(1, 1)), (true, None));
    assert_eq!(meet("h1", machine(2, 2)), (false, None));
    assert_eq!(meet("twin", machine(1, 1)), (false, None));
    assert_eq!(meet("h1", machine(1, 3)), (true, Some(Death::HostFailed)));
}

#[test]
fn a_vm_is_shown_by_its_number_and_keeps_its_host_while_it_is_lost() {
    let (mut books, web) = (books("web@h1"), name("web"));
    let before = books.vms[&web].clone();
    let listed = Vm { domid: Some(DomId(77)), instance: before.instance(), ..before.vm.clone() };
    for answer in [None, Some(&[][..])] {
        books.vms.insert(web.clone(), before.clone());
        absorb(&mut books, &web, answer);
        assert_eq!(
            (books.vms[&web].vm.state, books.host_of(&web)),
            (State::Lost, Some(&name("h1")))
        );
    }
    absorb(&mut books, &web, Some(&[listed]));
    let Vm { state, domid, instance, .. } = books.vms[&web].vm;
    assert_eq!((state, domid, instance), (State::Running, Some(DomId(1)), before.vm.instance));
}

/// From a lab, with a VM on one host and its vault on another.
#[test]
fn books_of_the_first_release_open() {
    let key = json!("f10eb8158ecf07161babb00a2de448b694bbec9645aead75543e91bf7ca79402");
    let sealed = include_bytes!("../../tests/version-1.books");
    let books = Books::open(sealed, &serde_json::from_value(key).unwrap(), 1).unwrap();
    let [vm, vault] = ["vm", "vault"].map(|vm| books.host_of(&name(vm)).unwrap());
    assert!(books.hosts[vm].helpers.contains_key(&name("vault")) && vm != vault);
    assert!(books.vms[&name("vault")].keys.contains(&name("data")));
}
