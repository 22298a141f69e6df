//! `sd:patagonix`. In its image, `/sd/run`, `/sd/configure` and each verb is a link to this program.

use std::collections::BTreeMap;
use std::env;
use std::io::{self, BufReader, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use ssc_patagonix::Identifier;
use ssc_proto::Name;
use ssc_sd_monitor::{Request, ask};

#[derive(Parser)]
#[command(multicall = true)]
enum Verb {
    /// List the files whose code a VM has run since it booted, and how often a page was identified
    #[command(after_help = "Example: ssc sd call patagonix seen web")]
    Seen {
        /// Needed if this SD monitors several
        vm: Option<Name>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Let a VM that was paused for unknown code run that page, and go on
    #[command(after_help = "Example: ssc sd call patagonix resume web")]
    Resume {
        /// Needed if this SD monitors several
        vm: Option<Name>,
    },
    Configure,
    Run,
}

fn seen(vm: Option<Name>, json: bool) -> Result<()> {
    let (_, answer) = ask::<Identifier>(Request::Ask(vm, ()))?;
    let seen: BTreeMap<String, u64> = serde_json::from_reader(BufReader::new(answer))?;
    let mut out = io::stdout().lock();
    if json {
        return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&seen)?)?);
    }
    writeln!(out, "  Pages  File")?;
    Ok(seen.iter().try_for_each(|(file, pages)| writeln!(out, "{pages:7}  {file}"))?)
}

fn perform(verb: Verb) -> Result<()> {
    match verb {
        Verb::Seen { vm, json } => seen(vm, json),
        Verb::Resume { vm } => ask::<Identifier>(Request::Resume(vm)).map(drop),
        Verb::Configure => ask::<Identifier>(Request::Configure(env::current_dir()?)).map(drop),
        Verb::Run => ssc_sd_monitor::run::<Identifier>(),
    }
}

fn main() -> ExitCode {
    ssc_sd::plug::exit(perform(Verb::parse()))
}
