//! A provider, and an ordinary key that signs quotes in a TPM's format.

use openssl::bn::{BigNum, BigNumContext};
use openssl::ec::{EcGroup, EcKey};
use openssl::ecdsa::EcdsaSig;
use openssl::nid::Nid;
use openssl::pkey::Private;
use ssc_attest::file::Version;
use ssc_attest::pcr::{self, Pcrs};
use ssc_attest::statements::{self, CertificateId, HostCertificate, Release, Revocations};
use ssc_attest::statements::{Statements, Time};
use ssc_attest::tpm::{AttestationKey, sized};
use ssc_attest::{Evidence, Quote};
use ssc_crypto::{Digest, Nonce, PublicKey, SecretKey, Signed};

const IMAGE: Digest = Digest([4; 32]);
const ECDSA_SHA256: &[u8] = b"\0\x18\0\x0b";

pub struct Provider {
    root: SecretKey,
    attestation_key: EcKey<Private>,
    pub revoked: bool,
}

impl Provider {
    pub fn new() -> Self {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
        let attestation_key = EcKey::generate(&curve).unwrap();
        Self { root: SecretKey::generate(), attestation_key, revoked: false }
    }

    pub fn statements(&self) -> Statements {
        let revocations = Revocations {
            serial: self.revoked.into(),
            expires: Time(1 << 34),
            images: self.revoked.then_some(IMAGE).into_iter().collect(),
            hosts: [].into(),
        };
        let provider = statements::Provider { name: "acme".parse().unwrap() };
        let release = Release { name: "r1".parse().unwrap(), image: IMAGE };
        Statements {
            version: Version,
            key: self.root.public(),
            provider: Signed::new(&provider, &self.root),
            releases: vec![Signed::new(&release, &self.root)],
            revocations: Some(Signed::new(&revocations, &self.root)),
        }
    }

    pub fn evidence(&self, nonce: Nonce, domb_key: PublicKey) -> Evidence {
        let pcrs = Pcrs {
            firmware: Digest([0; 32]),
            drivers: Digest([2; 32]),
            image: pcr::after_booting(&IMAGE),
            domb_key: pcr::after_recording(&domb_key),
        };
        let values = [pcrs.firmware.0, pcrs.drivers.0, pcrs.image.0, pcrs.domb_key.0].concat();
        let (header, clock) = (b"\xffTCG\x80\x18\0\0", [0; 25]);
        let selection = b"\0\0\0\x01\0\x0b\x03\x15\x10\0";
        let (nonce, digest) = (sized(&nonce.0).unwrap(), sized(&Digest::of(&values).0).unwrap());
        let attest = [&header[..], &nonce, &clock, selection, &digest].concat();
        let signed = EcdsaSig::sign(&Digest::of(&attest).0, &self.attestation_key).unwrap();
        let [r, s] = [signed.r(), signed.s()].map(|half| sized(&half.to_vec()).unwrap());
        let certificate = HostCertificate {
            id: CertificateId([1; 16]),
            name: "h1".parse().unwrap(),
            attestation_key: self.public_area(),
            firmware: pcrs.firmware,
            drivers: pcrs.drivers,
        };
        Evidence {
            certificate: Signed::new(&certificate, &self.root),
            statements: self.statements(),
            quote: Quote { attest, signature: [ECDSA_SHA256, &r, &s].concat(), pcrs },
            domb_key,
        }
    }

    fn public_area(&self) -> AttestationKey {
        let key = &self.attestation_key;
        let [mut x, mut y] = [(); 2].map(|()| BigNum::new().unwrap());
        let mut scratch = BigNumContext::new().unwrap();
        key.public_key().affine_coordinates(key.group(), &mut x, &mut y, &mut scratch).unwrap();
        let [x, y] = [x, y].map(|coordinate| sized(&coordinate.to_vec()).unwrap());
        let restricted_signer = b"\0\x23\0\x0b\0\x05\0\x72\0\0\0\x10";
        let area = [restricted_signer, ECDSA_SHA256, b"\0\x03\0\x10", &x, &y].concat();
        AttestationKey::parse(&area).unwrap()
    }
}
