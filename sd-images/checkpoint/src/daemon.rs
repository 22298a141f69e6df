//! Checkpoints each target when it is due or is asked for, one at a time.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ssc_proto::alerts::Alert;
use ssc_proto::checkpoint::Piece;
use ssc_proto::units::format_size;
use ssc_proto::{Name, Right, wire};
use ssc_sd::daemon::{listen, reach};
use ssc_sd::{CONFIG, Target};

use crate::chain::{self, Link};
use crate::schedule::Schedule;

const REQUESTS: &str = "/run/checkpoint-requests";
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// So that a VM keeps its place in the schedule while it reboots.
const FORGET_AFTER: Duration = Duration::from_secs(600);

struct Progress {
    seen: Instant,
    tried: Instant,
    last: Option<Link>,
}

#[derive(Default)]
struct Daemon(BTreeMap<Name, Progress>);

fn targets() -> Result<Vec<Target>> {
    let mut targets = ssc_sd::targets()?;
    targets.retain(|target| target.rights.contains(Right::Checkpoint));
    Ok(targets)
}

/// As for every service, nothing is done before the configuration has come: it says what to keep.
fn schedule() -> Result<Schedule> {
    Schedule::read(Path::new(CONFIG)).context("it has no configuration: run `ssc login`")
}

/// The verb `now`.
pub fn ask(names: &[String]) -> Result<()> {
    let all: Vec<_> = targets()?.iter().map(|target| target.name.to_string()).collect();
    ensure!(!all.is_empty(), "this SD has no VM: run `ssc grant SD VM CHECKPOINT`");
    for name in if names.is_empty() { &all } else { names } {
        let mut daemon = reach(REQUESTS)?;
        wire::send(&mut daemon, name)?;
        let said: Result<String, String> = wire::receive(&mut daemon)?;
        println!("{}", said.map_err(anyhow::Error::msg)?);
    }
    Ok(())
}

pub fn run() -> Result<()> {
    let (listener, (sender, callers)) = (listen(REQUESTS)?, mpsc::channel());
    thread::spawn(move || listener.incoming().flatten().try_for_each(|caller| sender.send(caller)));
    let mut daemon = Daemon::default();
    loop {
        if let Ok(caller) = callers.recv_timeout(LOOK_EVERY) {
            let _ = daemon.answer(caller);
        }
        daemon.take_those_due()?;
    }
}

impl Daemon {
    fn progress(&mut self, vm: &Target) -> &mut Progress {
        let now = Instant::now();
        let new = Progress { seen: now, tried: now, last: None };
        self.0.entry(vm.name.clone()).and_modify(|known| known.seen = now).or_insert(new)
    }

    fn take_those_due(&mut self) -> Result<()> {
        let Ok(schedule) = schedule() else { return Ok(()) };
        for vm in targets()? {
            if self.progress(&vm).tried.elapsed() >= schedule.every() {
                match self.take(&vm, &schedule) {
                    Ok(said) => println!("{said}"),
                    Err(error) => {
                        let alert = Alert::new("checkpoint-failed", format!("{error:#}"));
                        ssc_sd::alert(&Alert { vm: Some(vm.name), ..alert }.bounded())?;
                    }
                }
            }
        }
        let targets = targets()?;
        self.0.retain(|name, its| {
            its.seen.elapsed() < FORGET_AFTER || targets.iter().any(|vm| vm.name == *name)
        });
        Ok(())
    }

    fn answer(&mut self, mut caller: UnixStream) -> Result<()> {
        let name: String = wire::receive(&mut caller)?;
        let vm = (targets()?.into_iter().find(|vm| vm.name.as_str() == name))
            .with_context(|| format!("this SD lacks CHECKPOINT over {name}: see `ssc grant`"));
        let taken = vm.and_then(|vm| self.take(&vm, &schedule()?));
        Ok(wire::send(&mut caller, &taken.map_err(|error| format!("{error:#}")))?)
    }

    fn take(&mut self, vm: &Target, schedule: &Schedule) -> Result<String> {
        let (progress, name) = (self.progress(vm), &vm.name);
        progress.tried = Instant::now();
        let link = chain::extend(vm, progress.last, schedule)
            .with_context(|| format!("{name} was not checkpointed"))?;
        progress.last = Some(link);
        let Piece { number, base, .. } = link.piece;
        chain::prune(&link, schedule.keep()).with_context(|| {
            format!("{name}@{number} is stored, but older ones were not dropped")
        })?;
        let kind = if number == base { "full" } else { "incremental" };
        Ok(format!("{name}@{number}: {kind}, {}", format_size(link.size)))
    }
}
