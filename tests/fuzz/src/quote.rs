//! What a host proves itself with: its whole evidence, or one structure of its TPM's.

use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use openssl::bn::{BigNum, BigNumContext};
use openssl::ec::{EcGroup, EcKey, PointConversionForm};
use openssl::ecdsa::EcdsaSig;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Private};
use ssc_attest::file::Version;
use ssc_attest::pcr::{self, Pcrs};
use ssc_attest::statements::{
    CertificateId, HostCertificate, Provider, Release, Revocations, Statements, Time,
};
use ssc_attest::tpm::{self, AttestationKey};
use ssc_attest::{AttestedHost, Evidence, Quote, Trust};
use ssc_crypto::{Digest, Nonce, PublicKey, SecretKey, Signed};

use crate::assert_printable;

const NONCE: Nonce = Nonce([5; 32]);

struct Genuine {
    key: EcKey<Private>,
    public: Vec<u8>,
    evidence: Evidence,
    trust: Trust,
    verdict: AttestedHost,
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    tpm::sized(bytes).unwrap()
}

/// Its secret is 1, so that a kept case means the same in every run. With its `TPMT_PUBLIC`.
fn attestation_key() -> (EcKey<Private>, Vec<u8>) {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
    let (one, point) = (BigNum::from_u32(1).unwrap(), curve.generator_opt().unwrap());
    let form = PointConversionForm::UNCOMPRESSED;
    let xy = point.to_bytes(&curve, form, &mut BigNumContext::new().unwrap()).unwrap();
    let header = [0x23u16, 0xb, 5, 0x72, 0, 0x10, 0x18, 0xb, 3, 0x10].map(u16::to_be_bytes);
    let public = [header.concat(), sized(&xy[1..33]), sized(&xy[33..])].concat();
    (EcKey::from_private_components(&curve, &one, point).unwrap(), public)
}

fn signed(key: &EcKey<Private>, attest: &[u8], pcrs: Pcrs) -> Quote {
    let pair = EcdsaSig::sign(&Digest::of(attest).0, key).unwrap();
    let signature = [vec![0, 0x18, 0, 0xb], sized(&pair.r().to_vec()), sized(&pair.s().to_vec())];
    Quote { attest: attest.into(), signature: signature.concat(), pcrs }
}

static GENUINE: LazyLock<Genuine> = LazyLock::new(|| {
    let root = PKey::private_key_from_raw_bytes(&[0; 32], Id::ED25519).unwrap();
    let root = SecretKey::from_pem(&root.private_key_to_pem_pkcs8().unwrap()).unwrap();
    let (key, public) = attestation_key();
    let ([firmware, drivers, image], domb_key) = ([1, 2, 3].map(|n| Digest([n; 32])), [4; 32]);
    let (booted, recorded) =
        (pcr::after_booting(&image), pcr::after_recording(&PublicKey(domb_key)));
    let pcrs = Pcrs { firmware, drivers, image: booted, domb_key: recorded };
    let digest = Digest::of(&[firmware.0, drivers.0, booted.0, recorded.0].concat());
    let selection = b"\0\0\0\x01\0\x0b\x03\x15\x10\0";
    let attest =
        [&b"\xffTCG\x80\x18\0\0"[..], &sized(&NONCE.0), &[0; 25], selection, &sized(&digest.0)];

    let name = || "a".parse().unwrap();
    let (id, attestation_key) = (CertificateId([6; 16]), AttestationKey::parse(&public).unwrap());
    let certificate = HostCertificate { id, name: name(), attestation_key, firmware, drivers };
    let revoked = Revocations { serial: 1, expires: Time(1), images: [].into(), hosts: [].into() };
    let evidence = Evidence {
        certificate: Signed::new(&certificate, &root),
        statements: Statements {
            version: Version,
            key: root.public(),
            provider: Signed::new(&Provider { name: name() }, &root),
            releases: vec![Signed::new(&Release { name: name(), image }, &root)],
            revocations: Some(Signed::new(&revoked, &root)),
        },
        quote: signed(&key, &attest.concat(), pcrs),
        domb_key: PublicKey(domb_key),
    };
    let mut trust = Trust::default();
    trust.add(&serde_json::to_vec(&evidence.statements).unwrap()).unwrap();
    let verdict = trust.verify(&evidence, &NONCE, UNIX_EPOCH).unwrap();
    Genuine { key, public, evidence, trust, verdict }
});

/// No forgery changes the verdict, or what the tenant trusts.
fn is_believed(evidence: &Evidence) -> bool {
    let mut trust = GENUINE.trust.clone();
    let verdict = trust.verify(evidence, &NONCE, UNIX_EPOCH);
    assert_eq!(trust, GENUINE.trust);
    verdict.map(|it| assert_eq!(it, GENUINE.verdict)).map_err(assert_printable).is_ok()
}

pub fn run(input: &[u8]) -> bool {
    let Genuine { key, evidence, .. } = &*GENUINE;
    let with = |quote| is_believed(&Evidence { quote, ..evidence.clone() });
    let genuine = evidence.quote.clone();
    match input.split_first() {
        Some((0, json)) => serde_json::from_slice(json).is_ok_and(|it| is_believed(&it)),
        Some((1, attest)) => with(signed(key, attest, genuine.pcrs)),
        Some((2, signature)) => with(Quote { signature: signature.into(), ..genuine }),
        Some((3, key)) => AttestationKey::parse(key).is_ok() | tpm::endorsement_key(key).is_ok(),
        Some((4, file)) => Trust::default().add(file).map_err(assert_printable).is_ok(),
        _ => false,
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let Genuine { evidence, public, .. } = &*GENUINE;
    let rsa = [1u16, 0xb, 3, 0xb2, 0, 6, 128, 0x43, 0x10, 2048, 0, 0].map(u16::to_be_bytes);
    let seeds = [
        (0, serde_json::to_vec(evidence).unwrap()),
        (1, evidence.quote.attest.clone()),
        (2, evidence.quote.signature.clone()),
        (3, public.clone()),
        (3, [rsa.concat(), sized(&[0xc5; 256])].concat()),
        (4, serde_json::to_vec(&evidence.statements).unwrap()),
    ];
    seeds.map(|(kind, bytes)| [vec![kind], bytes].concat()).into()
}
