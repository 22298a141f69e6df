//! Sdom0's side: it answers for the TPM, and keeps what the provider gave it.

mod tools;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fs, io};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ssc_crypto::{Nonce, PublicKey, Signed};

use self::tools::{Candidate, Tpm};
use crate::enrolment::Step;
use crate::file::{self, Version};
use crate::statements::{HostCertificate, Statements};
use crate::{Evidence, TrustError};

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("this host is not enrolled; its provider must run `ssc-provider enrol`")]
    NotEnrolled,
    #[error(
        "this host's TPM is not the enrolled one, or was cleared: it lacks the attestation key; \
         the operator must unenrol the host, and the provider enrol it again"
    )]
    KeyLost,
    #[error("this host is already enrolled; its operator must unenrol it first")]
    AlreadyEnrolled,
    #[error("this step of enrolment is refused: {0}")]
    BadStep(&'static str),
    #[error("this host was enrolled by the provider with key {0}; use that provider's trust file")]
    OtherProvider(PublicKey),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error("the TPM failed in tpm2_{tool}: {detail}")]
    Tpm { tool: &'static str, detail: String },
    #[error("cannot use {}: {error}", .path.display())]
    File { path: PathBuf, error: io::Error },
}

impl HostError {
    fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::File { path: path.into(), error }
    }
}

#[derive(Serialize, Deserialize)]
struct Enrolment {
    version: Version,
    certificate: Signed<HostCertificate>,
    statements: Statements,
}

pub struct Attester {
    folder: PathBuf,
    file: PathBuf,
    tpm: Tpm,
    /// The enrolment under way. Its lock also serialises use of the TPM and changes to the file.
    candidate: Mutex<Option<Candidate>>,
}

impl Attester {
    /// Uses the kernel's TPM, or the one that `TPM2TOOLS_TCTI` names.
    pub fn new(state_dir: &Path) -> Self {
        let tcti = env::var("TPM2TOOLS_TCTI");
        Self::with_tcti(state_dir, tcti.as_deref().unwrap_or(tools::KERNEL_TPM))
    }

    pub fn with_tcti(state_dir: &Path, tcti: &str) -> Self {
        Self {
            folder: state_dir.into(),
            file: state_dir.join("enrolment.json"),
            tpm: Tpm::new(tcti),
            candidate: Mutex::default(),
        }
    }

    /// An enrolment that cannot be read still counts, so that damage does not invite a new one.
    pub fn is_enrolled(&self) -> bool {
        self.file.try_exists().unwrap_or(true)
    }

    pub fn evidence(&self, nonce: &Nonce, domb_key: PublicKey) -> Result<Evidence, HostError> {
        let _turn = self.turn();
        let Enrolment { certificate, statements, .. } = self.load()?;
        Ok(Evidence { certificate, statements, quote: self.tpm.quote(nonce)?, domb_key })
    }

    /// Takes one [`Step`], and returns its reply.
    pub fn enrol(&self, step: Value) -> Result<Value, HostError> {
        const NOT_BEGUN: HostError = HostError::BadStep("no enrolment is under way; start again");
        let mut candidate = self.turn();
        if self.is_enrolled() {
            return Err(HostError::AlreadyEnrolled);
        }
        match serde_json::from_value(step).map_err(|_| HostError::BadStep("it is malformed"))? {
            Step::Identify => Ok(json!(candidate.insert(self.tpm.candidate()?).identity)),
            Step::Activate { credential, nonce } => {
                Ok(json!(candidate.as_ref().ok_or(NOT_BEGUN)?.activate(&credential, &nonce)?))
            }
            Step::Install { certificate, statements } => {
                let chosen = candidate.take().ok_or(NOT_BEGUN)?;
                let certified = certificate.verify(&statements.key);
                if !certified.is_ok_and(|host| chosen.has(&host.attestation_key)) {
                    return Err(HostError::BadStep("the certificate is not for this host's key"));
                }
                chosen.keep()?;
                self.save(&Enrolment { version: Version, certificate, statements })?;
                Ok(Value::Null)
            }
        }
    }

    /// Lets a provider enrol the host again, which replaces the attestation key.
    pub fn unenrol(&self) -> Result<(), HostError> {
        let _turn = self.turn();
        fs::remove_file(&self.file).map_err(|error| self.file_error(error))
    }

    /// Takes new releases and a newer revocation list from a trust file, to pass on to tenants.
    pub fn install_statements(&self, exported_file: &[u8]) -> Result<(), HostError> {
        let offered = Statements::from_file(exported_file)?;
        let _turn = self.turn();
        let mut enrolment = self.load()?;
        if offered.key != enrolment.statements.key {
            return Err(HostError::OtherProvider(enrolment.statements.key));
        }
        enrolment.statements.merge(&offered);
        self.save(&enrolment)
    }

    /// As the provider would export it.
    pub fn trust_file(&self) -> Result<Vec<u8>, HostError> {
        Ok(json!(self.load()?.statements).to_string().into())
    }

    fn turn(&self) -> MutexGuard<'_, Option<Candidate>> {
        self.candidate.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn load(&self) -> Result<Enrolment, HostError> {
        fs::read(&self.file)
            .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
            .map_err(|error| self.file_error(error))
    }

    fn save(&self, enrolment: &Enrolment) -> Result<(), HostError> {
        fs::create_dir_all(&self.folder)
            .and_then(|()| file::replace(&self.file, &serde_json::to_vec(enrolment)?, 0o644))
            .map_err(HostError::at(&self.file))
    }

    fn file_error(&self, error: io::Error) -> HostError {
        match error.kind() {
            io::ErrorKind::NotFound => HostError::NotEnrolled,
            _ => HostError::at(&self.file)(error),
        }
    }
}
