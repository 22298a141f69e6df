//! A tenant's folder, and `ssc` run in it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::MutexGuard;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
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
        Self::at(Mock::start())
    }

    pub fn at(mock: Mock) -> Self {
        let tenant = Self { folder: TempDir::new().unwrap(), mock };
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
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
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

/// The user's side, and the program's.
pub fn terminal() -> (File, File) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let user = openpt(flags).unwrap();
    unlockpt(&user).unwrap();
    let program = ioctl_tiocgptpeer(&user, flags).unwrap();
    (user.into(), program.into())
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
