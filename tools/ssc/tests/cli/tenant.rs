//! A tenant's folder, and `ssc` run in it.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::MutexGuard;

use serde_json::Value;
use tempfile::TempDir;

use crate::mock::{Host, Mock};

pub const KERNEL: &[u8] = b"a kernel that the operator must not see";

pub struct Tenant {
    folder: TempDir,
    pub mock: Mock,
}

impl Tenant {
    /// Has a key, a name for the host, and `vm.cfg` with its files.
    pub fn new() -> Self {
        let tenant = Self { folder: TempDir::new().unwrap(), mock: Mock::start() };
        tenant.ok("init");
        tenant.write("home/hosts", format!("# ours\nh1 {}\n", tenant.mock.address));
        tenant.write("acme", serde_json::to_vec(&tenant.host().provider.statements()).unwrap());
        tenant.write("kernel", KERNEL);
        tenant.write("initrd", vec![9; 600_000]);
        tenant.write(
            "vm.cfg",
            "name='vm'; type='pvh'; memory=64; kernel='kernel'; ramdisk='initrd'; vif=['']",
        );
        tenant
    }

    pub fn logged_in() -> Self {
        let tenant = Self::new();
        tenant.ok("trust add acme");
        tenant.ok("login h1");
        tenant
    }

    pub fn host(&self) -> MutexGuard<'_, Host> {
        self.mock.host()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ssc"));
        command.args(words.split(' ')).current_dir(&self.folder).env("SSC_HOME", self.path("home"));
        command.env_remove("SSC_ADDRESS").env_remove("SSC_HOST");
        command
    }

    /// Returns all that it printed.
    #[track_caller]
    pub fn ok(&self, words: &str) -> String {
        ended(&self.command(words).output().unwrap(), 0)
    }

    #[track_caller]
    pub fn fails(&self, words: &str, expected: &str) -> String {
        let text = ended(&self.command(words).output().unwrap(), 1);
        assert_has(&text, expected);
        text
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        let output = self.command(words).arg("--json").output().unwrap();
        ended(&output, 0);
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

#[track_caller]
pub fn ended(output: &Output, status: i32) -> String {
    let text = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(status), "{text}");
    text
}

#[track_caller]
pub fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}
