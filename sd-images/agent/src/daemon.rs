//! The socket on which a service's daemon hears from its own verbs and hooks.

use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow};
use ssc_proto::wire;

pub fn listen(path: &str) -> Result<UnixListener> {
    let _ = fs::remove_file(path);
    Ok(UnixListener::bind(path)?)
}

/// Waits a minute for a daemon that is starting.
pub fn reach(path: &str) -> Result<UnixStream> {
    let rest = |_: &_| thread::sleep(Duration::from_millis(200));
    let attempt = |_| UnixStream::connect(path).inspect_err(rest).ok();
    (0..300).find_map(attempt).context("the daemon is not running")
}

/// A whole `/sd/configure`: the daemon is sent the draft's path, and replies a `Result<(), String>`.
pub fn configure(path: &str) -> Result<()> {
    let mut daemon = reach(path)?;
    wire::send(&mut daemon, &env::current_dir()?)?;
    wire::receive::<Result<(), String>>(&mut daemon)?.map_err(|why| anyhow!(why))
}
