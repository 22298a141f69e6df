//! How a tenant learns which release a host booted, and which key its domB holds.
//!
//! ```text
//! provider --signs--> host certificate: attestation key, PCR 0, PCR 2
//!          --signs--> releases (PCR 4), and the list of what it has revoked
//! TPM      --signs--> quote: the tenant's nonce, PCRs 0, 2 and 4, and PCR 12 (domB's key)
//! ```
//!
//! [`boot`] runs in the boot stage, [`host`] in Sdom0 and [`Trust`] on the tenant's machine. The
//! tenant believes nothing of [`host`] but what a provider or the TPM has signed.

pub mod authenticode;
pub mod boot;
pub mod enrolment;
pub mod file;
pub mod host;
pub mod pcr;
mod quote;
mod refusal;
pub mod report;
pub mod statements;
pub mod tpm;
mod trust;

pub use quote::{Evidence, Quote};
pub use refusal::Refusal;
pub use statements::TrustError;
pub use trust::{Added, AttestedHost, Trust};
