//! A failure at a host, with the id by which its operator can find the request.

use std::sync::LazyLock;
use std::{fmt, io};

use ssc_crypto::tls::StreamError;
use ssc_proto::{Cause, Fault, RequestId};

/// Every request of one command carries the same id.
pub static REQUEST: LazyLock<RequestId> = LazyLock::new(RequestId::fresh);

#[derive(Debug)]
pub struct Failure {
    text: String,
    /// None if it is we who refuse the host.
    pub cause: Option<Cause>,
}

impl Failure {
    pub fn new(cause: Cause, text: impl fmt::Display) -> Self {
        Self { text: text.to_string(), cause: Some(cause) }
    }

    pub fn with_advice(self, advice: &str) -> Self {
        Self { text: format!("{}\n{advice}", self.text), ..self }
    }

    pub fn distrust(text: impl fmt::Display) -> Self {
        Self { text: text.to_string(), cause: None }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        // A service's report on a file has several lines, none of which may pass for one of ours.
        let text = match fault.cause {
            Cause::BadConfig => fault.detail.lines().take(300).collect::<Vec<_>>().join("\n| "),
            _ => fault.to_string(),
        };
        Self::new(fault.cause, format_args!("{text}\n{}", next_step(fault.cause)))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        // OpenSSL gives a broken connection no kind.
        let Some(tls) = error.get_ref().and_then(|inner| inner.downcast_ref::<StreamError>())
        else {
            return Fault::from(error).into();
        };
        let why = system_error(tls).map_or_else(|| tls.to_string(), |error| error.to_string());
        Fault::new(Cause::Unreachable, format!("the connection broke: {why}")).into()
    }
}

/// A failed write leaves its errno on OpenSSL's own stack, and prints as "unexpected EOF".
fn system_error(tls: &StreamError) -> Option<io::Error> {
    // The crate's `reason_code` gives 2 for every such entry.
    const ERR_SYSTEM_FLAG: u64 = 1 << 31;
    let entry = tls.ssl_error()?.errors().iter().find(|it| it.code() & ERR_SYSTEM_FLAG != 0)?;
    Some(io::Error::from_raw_os_error((entry.code() & !ERR_SYSTEM_FLAG) as i32))
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.cause.map_or("not-attested".into(), |cause| cause.to_string());
        write!(f, "{}\n(request {}, cause {cause})", self.text, *REQUEST)
    }
}

impl std::error::Error for Failure {}

pub fn next_step(cause: Cause) -> &'static str {
    use Cause::*;
    match cause {
        UnknownTenant => "Ask the operator to admit the key that `ssc key public` prints.",
        BadSignature => "Run `ssc login` again.",
        NoUdom0 => "Your login is no longer good: run `ssc login` to log in again.",
        NotEnrolled => "Ask the operator to have the provider enrol this host.",
        NotFound => "`ssc list --all` and `ssc volume list` show what you have.",
        DuplicateName => "Choose another name, or remove what has this one.",
        InUse => "Shut down the VM that uses it, and try again.",
        WrongState => "`ssc list --all` shows the state of each VM.",
        OverQuota => "`ssc info` shows your quotas: free something, or ask the operator for more.",
        OutOfMemory => "Give the VM less `memory`, or stop another.",
        OutOfSpace => "Delete a volume, or ask the operator for more space.",
        OutOfAddresses => "Stop a VM that has an address, or ask the operator for more.",
        OverLimit => "Bring the request within that limit.",
        BadKernel => "Check that `kernel` is a whole x86-64 bzImage or ELF file that supports PVH.",
        ImageMissing | ImageChanged => {
            "Run `ssc create` again, which sends a good copy. If this recurs, tell the provider."
        }
        Service => "`ssc sd list` shows each SD's verbs, and `ssc dmesg SD` its console.",
        Mtsd => "`ssc mtsd offers` shows what is offered, and what you have agreed to.",
        Save => "`ssc list --all` shows each VM's state.",
        Untrusted => "Run `ssc attest` for each host. If that finds nothing, tell the provider.",
        Tampered => "Someone between the hosts has changed what they sent: tell the provider.",
        BadConfig => "Mend the file, and give it again. Any earlier configuration stays in force.",
        Locked => "The tenant itself must run `ssc login`.",
        NoRoom => "Ask for less, or for fewer VMs that must share a host, or try again later.",
        Unreachable => "Check the host and the network, and try again.",
        BadRequest => "If the request was sound, check that ssc and the host are of one release.",
        HostNotReady | Device | Internal | Unknown => "Give the operator the request id.",
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Read, Write};
    use std::os::unix::net::UnixStream;

    use ssc_crypto::{SecretKey, tls};

    use super::*;

    fn connected() -> (tls::Stream<UnixStream>, tls::Stream<UnixStream>) {
        let key = SecretKey::generate();
        let [client, server] = [(); 2].map(|()| tls::Endpoint::new(&key, key.public()).unwrap());
        let (near, far) = UnixStream::pair().unwrap();
        let server = std::thread::spawn(move || server.accept(far).unwrap());
        (client.connect(near).unwrap(), server.join().unwrap())
    }

    #[test]
    fn a_failed_write_names_its_cause() {
        let (mut near, far) = connected();
        drop(far);
        let said = Failure::from(near.write(b"data").unwrap_err()).to_string();
        assert!(said.contains("Broken pipe"), "{said}");
    }

    #[test]
    fn a_broken_tls_stream_is_the_networks_fault_and_not_the_hosts() {
        let (mut near, mut far) = connected();
        far.get_mut().write_all(b"no record").unwrap();

        let broken = Failure::from(near.read(&mut [0]).unwrap_err());
        assert_eq!(broken.cause, Some(Cause::Unreachable));
        assert_eq!(Failure::from(io::Error::other("ours")).cause, Some(Cause::Internal));
    }
}
