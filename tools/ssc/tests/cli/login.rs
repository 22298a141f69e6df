use std::fs;
use std::os::unix::fs::PermissionsExt;

use ssc_crypto::{Nonce, PublicKey, SecretKey};

use crate::mock::Lies;
use crate::tenant::{Tenant, assert_has, ended};

#[test]
fn init_keeps_the_key_private_and_never_overwrites_it() {
    let tenant = Tenant::new();
    let mode = |name| fs::metadata(tenant.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("home"), mode("home/key.pem")), (0o700, 0o600));
    let public = tenant.ok("key public");
    assert!(public.parse::<PublicKey>().is_ok());
    assert_has(&tenant.ok("init"), &public);

    tenant.write("home/key.pem", "damaged");
    tenant.fails("init", "backup");
    assert_eq!(fs::read(tenant.path("home/key.pem")).unwrap(), b"damaged");
}

#[test]
fn without_a_trust_root_the_host_is_not_even_contacted() {
    let tenant = Tenant::new();
    tenant.fails("login h1", "no trust root");
    tenant.fails("trust add kernel", "not a provider's trust file");
    assert!(tenant.host().requests.is_empty());

    tenant.ok("trust add acme");
    assert_eq!(tenant.json("trust list")[0]["provider"], "acme");
    let login = tenant.command("login").env("SSC_ADDRESS", "h1").output().unwrap();
    assert_has(&ended(&login, 0), &tenant.host().domb.public().to_string());
    let requests = tenant.host().requests.clone();
    // Quote, challenge and open; then a relay each for the administrators and the VMs.
    assert_eq!(requests, [requests[0]; 7]);
    assert_eq!(tenant.json("info")["account"]["name"], "alice");
}

#[test]
fn each_lie_fails_the_login_and_ends_the_earlier_one() {
    let tenant = Tenant::logged_in();
    let (none, stranger) = (Lies::default, || Some(SecretKey::generate()));
    for (lies, expected) in [
        (Lies { quote_nonce: Some(Nonce::fresh()), ..none() }, "the quote is replayed"),
        (Lies { signer: stranger(), ..none() }, "not from the expected key"),
        (Lies { report: Some(|report| report.nonce.0[0] ^= 1), ..none() }, "Udom0 is replayed"),
        (Lies { report: Some(|report| report.tenant.0[0] ^= 1), ..none() }, "another key"),
        (Lies { relay_key: stranger(), ..none() }, "the relay presented another key"),
    ] {
        tenant.ok("login");
        tenant.host().lies = lies;
        tenant.fails("login", expected);
        tenant.host().lies = none();
        tenant.fails("list", "not logged in");
    }
}

#[test]
fn a_revocation_once_seen_is_remembered() {
    let tenant = Tenant::logged_in();
    tenant.host().provider.revoked = true;
    tenant.fails("attest", "revoked");
    tenant.fails("list", "not logged in");
    tenant.host().provider.revoked = false;
    tenant.fails("login", "revoked");
}

#[test]
fn a_stale_session_says_to_log_in_again() {
    let tenant = Tenant::logged_in();
    tenant.ok("attest");
    tenant.host().udom0 = SecretKey::generate();
    tenant.fails("list", "log in again");
    tenant.host().tenant = None;
    tenant.fails("list", "log in again");
    tenant.host().domb = SecretKey::generate();
    tenant.fails("attest", "not the domB that you logged in to");

    tenant.ok("login");
    tenant.ok("list");
    tenant.ok("logout");
    tenant.fails("list", "not logged in");
}

#[test]
fn a_revocation_from_a_trust_file_ends_a_stored_login() {
    let tenant = Tenant::logged_in();
    tenant.ok("list");
    tenant.host().provider.revoked = true;
    let statements = tenant.host().provider.statements();
    tenant.write("newer", serde_json::to_vec(&statements).unwrap());
    tenant.ok("trust add newer");
    tenant.host().requests.clear();
    tenant.fails("list", "revoked");
    assert!(tenant.host().requests.is_empty());
}
