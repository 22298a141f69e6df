//! What a host sends to prove its state.

use serde::{Deserialize, Serialize};
use ssc_crypto::{Nonce, PublicKey, Signed};

use crate::Refusal;
use crate::pcr::Pcrs;
use crate::statements::{HostCertificate, Statements};
use crate::tpm::{AttestationKey, Malformed, Quoted};

/// The reply to `front::Request::Quote`. It means nothing until [`crate::Trust`] has verified it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evidence {
    pub certificate: Signed<HostCertificate>,
    pub statements: Statements,
    pub quote: Quote,
    pub domb_key: PublicKey,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quote {
    /// A `TPMS_ATTEST`.
    #[serde(with = "hex")]
    pub attest: Vec<u8>,
    /// A `TPMT_SIGNATURE` over it.
    #[serde(with = "hex")]
    pub signature: Vec<u8>,
    /// The host's claim: the TPM signs only the hash of these.
    pub pcrs: Pcrs,
}

impl Quote {
    /// The PCRs that the TPM with this key held at some time after `nonce` was made.
    pub fn verify(&self, key: &AttestationKey, nonce: &Nonce) -> Result<Pcrs, Refusal> {
        if !key.signed(&self.attest, &self.signature)? {
            return Err(Refusal::UnenrolledTpm { expected: key.fingerprint() });
        }
        let quoted = Quoted::parse(&self.attest)?;
        let actual = Nonce(quoted.nonce.try_into().map_err(|_| Malformed::Field("nonce size"))?);
        if actual != *nonce {
            return Err(Refusal::Replayed { expected: *nonce, actual });
        }
        if quoted.pcr_digest != self.pcrs.digest().0 {
            return Err(Refusal::MisreportedPcrs);
        }
        Ok(self.pcrs)
    }
}
