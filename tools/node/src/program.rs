//! Runs Debian's programs, never through a shell.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::thread;

/// Feeds `input` to a command and returns what it prints. A failure carries its complaint.
pub fn run(command: &mut Command, input: &str) -> io::Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))
        .spawn()
        .map_err(|error| io::Error::other(format!("cannot run {name}: {error}")))?;
    let stdin = child.stdin.take();
    let output = thread::scope(|scope| {
        // A program that stops reading has failed, and its exit status says why.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
        child.wait_with_output()
    })?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr).trim().replace('\n', "; ");
        return Err(io::Error::other(format!("{name} failed ({}): {complaint}", output.status)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
