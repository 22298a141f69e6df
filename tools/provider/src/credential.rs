//! `TPM2_MakeCredential` without a TPM (TPM 2.0 Library, part 1, "Credential Protection").

use anyhow::{Context, Result};
use openssl::encrypt::Encrypter;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Public};
use openssl::rsa::Padding;
use openssl::sign::Signer;
use openssl::symm::{self, Cipher};
use ssc_attest::enrolment::Credential;
use ssc_attest::tpm::{AttestationKey, sized};
use ssc_crypto::Nonce;

/// Wraps `secret` so that the TPM with `ek` gives it up, and only if it also holds `ak`.
pub fn make(ek: &PKey<Public>, ak: &AttestationKey, secret: &Nonce) -> Result<Credential> {
    let sized = |bytes: &[u8]| sized(bytes).context("a credential's field is too long");
    let seed: [u8; 32] = ssc_crypto::random();
    let name = ak.name();
    let storage_key = derive(&seed, "STORAGE", &name, 16)?;
    let integrity_key = derive(&seed, "INTEGRITY", &[], 32)?;
    let encrypted =
        symm::encrypt(Cipher::aes_128_cfb128(), &storage_key, Some(&[0; 16]), &sized(&secret.0)?)?;
    let tag = hmac(&integrity_key, &[&encrypted, &name])?;
    Ok(Credential {
        wrapped_secret: [sized(&tag)?, encrypted].concat(),
        encrypted_seed: encrypt_seed(ek, &seed)?,
    })
}

fn encrypt_seed(ek: &PKey<Public>, seed: &[u8]) -> Result<Vec<u8>> {
    let mut encrypter = Encrypter::new(ek)?;
    encrypter.set_rsa_padding(Padding::PKCS1_OAEP)?;
    encrypter.set_rsa_oaep_md(MessageDigest::sha256())?;
    encrypter.set_rsa_mgf1_md(MessageDigest::sha256())?;
    encrypter.set_rsa_oaep_label(b"IDENTITY\0")?;
    let mut encrypted = vec![0; ek.size()];
    encrypter.encrypt(seed, &mut encrypted)?;
    Ok(encrypted)
}

/// The TPM's KDFa, for keys no longer than one hash.
fn derive(seed: &[u8], label: &str, context: &[u8], length: u8) -> Result<Vec<u8>> {
    let (counter, bits) = (1u32.to_be_bytes(), (8 * u32::from(length)).to_be_bytes());
    let mut key = hmac(seed, &[&counter, label.as_bytes(), &[0], context, &bits])?;
    key.truncate(length.into());
    Ok(key)
}

fn hmac(key: &[u8], parts: &[&[u8]]) -> Result<Vec<u8>> {
    let key = PKey::hmac(key)?;
    Ok(Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(&parts.concat())?)
}
