//! The TPM, by way of tpm2-tools.

use std::process::Command;
use std::{env, fs};

use ssc_crypto::Nonce;
use tempfile::TempDir;

use super::HostError;
use crate::Quote;
use crate::enrolment::{Activated, Credential, Identity};
use crate::pcr::{self, Pcrs};
use crate::tpm::{AttestationKey, sized};

pub const KERNEL_TPM: &str = "device:/dev/tpmrm0";
/// In the owner's range of persistent handles. It spells "SSC".
const AK_HANDLE: &str = "0x81535343";
/// Without `noda`, a few power cuts count as guessed passwords and lock the key out. That is also
/// why the key is not made by tpm2_createak, which cannot set it.
const AK_ATTRIBUTES: &str =
    "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|noda|restricted|sign";
/// Where a TPM's maker stores the certificate of the RSA 2048 endorsement key.
const EK_CERTIFICATE_INDEX: &str = "0x01c00002";
/// `TPM_RC_HANDLE` for a command's first handle, as the tools print it.
const NO_SUCH_HANDLE: &str = "(0x18B)";
/// The magic number and version that start a credential file of tpm2-tools.
const CREDENTIAL_HEADER: [u8; 8] = [0xba, 0xdc, 0xc0, 0xde, 0, 0, 0, 1];

pub struct Tpm {
    tcti: String,
}

/// A new attestation key. It takes none of the TPM's storage until it has been certified.
pub struct Candidate {
    bench: Bench,
    pub identity: Identity,
}

impl Tpm {
    pub fn new(tcti: &str) -> Self {
        Self { tcti: tcti.into() }
    }

    pub fn quote(&self, nonce: &Nonce) -> Result<Quote, HostError> {
        self.bench()?.quote(AK_HANDLE, nonce).map_err(|error| match error {
            HostError::Tpm { detail, .. } if detail.contains(NO_SUCH_HANDLE) => HostError::KeyLost,
            other => other,
        })
    }

    pub fn candidate(&self) -> Result<Candidate, HostError> {
        let bench = self.bench()?;
        bench.run("createek", "-G rsa -c ek.ctx -u ek.pub")?;
        let key = format!("-G ecc256:ecdsa-sha256:null -g sha256 -a {AK_ATTRIBUTES}");
        bench.run_with_ek(&[
            ("create", &format!("{key} -u ak.pub -r ak.priv")),
            ("load", "-u ak.pub -r ak.priv -c ak.ctx"),
        ])?;
        let certificate = bench.run("nvread", &format!("{EK_CERTIFICATE_INDEX} -o ek.der"));
        // The tools write a public key with its length in front.
        let public = |name| Ok::<_, HostError>(bench.read(name)?.into_iter().skip(2).collect());
        let identity = Identity {
            endorsement_key: public("ek.pub")?,
            endorsement_certificate: certificate.and(bench.read("ek.der")).unwrap_or_default(),
            attestation_key: public("ak.pub")?,
        };
        Ok(Candidate { bench, identity })
    }

    fn bench(&self) -> Result<Bench, HostError> {
        let folder = TempDir::with_prefix("ssc-tpm-").map_err(HostError::at(&env::temp_dir()))?;
        Ok(Bench { tcti: self.tcti.clone(), folder })
    }
}

impl Candidate {
    pub fn has(&self, key: &AttestationKey) -> bool {
        key.fingerprint() == ssc_crypto::Digest::of(&self.identity.attestation_key)
    }

    pub fn activate(&self, credential: &Credential, nonce: &Nonce) -> Result<Activated, HostError> {
        const BAD_SIZE: HostError = HostError::BadStep("the credential has the wrong size");
        let secret = sized(&credential.wrapped_secret).ok_or(BAD_SIZE)?;
        let seed = sized(&credential.encrypted_seed).ok_or(BAD_SIZE)?;
        let path = self.bench.folder.path().join("credential");
        fs::write(&path, [&CREDENTIAL_HEADER[..], &secret, &seed].concat())
            .map_err(HostError::at(&path))?;
        self.bench.run_with_ek(&[("activatecredential", "-c ak.ctx -i credential -o secret")])?;
        let secret = Nonce(self.bench.read("secret")?.try_into().map_err(|_| BAD_SIZE)?);
        Ok(Activated { secret, quote: self.bench.quote("ak.ctx", nonce)? })
    }

    /// Stores the key in the TPM, in place of any earlier one.
    pub fn keep(self) -> Result<(), HostError> {
        let store = || self.bench.run("evictcontrol", &format!("-C o -c ak.ctx {AK_HANDLE}"));
        store().or_else(|error| {
            self.bench.run("evictcontrol", &format!("-C o -c {AK_HANDLE}")).or(Err(error))?;
            store()
        })
    }
}

/// A private folder for the files that the tools pass to each other.
struct Bench {
    tcti: String,
    folder: TempDir,
}

impl Bench {
    fn quote(&self, key: &str, nonce: &Nonce) -> Result<Quote, HostError> {
        let pcrs = pcr::QUOTED.map(|pcr| pcr.to_string()).join(",");
        let files = "-m attest -s signature -o pcrs -F values";
        self.run("quote", &format!("-c {key} -g sha256 -l sha256:{pcrs} -q {nonce} {files}"))?;
        let pcrs = Pcrs::from_values(&self.read("pcrs")?).ok_or(HostError::Tpm {
            tool: "quote",
            detail: "it has no SHA-256 PCRs; enable that bank in the firmware's settings".into(),
        })?;
        Ok(Quote { attest: self.read("attest")?, signature: self.read("signature")?, pcrs })
    }

    /// Runs tools that use the endorsement key, whose policy must be met anew for each.
    fn run_with_ek(&self, tools: &[(&'static str, &str)]) -> Result<(), HostError> {
        self.run("startauthsession", "--policy-session -S session")?;
        let outcome = tools.iter().try_for_each(|(tool, arguments)| {
            self.run("policysecret", "-S session -c e")?;
            self.run(tool, &format!("-C ek.ctx -P session:session {arguments}"))
        });
        outcome.and(self.run("flushcontext", "session"))
    }

    fn run(&self, tool: &'static str, arguments: &str) -> Result<(), HostError> {
        let outcome = self.spawn(tool, arguments);
        // The tools leave keys loaded, and only the kernel's resource manager clears up after them.
        if self.tcti != KERNEL_TPM && arguments.contains(".ctx") {
            return outcome.and(self.spawn("flushcontext", "--transient-object"));
        }
        outcome
    }

    fn spawn(&self, tool: &'static str, arguments: &str) -> Result<(), HostError> {
        let failed = |detail| HostError::Tpm { tool, detail };
        let output = Command::new(format!("tpm2_{tool}"))
            .args(arguments.split(' '))
            .env("TPM2TOOLS_TCTI", &self.tcti)
            .env("TSS2_LOG", "all+none")
            .current_dir(&self.folder)
            .output()
            .map_err(|error| failed(format!("{error}; is tpm2-tools installed?")))?;
        if output.status.success() {
            return Ok(());
        }
        let complaints = String::from_utf8_lossy(&output.stderr);
        let first = complaints.lines().find_map(|line| line.strip_prefix("ERROR: "));
        Err(failed(first.map_or_else(|| output.status.to_string(), String::from)))
    }

    fn read(&self, name: &str) -> Result<Vec<u8>, HostError> {
        let path = self.folder.path().join(name);
        fs::read(&path).map_err(HostError::at(&path))
    }
}
