//! `sd:checkpoint`. As `/sd/plug` it notes the writes to one disk, and as `/sd/run` it takes
//! checkpoints. `/sd/configure` checks a schedule, and the verb `now` asks for one at once.

mod chain;
mod daemon;
mod plug;
mod schedule;
mod snapshot;
mod store;

use std::env;
use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let words: Vec<_> = env::args().collect();
    ssc_sd::plug::exit(match words[0].rsplit('/').next() {
        Some("plug") => plug::serve(),
        Some("configure") => schedule::Schedule::read(Path::new(".")).map(drop),
        Some("now") => daemon::ask(&words[1..]),
        _ => daemon::run(),
    })
}
