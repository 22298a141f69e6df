//! Which TPMs and keys a provider certifies.

use std::fs;
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::{Value, json};
use ssc_attest::enrolment::Step;
use ssc_attest::host::HostError;
use ssc_attest::tpm::{self, AttestationKey, Malformed};
use ssc_crypto::{Digest, Nonce};

use crate::rig::{Host, Provider, enrolled, serve};

fn identity(host: &Host) -> ssc_attest::enrolment::Identity {
    serde_json::from_value(host.attester.enrol(json!(Step::Identify)).unwrap()).unwrap()
}

#[test]
fn an_ek_needs_a_ca_a_certificate_or_a_pin() {
    let provider = Provider::new("acme");
    let (host, bare) = (Host::with_ek_certificate(), Host::new());
    let enrol = format!("enrol {} --name h1", host.serve());
    let enrol_bare = format!("enrol {} --name h1", bare.serve());
    let [root, issuer] = ["swtpm-localca-rootca-cert.pem", "issuercert.pem"]
        .map(|name| fs::read(host.path(name)).unwrap());
    fs::write(provider.path("root.pem"), &root).unwrap();
    fs::write(provider.path("ca.pem"), [root, issuer].concat()).unwrap();
    fs::write(provider.path("ek.der"), identity(&host).endorsement_certificate).unwrap();

    provider.refuses(&enrol, &format!("--ek-pin {}", host.pin()));
    provider.refuses(&format!("{enrol} --ek-pin {}", Digest::of(b"")), "not the pinned one");
    provider.refuses(&format!("{enrol} --ek-ca root.pem"), "not valid under any CA");
    provider.refuses(&format!("{enrol} --ek-ca ssc.efi"), "holds no certificate");
    provider.refuses(&format!("{enrol_bare} --ek-ca ca.pem"), "no readable EK certificate");
    provider.refuses(&format!("{enrol_bare} --ek-ca ca.pem --ek-cert ek.der"), "for another key");
    assert!(!host.attester.is_enrolled() && !bare.attester.is_enrolled());

    for proof in ["--ek-cert ek.der", "--ek-ca ca.pem"] {
        provider.run(&format!("{enrol} {proof}")).unwrap();
        host.attest(&mut provider.trust()).unwrap();
        host.attester.unenrol().unwrap();
    }
    provider.refuses(&format!("{enrol_bare} --ek-pin {}", bare.pin()), "with another TPM");
}

#[test]
fn enrolling_again_takes_the_operator_and_revokes_the_old_certificate() {
    let (provider, host, mut trust) = enrolled();
    let (old, nonce) = host.evidence();
    host.extend(0, Digest::of(b"a firmware update"));
    provider.refuses(&format!("enrol {} --name h1", host.serve()), "already enrolled");

    host.attester.unenrol().unwrap();
    provider.enrol(&host);
    host.attest(&mut trust).unwrap();
    assert_refused!(trust.verify(&old, &nonce, SystemTime::now()), HostRevoked, "revoked");

    host.attester.unenrol().unwrap();
    let install = json!(Step::Install { certificate: old.certificate, statements: old.statements });
    let refused =
        |step: &Value| matches!(host.attester.enrol(step.clone()), Err(HostError::BadStep(_)));
    assert!(refused(&install) && refused(&json!("nonsense")));
    identity(&host);
    assert!(refused(&install) && !host.attester.is_enrolled());
}

#[test]
fn a_host_cannot_borrow_another_tpms_ek() {
    let (provider, honest, liar) = (Provider::new("acme"), Host::new(), Host::new());
    let borrowed = json!(identity(&honest))["endorsement_key"].clone();
    let enrol = |address| format!("enrol {address} --name h1 --ek-pin {}", honest.pin());
    let (_, other, _) = enrolled();
    let guess = json!({"secret": Nonce::fresh(), "quote": other.evidence().0.quote});

    // Neither TPM has both keys, so neither gives up the secret, and a guess does not pass.
    for (activator, cause) in [
        (Some(Arc::clone(&liar.attester)), "tpm2_activatecredential"),
        (Some(Arc::clone(&honest.attester)), "tpm2_activatecredential"),
        (None, "failed credential activation"),
    ] {
        let mut claim = json!(identity(&liar));
        claim["endorsement_key"] = borrowed.clone();
        let guess = guess.clone();
        let address = serve(move |step| match &activator {
            _ if step == json!(Step::Identify) => Ok(claim.clone()),
            Some(attester) => attester.enrol(step).map_err(|error| error.to_string()),
            None => Ok(guess.clone()),
        });
        provider.refuses(&enrol(address), cause);
    }
    assert!(!provider.run("list").unwrap().contains("h1"));
    provider.run(&enrol(honest.serve())).unwrap();
}

#[test]
fn a_key_is_read_only_in_its_exact_shape() {
    let identity = identity(&Host::new());
    let (ek, ak) = (identity.endorsement_key, identity.attestation_key);
    assert!(tpm::endorsement_key(&ek).is_ok() && AttestationKey::parse(&ak).is_ok());
    assert!((0..ek.len()).all(|length| tpm::endorsement_key(&ek[..length]).is_err()));
    assert!((0..ak.len()).all(|length| AttestationKey::parse(&ak[..length]).is_err()));
    assert_eq!(AttestationKey::parse(&[&ak[..], &[0]].concat()).err(), Some(Malformed::Trailing));

    for (attribute, byte, mask) in [
        ("fixedTPM", 7, 0x02),
        ("fixedParent", 7, 0x10),
        ("sensitiveDataOrigin", 7, 0x20),
        ("restricted", 5, 0x01),
        ("decrypt", 5, 0x02),
        ("sign", 5, 0x04),
    ] {
        let mut unfit = ak.clone();
        unfit[byte] ^= mask;
        let error = AttestationKey::parse(&unfit).unwrap_err();
        assert!(matches!(error, Malformed::Attribute { name, .. } if name == attribute), "{error}");
    }
}
