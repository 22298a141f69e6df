//! The few TPM 2.0 structures that we read (TPM 2.0 Library, part 2). A host supplies them, so
//! each parser takes one exact shape and nothing after it.

use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::ecdsa::EcdsaSig;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Public};
use openssl::rsa::Rsa;
use serde::{Deserialize, Serialize};
use ssc_crypto::Digest;

use crate::pcr;

const RSA: u16 = 0x01;
const AES: u16 = 0x06;
pub(crate) const SHA256: u16 = 0x0b;
const NULL: u16 = 0x10;
const ECDSA: u16 = 0x18;
const ECC: u16 = 0x23;
const CFB: u16 = 0x43;
const NIST_P256: u16 = 0x03;
/// A restricted key signs bytes that start so only if the TPM itself made them.
const GENERATED: [u8; 4] = *b"\xffTCG";
const ATTEST_QUOTE: u16 = 0x8018;

/// The attributes that make a key's signature the TPM's own word: name, bit, and whether it is set.
const ATTESTING: [(&str, u32, bool); 6] = [
    ("fixedTPM", 1, true),
    ("fixedParent", 4, true),
    ("sensitiveDataOrigin", 5, true),
    ("restricted", 16, true),
    ("decrypt", 17, false),
    ("sign", 18, true),
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it is cut short")]
    Short,
    #[error("it has bytes after its end")]
    Trailing,
    #[error("it has the wrong {0}")]
    Field(&'static str),
    #[error("its attribute {name} must be {}", if *.set { "set" } else { "clear" })]
    Attribute { name: &'static str, set: bool },
}

/// A `TPM2B`: a 16-bit length, then the bytes. `None` if they are too many.
pub fn sized(bytes: &[u8]) -> Option<Vec<u8>> {
    Some([&u16::try_from(bytes.len()).ok()?.to_be_bytes(), bytes].concat())
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        let (taken, rest) = self.0.split_at_checked(length).ok_or(Malformed::Short)?;
        self.0 = rest;
        Ok(taken)
    }

    fn number(&mut self, length: usize) -> Result<u32, Malformed> {
        Ok(self.take(length)?.iter().fold(0, |number, &byte| (number << 8) | u32::from(byte)))
    }

    fn sized(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.number(2)?;
        self.take(length as usize)
    }

    fn integer(&mut self, limit: usize, field: &'static str) -> Result<BigNum, Malformed> {
        let bytes = Some(self.sized()?).filter(|bytes| bytes.len() <= limit);
        bytes.and_then(|bytes| BigNum::from_slice(bytes).ok()).ok_or(Malformed::Field(field))
    }

    fn exactly(&mut self, bytes: &[u8], field: &'static str) -> Result<(), Malformed> {
        if self.take(bytes.len())? == bytes { Ok(()) } else { Err(Malformed::Field(field)) }
    }

    fn words(&mut self, words: &[u16], field: &'static str) -> Result<(), Malformed> {
        words.iter().try_for_each(|word| self.exactly(&word.to_be_bytes(), field))
    }

    /// The start of a `TPMT_PUBLIC`. Returns the key's attributes.
    fn key_header(&mut self, kind: u16) -> Result<u32, Malformed> {
        self.words(&[kind], "key type")?;
        self.words(&[SHA256], "name algorithm")?;
        let attributes = self.number(4)?;
        let _policy = self.sized()?;
        Ok(attributes)
    }

    fn end(self) -> Result<(), Malformed> {
        if self.0.is_empty() { Ok(()) } else { Err(Malformed::Trailing) }
    }
}

/// Reads the `TPMT_PUBLIC` of an endorsement key made from the standard RSA 2048 template.
pub fn endorsement_key(public: &[u8]) -> Result<PKey<Public>, Malformed> {
    let mut reader = Reader(public);
    reader.key_header(RSA)?;
    reader.words(&[AES, 128, CFB], "cipher")?;
    reader.words(&[NULL], "scheme")?;
    reader.words(&[2048], "key size")?;
    // Zero stands for 65537.
    reader.exactly(&[0; 4], "exponent")?;
    let modulus = reader.integer(256, "modulus")?;
    reader.end()?;
    let key = BigNum::from_u32(65537)
        .and_then(|exponent| PKey::from_rsa(Rsa::from_public_components(modulus, exponent)?));
    key.ok().filter(|key| key.bits() == 2048).ok_or(Malformed::Field("modulus"))
}

/// A restricted ECDSA P-256 key that cannot leave its TPM. It is stored as its `TPMT_PUBLIC`.
#[derive(Clone, Debug)]
pub struct AttestationKey {
    public: Vec<u8>,
    key: EcKey<Public>,
}

impl AttestationKey {
    pub fn parse(public: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(public);
        let attributes = reader.key_header(ECC)?;
        for (name, bit, set) in ATTESTING {
            if (attributes & (1 << bit) != 0) != set {
                return Err(Malformed::Attribute { name, set });
            }
        }
        reader.words(&[NULL], "cipher")?;
        reader.words(&[ECDSA, SHA256], "scheme")?;
        reader.words(&[NIST_P256], "curve")?;
        reader.words(&[NULL], "key derivation")?;
        let (x, y) = (reader.integer(32, "point")?, reader.integer(32, "point")?);
        reader.end()?;
        let key = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)
            .and_then(|curve| EcKey::from_public_key_affine_coordinates(&curve, &x, &y))
            .map_err(|_| Malformed::Field("point"))?;
        Ok(Self { public: public.to_vec(), key })
    }

    /// What the TPM calls the key. It covers the attributes too.
    pub fn name(&self) -> Vec<u8> {
        [&SHA256.to_be_bytes()[..], &self.fingerprint().0].concat()
    }

    pub fn fingerprint(&self) -> Digest {
        Digest::of(&self.public)
    }

    /// Checks a `TPMT_SIGNATURE`.
    pub(crate) fn signed(&self, message: &[u8], signature: &[u8]) -> Result<bool, Malformed> {
        let mut reader = Reader(signature);
        reader.words(&[ECDSA, SHA256], "signature scheme")?;
        let (r, s) = (reader.integer(32, "signature size")?, reader.integer(32, "signature size")?);
        reader.end()?;
        Ok(EcdsaSig::from_private_components(r, s)
            .and_then(|signature| signature.verify(&Digest::of(message).0, &self.key))
            .unwrap_or(false))
    }
}

impl Serialize for AttestationKey {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        hex::serialize(&self.public, to)
    }
}

impl<'de> Deserialize<'de> for AttestationKey {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(&hex::deserialize::<_, Vec<u8>>(from)?).map_err(serde::de::Error::custom)
    }
}

/// What a `TPMS_ATTEST` says, if it is a quote of exactly our PCRs.
pub(crate) struct Quoted<'a> {
    pub nonce: &'a [u8],
    pub pcr_digest: &'a [u8],
}

impl<'a> Quoted<'a> {
    pub fn parse(attest: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(attest);
        reader.exactly(&GENERATED, "magic number")?;
        reader.words(&[ATTEST_QUOTE], "type")?;
        let _signer = reader.sized()?;
        let nonce = reader.sized()?;
        let _clock_and_firmware_version = reader.take(17 + 8)?;
        reader.exactly(&pcr::selection(&pcr::QUOTED), "selection of PCRs")?;
        let pcr_digest = reader.sized()?;
        reader.end()?;
        Ok(Self { nonce, pcr_digest })
    }
}
