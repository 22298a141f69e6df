//! The page's buttons. Each runs `ssc` itself, so that it does and says what the command does.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::commands::check::is_program;
use crate::output;

pub struct Orders {
    ssc: PathBuf,
    address: String,
    /// The page names them by index, and so can name no other.
    files: Vec<PathBuf>,
}

impl Orders {
    pub fn new(address: String, files: Vec<PathBuf>) -> Result<Self> {
        let ssc = std::env::current_exe().context("cannot find the ssc program")?;
        Ok(Self { ssc, address, files })
    }

    pub fn files(&self) -> Value {
        let describe =
            |file: &PathBuf| json!({ "path": file.to_string_lossy(), "program": is_program(file) });
        self.files.iter().map(describe).collect()
    }

    pub fn on_vm(&self, name: &str, verb: &str) -> Option<Command> {
        let known = ["pause", "unpause", "shutdown", "destroy", "dmesg"].contains(&verb);
        known.then(|| self.command(&[verb], name.as_ref()))
    }

    pub fn on_file(&self, index: &str, verb: &str) -> Option<Command> {
        let file = self.files.get(index.parse::<usize>().ok()?)?;
        let words: &[&str] = match (is_program(file), verb) {
            (true, "preview") => &["apply", "--dry-run"],
            (true, "apply" | "delete") | (false, "create") => &[verb],
            _ => return None,
        };
        Some(self.command(words, file.as_ref()))
    }

    fn command(&self, words: &[&str], subject: &OsStr) -> Command {
        let mut command = Command::new(&self.ssc);
        command.arg(format!("--host={}", self.address)).args(words).arg("--").arg(subject);
        command
    }
}

/// Tells the page each `{"line"}` that is printed, and then `{"ok"}`.
pub fn run(order: Command, page: impl Write) -> io::Result<()> {
    let mut page = Some(page);
    let mut tell = |message: Value| {
        // The command goes on, whether or not anyone is reading.
        page.take_if(|page| page.write_all(format!("{message}\n").as_bytes()).is_err());
    };
    let outcome = follow(order, |line| tell(json!({ "line": output::plain(line) })));
    if let Err(error) = &outcome {
        tell(json!({ "line": format!("error: cannot run ssc: {error}") }));
    }
    tell(json!({ "ok": outcome.unwrap_or(false) }));
    Ok(())
}

fn follow(mut order: Command, mut show: impl FnMut(&[u8])) -> io::Result<bool> {
    let (ours, theirs) = UnixStream::pair()?;
    order.stdin(Stdio::null()).stdout(OwnedFd::from(theirs.try_clone()?));
    // In a group of its own, so that Ctrl-C leaves no program half applied.
    let mut child = order.stderr(OwnedFd::from(theirs)).process_group(0).spawn()?;
    drop(order);
    BufReader::new(ours).split(b'\n').map_while(Result::ok).for_each(|line| show(&line));
    Ok(child.wait()?.success())
}
