//! `sd:memscan`. In its image, `/sd/run` and each of `/sd/verbs/*` is a link to this program.

mod daemon;
mod guest;
mod verbs;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser};
use ssc_memscan::Kernel;
use ssc_proto::Name;

use guest::Guest;

/// Lists and checks a Linux VM from its memory
#[derive(Parser)]
#[command(name = "memscan", after_help = "Example: ssc sd call scan ps web --json")]
enum Verb {
    /// List processes
    Ps(Request),
    /// List kernel modules
    Modules(Request),
    /// List TCP, UDP and Unix sockets
    Sockets(Request),
    /// Check the kernel now. Exits with 3 if there are findings
    Scan(Request),
    /// Check every VM again and again, and raise alerts
    Run,
}

#[derive(Args)]
#[command(after_help = "Example: ssc sd call scan ps web --json")]
struct Request {
    /// Needed if this SD may read several
    vm: Option<Name>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Read a raw image of physical memory instead of a VM
    #[arg(long, conflicts_with = "vm")]
    file: Option<PathBuf>,
    /// Keep what is learnt of the image in this folder, so that `scan` can compare with it
    #[arg(long, value_name = "FOLDER", requires = "file")]
    state: Option<PathBuf>,
}

impl Request {
    fn serve(&self, verb: fn(&Self, &mut Guest, &Kernel) -> Result<ExitCode>) -> Result<ExitCode> {
        let xen;
        let mut guest = if let Some(file) = &self.file {
            Guest::in_file(file, self.state.clone())?
        } else {
            xen = guest::xen()?;
            Guest::open(&xen, &guest::choose(guest::targets()?, self.vm.as_ref())?)?
        };
        let kernel = guest.kernel()?;
        verb(self, &mut guest, &kernel)
    }
}

fn main() -> ExitCode {
    let mut words: Vec<OsString> = env::args_os().collect();
    let called = words.first().and_then(|word| Path::new(word).file_name()).map(OsString::from);
    if let Some(verb) = called.filter(|name| Verb::command().find_subcommand(name).is_some()) {
        words.splice(..1, ["memscan".into(), verb]);
    }
    let outcome = match Verb::parse_from(words) {
        Verb::Ps(request) => request.serve(verbs::ps),
        Verb::Modules(request) => request.serve(verbs::modules),
        Verb::Sockets(request) => request.serve(verbs::sockets),
        Verb::Scan(request) => request.serve(verbs::scan),
        Verb::Run => daemon::run(),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("memscan: {error:#}");
        ExitCode::FAILURE
    })
}
