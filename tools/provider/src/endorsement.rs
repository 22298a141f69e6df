//! Whether an endorsement key (EK) belongs to a real TPM.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use openssl::pkey::{PKey, Public};
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509StoreContext};
use ssc_crypto::Digest;

#[derive(clap::Args)]
pub struct Options {
    /// Accept an EK certificate issued by a CA in this file (a PEM bundle, or DER)
    #[arg(long, value_name = "FILE")]
    ek_ca: Option<PathBuf>,
    /// Use this EK certificate, not the TPM's own; without --ek-ca, you vouch for it
    #[arg(long, value_name = "FILE")]
    ek_cert: Option<PathBuf>,
    /// Accept the EK whose public key, as DER, has this hash
    #[arg(long, value_name = "SHA256")]
    ek_pin: Option<Digest>,
}

/// An EK must pass each check that was asked for, and there must be one.
pub struct Policy {
    authorities: Option<Vec<X509>>,
    certificate: Option<X509>,
    pin: Option<Digest>,
}

impl Options {
    pub fn load(&self) -> Result<Policy> {
        let certificate = self.ek_cert.as_deref().map(certificates).transpose()?;
        Ok(Policy {
            authorities: self.ek_ca.as_deref().map(certificates).transpose()?,
            certificate: certificate.and_then(|chain| chain.into_iter().next()),
            pin: self.ek_pin,
        })
    }
}

impl Policy {
    /// Returns the key's pin. `stored` is the certificate that the TPM holds, if it has one.
    pub fn check(&self, key: &PKey<Public>, stored: &[u8]) -> Result<Digest> {
        let pin = Digest::of(&key.public_key_to_der()?);
        ensure!(
            self.authorities.is_some() || self.certificate.is_some() || self.pin.is_some(),
            "nothing shows that this host's TPM is real. Give --ek-ca FILE or --ek-cert FILE; or, \
             once you have checked it at the machine itself, --ek-pin {pin}"
        );
        if let Some(expected) = self.pin.filter(|expected| *expected != pin) {
            bail!(
                "the host's EK is not the pinned one; check the address and the pin\n  \
                 expected  {expected}\n  actual    {pin}"
            );
        }
        let certificate = match (&self.certificate, &self.authorities) {
            (None, None) => return Ok(pin),
            (Some(given), _) => given.clone(),
            (None, Some(_)) => X509::from_der(stored).ok().context(
                "the host's TPM holds no readable EK certificate; get it from the TPM's maker and \
                 add --ek-cert FILE, or use --ek-pin",
            )?,
        };
        ensure!(
            certificate.public_key().is_ok_and(|certified| certified.public_eq(key)),
            "the EK certificate is for another key than this host's RSA 2048 EK; check the address \
             and the certificate"
        );
        if let Some(authorities) = &self.authorities {
            check_issuer(&certificate, authorities)?;
        }
        Ok(pin)
    }
}

fn check_issuer(certificate: &X509, authorities: &[X509]) -> Result<()> {
    let mut store = X509StoreBuilder::new()?;
    // Any CA in the file will do, whether or not its own root is there too.
    store.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    for authority in authorities {
        store.add_cert(authority.clone())?;
    }
    let (store, no_others) = (store.build(), Stack::new()?);
    let fault = X509StoreContext::new()?.init(&store, certificate, &no_others, |context| {
        Ok((!context.verify_cert()?).then(|| context.error()))
    })?;
    match fault {
        None => Ok(()),
        Some(fault) => bail!(
            "the EK certificate is not valid under any CA in --ek-ca ({fault}); the file must hold \
             the CA that issued it: {}",
            ssc_proto::printable(&format!("{:?}", certificate.issuer_name()))
        ),
    }
}

fn certificates(path: &Path) -> Result<Vec<X509>> {
    let bytes = crate::read(path)?;
    (X509::stack_from_pem(&bytes).ok().filter(|found| !found.is_empty()))
        .or_else(|| Some(vec![X509::from_der(&bytes).ok()?]))
        .with_context(|| format!("{} holds no certificate in PEM or DER form", path.display()))
}
