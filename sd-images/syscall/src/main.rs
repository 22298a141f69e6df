//! `sd:syscall`. In its image, `/sd/run`, `/sd/configure` and each verb is a link to this program.

mod call;
mod policy;
mod reader;
mod tracer;

use std::process::ExitCode;
use std::{env, io};

use anyhow::{Result, bail};
use clap::{Args, Parser};
use serde::{Deserialize, Serialize};
use ssc_proto::Name;
use ssc_sd_monitor::{Request, ask};

use tracer::Tracer;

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
pub struct Trace {
    /// Needed if this SD monitors several
    vm: Option<Name>,
    /// Only the calls of the program with this path in the guest
    #[arg(long, value_name = "PATH")]
    program: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

fn perform(verb: Verb) -> Result<()> {
    match verb {
        Verb::Trace(trace) => {
            let (vm, mut calls) = ask::<Tracer>(Request::Ask(trace.vm.clone(), trace))?;
            eprintln!("Tracing {vm}.");
            io::copy(&mut calls, &mut io::stdout())?;
            let patience = reader::PATIENCE.as_secs();
            bail!("the trace has ended: the daemon stopped, or nothing was read for {patience} s")
        }
        Verb::Resume { vm } => ask::<Tracer>(Request::Resume(vm)).map(drop),
        Verb::Configure => ask::<Tracer>(Request::Configure(env::current_dir()?)).map(drop),
        Verb::Run => ssc_sd_monitor::run::<Tracer>(),
    }
}

fn main() -> ExitCode {
    ssc_sd::plug::exit(perform(Verb::parse()))
}
