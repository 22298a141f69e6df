//! The provider's side of enrolment.

use std::io;
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use ssc_attest::enrolment::{Activated, Identity, Step};
use ssc_attest::statements::{CertificateId, HostCertificate};
use ssc_attest::tpm::{self, AttestationKey};
use ssc_crypto::{Nonce, Signed};
use ssc_proto::{Name, RequestId, front, printable, wire};

use crate::credential;
use crate::endorsement::Policy;
use crate::home::Home;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A TPM chip can take minutes to find the primes of its endorsement key.
const STEP_TIMEOUT: Duration = Duration::from_secs(300);

pub fn enrol(home: &Home, address: &str, name: Name, policy: &Policy) -> Result<String> {
    let address = front::with_port(address);
    let identity: Identity = ask(&address, &Step::Identify)?;
    let ek = tpm::endorsement_key(&identity.endorsement_key)
        .context("the host's EK is not a standard RSA 2048 one")?;
    let pin = policy.check(&ek, &identity.endorsement_certificate)?;
    let attestation_key = AttestationKey::parse(&identity.attestation_key)
        .context("the host's attestation key is unfit to be certified")?;

    let (secret, nonce) = (Nonce::fresh(), Nonce::fresh());
    let credential = credential::make(&ek, &attestation_key, &secret)?;
    let activated: Activated = ask(&address, &Step::Activate { credential, nonce })?;
    ensure!(
        activated.secret == secret,
        "the host failed credential activation: its attestation key is not in the TPM with that \
         EK. Do not enrol it"
    );
    let pcrs = activated.quote.verify(&attestation_key, &nonce)?;

    let id = CertificateId(ssc_crypto::random());
    let (statements, runs_a_release) = home.update(|records| {
        records.add_host(&name, id, pin)?;
        Ok((records.publish(&home.key), records.is_valid_release(&pcrs.image)))
    })?;
    let (firmware, drivers) = (pcrs.firmware, pcrs.drivers);
    let host = HostCertificate { id, name: name.clone(), attestation_key, firmware, drivers };
    let certificate = Signed::new(&host, &home.key);
    ask::<()>(&address, &Step::Install { certificate, statements })
        .context("the host did not take its certificate, so enrol it again")?;

    if !runs_a_release {
        eprintln!(
            "ssc-provider: warning: {name} is not running a valid release, so tenants will refuse \
             it; see `ssc-provider sign-release`"
        );
    }
    Ok(format!("Enrolled {name}.\n  EK pin  {pin}\n  PCR 0   {firmware}\n  PCR 2   {drivers}"))
}

fn ask<T: DeserializeOwned>(address: &str, step: &Step) -> Result<T> {
    let mut stream = connect(address).with_context(|| {
        format!("cannot reach {address} (check the address, and that ssc-node runs there)")
    })?;
    let request = front::Request::Enrol(serde_json::to_value(step)?);
    wire::call(&mut stream, RequestId::fresh(), &request).with_context(|| printable(address))
}

fn connect(address: &str) -> io::Result<TcpStream> {
    let stream = ssc_serving::dial(address, CONNECT_TIMEOUT)?;
    stream.set_read_timeout(Some(STEP_TIMEOUT))?;
    stream.set_write_timeout(Some(STEP_TIMEOUT))?;
    Ok(stream)
}
