//! A vTPM's stub. In its image, `/sd/run` and the verb `status` are links to this program.

mod crb;
mod shelf;
mod stub;
mod swtpm;
#[cfg(test)]
mod tests;
mod tpm;
mod transfer;

use std::convert::Infallible;
use std::fs::File;
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow};
use ssc_proto::alerts::Alert;
use ssc_proto::wire;
use ssc_sd::daemon::{listen, reach};

use stub::Stub;

const STATUS: &str = "/run/vtpm-status";
const STARTED: &str = "/run/vtpm-started";
/// For the alert to reach Udom0.
const FAREWELL: Duration = Duration::from_secs(3);

fn serve() -> Result<Infallible> {
    // A second run would give the same guest fresh PCRs.
    File::create_new(STARTED).context("its daemon has crashed")?;
    let (callers, stub) = (listen(STATUS)?, Stub::open());
    let status = stub.as_ref().map(drop).map_err(|error| format!("{error:#}"));
    let answering = thread::spawn(move || {
        callers.incoming().flatten().for_each(|mut caller| drop(wire::send(&mut caller, &status)));
    });
    // With no endorsement it gets no guest, and it stays only to say why.
    stub.inspect_err(|_| drop(answering.join()))?.serve()
}

/// Once the stub has gone, Xen lets the guest run on with a dead TPM.
fn daemon() -> Result<()> {
    let Err(error) = serve();
    let text = format!("the vTPM has stopped until its VM is created again: {error:#}");
    eprintln!("{text}");
    let _ = ssc_sd::alert(&Alert::new("vtpm-failed", text));
    thread::sleep(FAREWELL);
    Ok(Command::new("sd-poweroff").status().map(drop)?)
}

fn status() -> Result<()> {
    wire::receive::<Result<(), String>>(&mut reach(STATUS)?)?.map_err(|why| anyhow!(why))?;
    println!("ready");
    Ok(())
}

fn main() -> ExitCode {
    let is_daemon = env::args().next().is_some_and(|program| program.ends_with("/run"));
    ssc_sd::plug::exit(if is_daemon { daemon() } else { status() })
}
