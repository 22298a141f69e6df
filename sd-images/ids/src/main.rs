//! `sd:ids`. As `/sd/run` it keeps Suricata. As `/sd/configure` it asks that daemon to take new rules.

mod engine;
mod rules;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, ensure};
use ssc_proto::wire;
use ssc_sd::daemon::{configure, listen};

use engine::Engine;

const REQUESTS: &str = "/run/ids-requests";
/// As in suricata.yaml.
const EVENTS: &str = "/run/ids-events";
const TICK: Duration = Duration::from_secs(1);

fn main() -> ExitCode {
    let configuring = env::args().next().is_some_and(|name| name.ends_with("configure"));
    ssc_sd::plug::exit(if configuring { configure(REQUESTS) } else { run() })
}

fn run() -> Result<()> {
    ensure!(
        Command::new("/usr/sbin/nft").args(["-f", "/sd/queue.nft"]).status()?.success(),
        "nft failed"
    );
    let events = listen(EVENTS)?;
    thread::spawn(move || {
        for connection in events.incoming().flatten() {
            thread::spawn(move || {
                engine::report(connection).inspect_err(|error| eprintln!("{error}"))
            });
        }
    });
    let mut engine = Path::new(engine::RULES).exists().then(Engine::resume).transpose()?;
    let (requests, (arrived, arrivals)) = (listen(REQUESTS)?, channel());
    thread::spawn(move || {
        requests.incoming().flatten().try_for_each(|caller| arrived.send(caller))
    });
    loop {
        match arrivals.recv_timeout(TICK) {
            Err(RecvTimeoutError::Timeout) => {}
            caller => {
                let mut caller = caller?;
                let folder: PathBuf = wire::receive(&mut caller)?;
                wire::send(
                    &mut caller,
                    &load(&mut engine, &folder).map_err(|error| format!("{error:#}")),
                )?;
            }
        }
        let lost = engine.as_mut().map_or(Path::new(engine::RULES).exists(), Engine::has_ended);
        ensure!(!lost, "Suricata has stopped");
    }
}

/// Rules that are refused leave the engine as it was.
fn load(engine: &mut Option<Engine>, folder: &Path) -> Result<()> {
    let (rules, mut errors) = rules::read(folder);
    if !rules.is_empty() && (engine.is_some() || !errors.is_empty()) {
        errors.extend(Engine::test(&rules).err().map(|error| format!("{error:#}")));
    }
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    *engine = Some(match engine.take() {
        Some(running) => running.reload(&rules)?,
        None => Engine::start(&rules)?,
    });
    Ok(())
}
