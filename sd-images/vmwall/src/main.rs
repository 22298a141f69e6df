//! `sd:vmwall`. As `/sd/run` it judges each new flow. As `/sd/configure` it hands that daemon a list.

mod filter;
mod flow;
mod judge;
mod rules;

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Mutex;
use std::{env, thread};

use anyhow::Result;
use nfq::{Queue, Verdict};
use ssc_init::lock;
use ssc_proto::wire;
use ssc_sd::CONFIG;
use ssc_sd::daemon::{configure, listen};
use ssc_xen::Xen;

use judge::Judge;
use rules::Rules;

const REQUESTS: &str = "/run/vmwall-requests";
/// Of each packet: enough for its headers.
const COPIED: u16 = 512;

/// The rules, and the mark that the filter passes while they are in force.
static IN_FORCE: Mutex<Option<(Rules, u32)>> = Mutex::new(None);

fn main() -> ExitCode {
    let configuring = env::args().next().is_some_and(|name| name.ends_with("configure"));
    ssc_sd::plug::exit(if configuring { configure(REQUESTS) } else { run() })
}

fn load(folder: &Path) -> Result<()> {
    let (rules, mut in_force) = (Rules::read(folder)?, lock(&IN_FORCE));
    let mark = filter::install(rules.allows_ping)?;
    *in_force = Some((rules, mark));
    Ok(())
}

fn answer(mut caller: UnixStream) -> Result<()> {
    let folder: PathBuf = wire::receive(&mut caller)?;
    Ok(wire::send(&mut caller, &load(&folder).map_err(|error| format!("{error:#}")))?)
}

fn run() -> Result<()> {
    let (xen, mut queue) = (Xen::open()?, Queue::open()?);
    let mut judge = Judge::new(&xen)?;
    queue.bind(filter::QUEUE)?;
    queue.set_copy_range(filter::QUEUE, COPIED)?;
    if Path::new(CONFIG).exists() {
        load(Path::new(CONFIG))?;
    }
    let requests = listen(REQUESTS)?;
    thread::spawn(move || requests.incoming().flatten().for_each(|caller| drop(answer(caller))));
    loop {
        let mut packet = queue.recv()?;
        packet.set_verdict(Verdict::Drop);
        if let Some((rules, mark)) = &*lock(&IN_FORCE) {
            match judge.allows(rules, packet.get_physindev(), packet.get_payload()) {
                Ok(true) => {
                    packet.set_nfmark(*mark);
                    packet.set_verdict(Verdict::Accept);
                }
                Ok(false) => {}
                Err(error) => eprintln!("a packet is dropped: {error:#}"),
            }
        }
        queue.verdict(packet)?;
    }
}
