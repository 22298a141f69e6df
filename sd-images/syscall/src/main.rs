//! `sd:syscall`. In its image, `/sd/run`, `/sd/configure` and each verb is a link to this program.

mod call;
mod daemon;
mod policy;
mod reader;
mod watched;

use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::{env, io};

use anyhow::{Result, anyhow, bail};
use clap::{Args, Parser};
use serde::{Deserialize, Serialize};
use ssc_proto::{Name, wire};
use ssc_sd::daemon::reach;

const REQUESTS: &str = "/run/syscall-requests";

#[derive(Parser)]
#[command(multicall = true)]
enum Verb {
    /// Print a VM's system calls as they are made, until Ctrl-C
    #[command(after_help = "Example: ssc sd call syscall trace web --program /usr/sbin/nginx")]
    Trace(Trace),
    /// Let a VM that was paused for a forbidden call make it, and run on
    #[command(after_help = "Example: ssc sd call syscall resume web")]
    Resume {
        /// Needed if this SD monitors several
        vm: Option<Name>,
    },
    Configure,
    Run,
}

#[derive(Args, Serialize, Deserialize)]
struct Trace {
    /// Needed if this SD monitors several
    vm: Option<Name>,
    /// Only the calls of the program with this path in the guest
    #[arg(long, value_name = "PATH")]
    program: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

/// The daemon answers each with a `Result<String, String>`, for the caller to print.
#[derive(Serialize, Deserialize)]
enum Request {
    Trace(Trace),
    Resume(Option<Name>),
    Configure(std::path::PathBuf),
}

fn ask(request: &Request) -> Result<UnixStream> {
    let mut daemon = reach(REQUESTS)?;
    wire::send(&mut daemon, request)?;
    let said = wire::receive::<Result<String, String>>(&mut daemon)?.map_err(|why| anyhow!(why))?;
    eprint!("{said}");
    Ok(daemon)
}

fn trace(trace: Trace) -> Result<()> {
    io::copy(&mut ask(&Request::Trace(trace))?, &mut io::stdout())?;
    let patience = reader::PATIENCE.as_secs();
    bail!("the trace has ended: the daemon stopped, or nothing was read for {patience} s")
}

fn main() -> ExitCode {
    ssc_sd::plug::exit(match Verb::parse() {
        Verb::Trace(request) => trace(request),
        Verb::Resume { vm } => ask(&Request::Resume(vm)).map(drop),
        Verb::Configure => env::current_dir()
            .map_err(Into::into)
            .and_then(|draft| ask(&Request::Configure(draft)))
            .map(drop),
        Verb::Run => daemon::run(),
    })
}
