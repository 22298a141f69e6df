//! One power cycle of Debian's swtpm, whose state is a file in memory.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use rustix::io::{FdFlags, fcntl_setfd};

pub const MAX_MESSAGE: usize = 4096;
const HEADER: usize = 10;
const NO_SESSIONS: [u8; 2] = [0x80, 1];
const SESSIONS: [u8; 2] = [0x80, 2];
/// `TPM_RS_PW`, with no nonce, attributes or password, behind its length.
const EMPTY_PASSWORD: [u8; 13] = [0, 0, 0, 9, 0x40, 0, 0, 9, 0, 0, 0, 0, 0];
const STARTUP: u32 = 0x144;
const SHUTDOWN: u32 = 0x145;
const GET_TEST_RESULT: u32 = 0x17c;
const PERMANENT: &str = "tpm2-00.permall";
const VOLATILE: &str = "tpm2-00.volatilestate";
/// On the control channel.
const STORE_VOLATILE: u32 = 10;
const CLEAR: [u8; 2] = [0, 0];

pub struct Swtpm {
    process: Child,
    socket: UnixStream,
    control: UnixStream,
    folder: PathBuf,
}

/// The message at the start of `bytes`. swtpm takes other tags as a choice of locality.
pub fn message(bytes: &[u8]) -> Option<&[u8]> {
    let size = size_of_message(bytes.first_chunk()?)?;
    bytes.get(..size).filter(|all| all.starts_with(&NO_SESSIONS) || all.starts_with(&SESSIONS))
}

fn size_of_message(&[_, _, a, b, c, d, ..]: &[u8; HEADER]) -> Option<usize> {
    Some(u32::from_be_bytes([a, b, c, d]) as usize).filter(|n| (HEADER..=MAX_MESSAGE).contains(n))
}

/// Of a whole response.
pub fn code(response: &[u8]) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|index| response[6 + index]))
}

pub fn encode(code: u32, handles: &[u32], parameters: &[u8]) -> Vec<u8> {
    let (tag, password) =
        if handles.is_empty() { (NO_SESSIONS, &[][..]) } else { (SESSIONS, &EMPTY_PASSWORD[..]) };
    let handles: Vec<_> = handles.iter().flat_map(|handle| handle.to_be_bytes()).collect();
    let body = [&code.to_be_bytes()[..], &handles, password, parameters].concat();
    [&tag[..], &(body.len() as u32 + 6).to_be_bytes(), &body].concat()
}

impl Swtpm {
    /// With no `state`, it makes new seeds.
    pub fn start(folder: &Path, state: Option<&[u8]>) -> Result<Self> {
        let mut tpm = Self::spawn(folder, state.map(|state| (PERMANENT, state)))?;
        tpm.run(STARTUP, &[], &CLEAR).map(|_| tpm)
    }

    pub fn resume(folder: &Path, state: &[u8], volatile: &[u8]) -> Result<Self> {
        let mut tpm = Self::spawn(folder, [(PERMANENT, state), (VOLATILE, volatile)])?;
        let result = tpm.run(GET_TEST_RESULT, &[], &[]);
        ensure!(
            result.is_ok_and(|said| said.ends_with(&[0; 4])),
            "swtpm does not take the saved state"
        );
        Ok(tpm)
    }

    fn spawn<'f>(
        folder: &Path,
        files: impl IntoIterator<Item = (&'f str, &'f [u8])>,
    ) -> Result<Self> {
        let _ = fs::remove_dir_all(folder);
        fs::create_dir_all(folder)?;
        files.into_iter().try_for_each(|(name, bytes)| fs::write(folder.join(name), bytes))?;
        let ((socket, its_socket), (control, its_control)) =
            (UnixStream::pair()?, UnixStream::pair()?);
        [&its_socket, &its_control]
            .iter()
            .try_for_each(|end| fcntl_setfd(end, FdFlags::empty()))?;
        let process = Command::new("swtpm")
            .args(["socket", "--tpm2", "--flags", "not-need-init", "--tpmstate"])
            .arg(format!("dir={}", folder.display()))
            .args(["--fd", &its_socket.as_raw_fd().to_string()])
            .args(["--ctrl", &format!("type=unixio,clientfd={}", its_control.as_raw_fd())])
            .spawn()
            .context("cannot run swtpm")?;
        Ok(Self { process, socket, control, folder: folder.into() })
    }

    pub fn exchange(&mut self, command: &[u8]) -> Result<Vec<u8>> {
        let mut header = [0; HEADER];
        (self.socket.write_all(command).and_then(|()| self.socket.read_exact(&mut header)))
            .context("swtpm has stopped")?;
        let mut response = header.to_vec();
        response.resize(size_of_message(&header).context("swtpm's response is malformed")?, 0);
        self.socket.read_exact(&mut response[HEADER..])?;
        Ok(response)
    }

    /// The first handle is authorised by an empty password. Returns all that follows the header.
    pub fn run(&mut self, command: u32, handles: &[u32], parameters: &[u8]) -> Result<Vec<u8>> {
        let mut response = self.exchange(&encode(command, handles, parameters))?;
        let code = code(&response);
        ensure!(code == 0, "the TPM refused command {command:#x} with code {code:#x}");
        Ok(response.split_off(HEADER))
    }

    /// Marks the state as that of an orderly stop. The TPM goes on taking commands.
    pub fn shut_down(&mut self) -> Result<()> {
        self.run(SHUTDOWN, &[], &CLEAR).map(drop)
    }

    pub fn state(&self) -> io::Result<Vec<u8>> {
        fs::read(self.folder.join(PERMANENT))
    }

    pub fn volatile_state(&mut self) -> Result<Vec<u8>> {
        let mut result = [0; 4];
        self.control.write_all(&STORE_VOLATILE.to_be_bytes())?;
        self.control.read_exact(&mut result)?;
        ensure!(result == [0; 4], "swtpm cannot store its volatile state");
        Ok(fs::read(self.folder.join(VOLATILE))?)
    }
}

impl Drop for Swtpm {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
