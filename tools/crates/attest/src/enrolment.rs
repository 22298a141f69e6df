//! The three steps of enrolment. Each travels in a `front::Request::Enrol`.

use serde::{Deserialize, Serialize};
use ssc_crypto::{Nonce, Signed};

use crate::Quote;
use crate::statements::{HostCertificate, Statements};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// Makes a new attestation key, and abandons any enrolment under way. Replies [`Identity`].
    Identify,
    /// Replies [`Activated`].
    Activate { credential: Credential, nonce: Nonce },
    /// Replies `()`. From then on the host is enrolled, and refuses every step.
    Install { certificate: Signed<HostCertificate>, statements: Statements },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Identity {
    /// A `TPMT_PUBLIC`.
    #[serde(with = "hex")]
    pub endorsement_key: Vec<u8>,
    /// DER, from the TPM's own storage. Empty if its maker put none there.
    #[serde(with = "hex")]
    pub endorsement_certificate: Vec<u8>,
    /// A `TPMT_PUBLIC`.
    #[serde(with = "hex")]
    pub attestation_key: Vec<u8>,
}

/// A secret that only a TPM with both keys of an [`Identity`] will give up.
#[derive(Debug, Serialize, Deserialize)]
pub struct Credential {
    /// The contents of a `TPM2B_ID_OBJECT`.
    #[serde(with = "hex")]
    pub wrapped_secret: Vec<u8>,
    /// The contents of a `TPM2B_ENCRYPTED_SECRET`.
    #[serde(with = "hex")]
    pub encrypted_seed: Vec<u8>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Activated {
    pub secret: Nonce,
    pub quote: Quote,
}
