//! What a tenant accepts and refuses. Each test starts from a host that it has accepted.

use std::fs;
use std::time::{Duration, SystemTime};

use ssc_attest::host::HostError;
use ssc_attest::{Trust, authenticode, boot};
use ssc_crypto::{Digest, Nonce, SecretKey, Signed};

use crate::rig::{Host, Provider, enrolled, image};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[test]
fn each_change_to_the_boot_is_named() {
    let (_provider, mut host, mut trust) = enrolled();
    host.boot(2);
    assert_refused!(host.attest(&mut trust), UnsignedImage, "(PCR 4) is not a signed release");

    host.boot(1);
    let attested = host.attest(&mut trust).unwrap();
    assert_eq!(attested.domb_key, host.domb_key);
    assert_eq!(attested.image, authenticode::hash(&image(1)).unwrap());
    assert!(attested.to_string().starts_with("Host      h1, enrolled by provider acme\n"));

    // From the last check to the first, since nothing undoes an extension.
    host.extend(4, Digest::of(b"another program"));
    assert_refused!(host.attest(&mut trust), UnsignedImage, "EFI image");
    host.extend(2, Digest::of(b"another driver"));
    assert_refused!(host.attest(&mut trust), Drivers, "EFI driver or option ROM (PCR 2)");
    host.extend(0, Digest::of(b"other firmware"));
    assert_refused!(host.attest(&mut trust), Firmware, "firmware (PCR 0)");
}

#[test]
fn sdom0_cannot_offer_a_key_of_its_own() {
    let (_provider, mut host, mut trust) = enrolled();
    host.domb_key = SecretKey::generate().public();
    assert_refused!(host.attest(&mut trust), DombKey, "domB's key (PCR 12)");
    assert!(boot::record_domb_key(&mut host.device(), &host.domb_key).is_err());
    assert_refused!(host.attest(&mut trust), DombKey, "domB's key (PCR 12)");
}

#[test]
fn power_cuts_do_not_lock_the_key_out() {
    let (_provider, mut host, mut trust) = enrolled();
    // swtpm allows three guesses, and counts each cut after the use of a guarded key as one.
    for _ in 0..4 {
        host.boot(1);
        host.attest(&mut trust).unwrap();
    }
}

#[test]
fn a_quote_must_be_fresh_whole_and_of_the_right_pcrs() {
    let (_provider, host, mut trust) = enrolled();
    let (good, nonce) = host.evidence();
    let mut verify = |evidence: &_, nonce| trust.verify(evidence, &nonce, SystemTime::now());
    verify(&good, nonce).unwrap();
    assert_refused!(verify(&good, Nonce::fresh()), Replayed, "replayed");

    let mut bad = good.clone();
    bad.quote.pcrs.image = Digest::of(b"wished for");
    assert_refused!(verify(&bad, nonce), MisreportedPcrs, "not those that its TPM signed");

    let mut bad = good.clone();
    bad.quote.attest[50] ^= 1;
    assert_refused!(verify(&bad, nonce), UnenrolledTpm, "not signed by the certified");

    let mut bad = good.clone();
    bad.quote.signature.push(0);
    assert_refused!(verify(&bad, nonce), MalformedQuote, "bytes after its end");
    bad.quote.signature.truncate(20);
    assert_refused!(verify(&bad, nonce), MalformedQuote, "cut short");

    // Root can have the real key sign other things: PCR 16, which it can reset, or the time.
    for (tool, cause) in [
        (format!("quote -l sha256:0,2,4,16 -q {nonce} -m text -s signature"), "selection of PCRs"),
        (format!("gettime -q {nonce} --attestation text -o signature"), "wrong type"),
    ] {
        host.tpm2(&format!("{tool} -c 0x81535343"));
        bad.quote.attest = fs::read(host.path("text")).unwrap();
        bad.quote.signature = fs::read(host.path("signature")).unwrap();
        assert_refused!(verify(&bad, nonce), MalformedQuote, cause);
    }
    fs::write(host.path("text"), [b"xTCG", &good.quote.attest[4..]].concat()).unwrap();
    host.tpm2("sign -c 0x81535343 -o signature text");
    bad.quote.attest = fs::read(host.path("text")).unwrap();
    bad.quote.signature = fs::read(host.path("signature")).unwrap();
    assert_refused!(verify(&bad, nonce), MalformedQuote, "magic number");
}

#[test]
fn only_a_trusted_providers_enrolled_tpm_is_accepted() {
    let (_provider, host, mut trust) = enrolled();
    assert_refused!(host.attest(&mut Trust::default()), NoTrustRoot, "no trust root");

    let stranger = Host::new();
    let evidence = || stranger.attester.evidence(&Nonce::fresh(), stranger.domb_key);
    assert!(matches!(evidence(), Err(HostError::NotEnrolled)));
    fs::create_dir(stranger.path("state")).unwrap();
    fs::copy(host.path("state/enrolment.json"), stranger.path("state/enrolment.json")).unwrap();
    assert!(matches!(evidence(), Err(HostError::KeyLost)), "{:?}", evidence());
    stranger.attester.unenrol().unwrap();

    let namesake = Provider::new("acme");
    namesake.enrol(&stranger);
    assert_refused!(stranger.attest(&mut trust), UnknownProvider, "unknown provider");

    let (mut borrowed, nonce) = stranger.evidence();
    let (genuine, _) = host.evidence();
    borrowed.statements = genuine.statements;
    let mut verify = |evidence: &_| trust.verify(evidence, &nonce, SystemTime::now());
    assert_refused!(verify(&borrowed), ForgedCertificate, "not signed by provider acme");
    borrowed.certificate = genuine.certificate;
    assert_refused!(verify(&borrowed), UnenrolledTpm, "TPM is not the enrolled one");

    let foreign = host.attester.install_statements(&namesake.export());
    assert!(matches!(foreign, Err(HostError::OtherProvider(_))));
    trust.add(&namesake.export()).unwrap();
    stranger.attest(&mut trust).unwrap();
    host.attest(&mut trust).unwrap();
}

#[test]
fn releases_overlap_and_revocation_is_never_undone() {
    let (provider, mut host, mut trust) = enrolled();
    provider.sign(2);
    let earlier = provider.export();
    host.attester.install_statements(&earlier).unwrap();
    assert_eq!(host.attest(&mut trust).unwrap().release.as_str(), "r1");

    // The host goes on offering the earlier list.
    provider.run("revoke release r1").unwrap();
    trust.add(&provider.export()).unwrap();
    assert_eq!(trust.add(&earlier).unwrap().valid_releases, 1);
    assert_refused!(host.attest(&mut trust), ReleaseRevoked, "release r1, which is revoked");

    provider.sign(3);
    host.boot(3);
    assert_refused!(host.attest(&mut trust), UnsignedImage, "not a signed release");
    host.attester.install_statements(&provider.export()).unwrap();
    assert_eq!(host.attest(&mut trust).unwrap().release.as_str(), "r3");

    provider.run("revoke host h1").unwrap();
    trust.add(&provider.export()).unwrap();
    let mut saved: Trust = serde_json::from_slice(&serde_json::to_vec(&trust).unwrap()).unwrap();
    assert_refused!(host.attest(&mut saved), HostRevoked, "host h1 is revoked");
}

#[test]
fn a_current_signed_revocation_list_is_required() {
    let (provider, host, mut trust) = enrolled();
    let (mut evidence, nonce) = host.evidence();
    let later = SystemTime::now() + 31 * DAY;
    assert_refused!(trust.verify(&evidence, &nonce, later), RevocationListExpired, "expired on");

    let mut list = evidence.statements.revocations().unwrap();
    (list.serial, list.expires.0) = (u64::MAX, u64::MAX);
    evidence.statements.revocations = Some(Signed::new(&list, &SecretKey::generate()));
    assert_refused!(trust.verify(&evidence, &nonce, later), RevocationListExpired, "expired on");

    provider.run("export-trust trust --valid-days 40").unwrap();
    trust.add(&provider.export()).unwrap();
    trust.verify(&evidence, &nonce, later).unwrap();

    evidence.statements.revocations = None;
    let mut bare = Trust::default();
    bare.add(&serde_json::to_vec(&evidence.statements).unwrap()).unwrap();
    assert_refused!(bare.verify(&evidence, &nonce, SystemTime::now()), NoRevocationList, "missing");
}
