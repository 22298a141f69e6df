//! The service's side of `/sd/plug`, for one that is written in Rust.

use std::io::{self, Read};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result};
use ssc_proto::alerts::Alert;

pub fn variable(name: &str) -> Result<String> {
    env::var(name)
        .with_context(|| format!("it cannot serve this kind of device, which has no {name}"))
}

pub fn is_read_only() -> bool {
    env::var_os("SD_READ_ONLY").is_some()
}

/// Runs `serve` on the volume's key and the disk beyond, once the tenant has sent that key.
pub fn with_key(serve: impl FnOnce(&[u8], &str) -> Result<()>) -> ExitCode {
    if variable("SD_VOLUME").is_ok() && variable("SD_KEY").is_err() {
        return crate::NOT_YET.into();
    }
    let run = || serve(&fs::read(variable("SD_KEY")?)?, &variable("SD_OUTER")?);
    exit(run())
}

pub fn exit(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("{error:#}");
    ExitCode::FAILURE
}

/// Tells the agent that the device can be served, and returns when it is withdrawn.
pub fn serve(ready: &str) {
    println!("{ready}");
    let _ = io::stdin().read(&mut [0]);
}

/// About the device that is being served.
pub fn alert(kind: &'static str, text: impl std::fmt::Display) {
    let text = format!("{}: {text}", variable("SD_DEVICE").unwrap_or_default());
    let vm = variable("SD_VM").ok().and_then(|name| name.parse().ok());
    let _ = crate::alert(&Alert { vm, ..Alert::new(kind, text) }.bounded());
}
