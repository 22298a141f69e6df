//! `verify`, which needs no host.

use ssc_crypto::{Nonce, SecretKey};
use ssc_migration::{Baseline, Header, Manifest, State, Writer};
use ssc_proto::save::SaveKey;
use ssc_proto::spec::{Action, Spec};

use crate::tenant::{Tenant, assert_has};

fn save_of(tenant: &Tenant) -> Vec<u8> {
    let key = SecretKey::from_pem(&std::fs::read(tenant.path("home/key.pem")).unwrap()).unwrap();
    let (key, mut bytes) = (SaveKey::derive(&key, Nonce::fresh()), Vec::new());
    let manifest = Manifest {
        time: 0,
        spec: Spec::of_service("web".parse().unwrap(), "any".parse().unwrap(), Action::Destroy),
        features: vec![],
        baseline: Baseline(vec![]),
        addresses: vec![],
        stamps: vec![],
        rights: vec![],
        traps: vec![],
        checkpoint: None,
    };
    let (header, state) = (Header::fresh(&key), State { vcpus: vec![], vtpm: vec![] });
    Writer::new(&mut bytes, &header, &header.key(&key), &manifest).unwrap().finish(&state).unwrap();
    bytes
}

#[test]
fn a_save_is_described_only_if_it_is_whole_and_ones_own() {
    let tenant = Tenant::new();
    let save = save_of(&tenant);
    tenant.write("good", &save);
    assert_has(&tenant.ok("verify good"), "web: memory 128 MiB");
    for (bytes, why) in [
        (save_of(&Tenant::new()), "another key"),
        ([&save[..], b"\n"].concat(), "bytes follow its end"),
        (save[..save.len() - 1].into(), "cut short"),
        (b"name = 'web'".into(), "not an SSC save"),
    ] {
        tenant.write("bad", bytes);
        tenant.fails("verify bad", why);
    }
    tenant.fails("verify home", "not a regular file");
    tenant.fails("verify absent", "cannot read absent");
}
