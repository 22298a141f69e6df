//! A provider, and hosts whose TPM is swtpm. The rig stands where firmware would, and extends PCRs.

use std::fs;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;
use ssc_attest::host::Attester;
use ssc_attest::{AttestedHost, Evidence, Refusal, Trust, authenticode, boot};
use ssc_crypto::{Digest, Nonce, PublicKey, SecretKey};
use ssc_proto::{Cause, Fault, front, wire};
use tempfile::TempDir;

/// Standard output on success, and standard error on failure.
fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// An EFI application with one section, which is filled with `fill`.
pub fn image(fill: u8) -> Vec<u8> {
    let mut image = [[0; 512], [fill; 512]].concat();
    let fields: [(usize, &[u8]); 10] = [
        (0, b"MZ"),
        (0x3c, &[64]),
        (64, b"PE\0\0\x64\x86\x01"),
        (84, &[240]),
        (88, &[0x0b, 2]),
        (148, &[0, 2]),
        (156, &[10]),
        (196, &[16]),
        (344, &[0, 2]),
        (348, &[0, 2]),
    ];
    for (at, bytes) in fields {
        image[at..at + bytes.len()].copy_from_slice(bytes);
    }
    image
}

pub struct Provider(pub TempDir);

impl Provider {
    /// A provider that has signed `image(1)` as release r1.
    pub fn new(name: &str) -> Self {
        let provider = Self(TempDir::new().unwrap());
        provider.run(&format!("init --name {name}")).unwrap();
        provider.sign(1);
        provider
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn run(&self, arguments: &str) -> Result<String, String> {
        run(Command::new(env!("CARGO_BIN_EXE_ssc-provider"))
            .args(arguments.split_whitespace())
            .env("SSC_PROVIDER_HOME", self.path("home"))
            .current_dir(&self.0))
    }

    #[track_caller]
    pub fn refuses(&self, arguments: &str, cause: &str) {
        let error = self.run(arguments).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }

    pub fn sign(&self, release: u8) {
        fs::write(self.path("ssc.efi"), image(release)).unwrap();
        self.run(&format!("sign-release ssc.efi --name r{release}")).unwrap();
    }

    pub fn enrol(&self, host: &Host) {
        self.run(&format!("enrol {} --name h1 --ek-pin {}", host.serve(), host.pin())).unwrap();
    }

    pub fn export(&self) -> Vec<u8> {
        self.run("export-trust trust").unwrap();
        fs::read(self.path("trust")).unwrap()
    }

    pub fn trust(&self) -> Trust {
        let mut trust = Trust::default();
        trust.add(&self.export()).unwrap();
        trust
    }
}

pub struct Host {
    folder: TempDir,
    swtpm: Option<Child>,
    pub attester: Arc<Attester>,
    pub domb_key: PublicKey,
}

impl Host {
    /// A host that has booted `image(1)`. Its TPM has no EK certificate.
    pub fn new() -> Self {
        Self::with_tpm_in(TempDir::new().unwrap())
    }

    /// Likewise, with an EK certificate from a CA of its own, `issuercert.pem`.
    pub fn with_ek_certificate() -> Self {
        let folder = TempDir::new().unwrap();
        let at = folder.path().display();
        let ca = format!(
            "statedir = {at}\nsigningkey = {at}/signkey.pem\n\
             issuercert = {at}/issuercert.pem\ncertserial = {at}/certserial\n"
        );
        let setup = format!(
            "create_certs_tool = /usr/bin/swtpm_localca\ncreate_certs_tool_config = {at}/ca.conf\n\
             create_certs_tool_options = /etc/swtpm-localca.options\n"
        );
        fs::write(folder.path().join("ca.conf"), ca).unwrap();
        fs::write(folder.path().join("setup.conf"), setup).unwrap();
        let options = "--tpm2 --tpmstate . --config setup.conf --create-ek-cert";
        run(Command::new("swtpm_setup").args(options.split(' ')).current_dir(&folder)).unwrap();
        Self::with_tpm_in(folder)
    }

    fn with_tpm_in(folder: TempDir) -> Self {
        let attester = Arc::new(Attester::with_tcti(&folder.path().join("state"), &tcti(&folder)));
        let mut host = Self { folder, swtpm: None, attester, domb_key: PublicKey([0; 32]) };
        host.boot(1);
        host
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Cuts the power, and boots `image(release)`.
    pub fn boot(&mut self, release: u8) {
        self.cut_power();
        let options = "socket --tpm2 --tpmstate dir=. --flags startup-clear \
                       --server type=unixio,path=tpm --ctrl type=unixio,path=tpm.ctrl";
        let mut swtpm = Command::new("swtpm");
        swtpm.args(options.split(' ')).current_dir(&self.folder).stderr(Stdio::null());
        self.swtpm = Some(swtpm.spawn().unwrap());
        self.domb_key = SecretKey::generate().public();
        boot::record_domb_key(&mut self.device(), &self.domb_key).unwrap();
        self.extend(0, Digest::of(b"firmware"));
        self.extend(2, Digest::of(b"option ROM"));
        self.extend(4, Digest::of(b"Calling EFI Application from Boot Option"));
        self.extend(4, Digest::of(&[0; 4]));
        self.extend(4, authenticode::hash(&image(release)).unwrap());
    }

    fn cut_power(&mut self) {
        if let Some(mut swtpm) = self.swtpm.take() {
            swtpm.kill().unwrap();
            swtpm.wait().unwrap();
        }
    }

    pub fn device(&self) -> UnixStream {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            match UnixStream::connect(self.path("tpm")) {
                Ok(device) => return device,
                Err(error) => assert!(Instant::now() < deadline, "swtpm did not start: {error}"),
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Runs one of tpm2-tools, as root in Sdom0 may.
    pub fn tpm2(&self, arguments: &str) {
        for arguments in [arguments, "flushcontext -t"] {
            let mut tool = Command::new("tpm2");
            tool.args(arguments.split(' ')).env("TPM2TOOLS_TCTI", tcti(&self.folder));
            run(tool.current_dir(&self.folder)).unwrap();
        }
    }

    pub fn extend(&self, pcr: u8, event: Digest) {
        self.tpm2(&format!("pcrextend {pcr}:sha256={event}"));
    }

    /// The EK's pin, found as the manual says to.
    pub fn pin(&self) -> Digest {
        self.tpm2("createek -G rsa -c ek.ctx -f der -u ek.der");
        Digest::of(&fs::read(self.path("ek.der")).unwrap())
    }

    /// Answers enrolment on a loopback port, and returns its address.
    pub fn serve(&self) -> String {
        let attester = Arc::clone(&self.attester);
        serve(move |step| attester.enrol(step).map_err(|error| error.to_string()))
    }

    pub fn evidence(&self) -> (Evidence, Nonce) {
        let nonce = Nonce::fresh();
        let sent = serde_json::to_vec(&self.attester.evidence(&nonce, self.domb_key).unwrap());
        (serde_json::from_slice(&sent.unwrap()).unwrap(), nonce)
    }

    pub fn attest(&self, trust: &mut Trust) -> Result<AttestedHost, Refusal> {
        let (evidence, nonce) = self.evidence();
        trust.verify(&evidence, &nonce, SystemTime::now())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.cut_power();
    }
}

fn tcti(folder: &TempDir) -> String {
    format!("swtpm:path={}/tpm", folder.path().display())
}

pub fn serve(answer: impl Fn(Value) -> Result<Value, String> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            if let Ok(wire::Call { op: front::Request::Enrol(step), .. }) =
                wire::accept(&mut stream)
            {
                let reply = answer(step).map_err(|error| Fault::new(Cause::BadRequest, error));
                wire::send(&mut stream, &reply).unwrap();
            }
        }
    });
    address
}

/// A host that a provider has enrolled, and a tenant who has just attested it.
pub fn enrolled() -> (Provider, Host, Trust) {
    let (provider, host) = (Provider::new("acme"), Host::new());
    provider.enrol(&host);
    let mut trust = provider.trust();
    host.attest(&mut trust).unwrap();
    (provider, host, trust)
}
