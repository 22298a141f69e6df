//! The agent of every service domain. It runs the service's programs, and links the SD to
//! its tenant's Udom0. Called by other names, it is the `sd-*` commands.

mod commands;
mod handover;
mod hook;
mod outbox;
mod parcels;
mod pipes;
mod programs;

use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, bail};
use rustix::mount::{MountFlags, mount};
use rustix::process::{Pid, WaitOptions};
use ssc_init::lock;
use ssc_link::{Link, Side};
use ssc_proto::alerts::Alert;
use ssc_proto::sd::{MAX_PARCEL, Request};
use ssc_proto::{Fault, wire};
use ssc_xen::{Status, Store, Watch, Xen, vchan};

use outbox::Outbox;
use parcels::Parcels;
use pipes::Pipes;

const PATH: &str = "/sd/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

struct Agent {
    store: Store,
    outbox: Outbox,
    parcels: Parcels,
    pipes: Pipes,
    link: Mutex<Option<Link>>,
}

/// Ends the agent, and with it the domain, which domB then restarts.
fn fail(why: impl std::fmt::Display) -> ! {
    eprintln!("sd-agent: {why}");
    std::process::exit(1)
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().map(|w| w.to_string_lossy().into_owned()).collect();
    let name = words.first().and_then(|path| Path::new(path).file_name()?.to_str());
    let arguments = words.get(1..).unwrap_or_default();
    let outcome = match name.unwrap_or_default() {
        "init" => init(),
        "sd-agent" => agent(),
        "sd-alert" => commands::alert(arguments),
        "sd-targets" => commands::targets(),
        "sd-read" => commands::read(arguments),
        "sd-poweroff" => commands::power_off(),
        _ => Err(anyhow::anyhow!("there is no such command")),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("{}: {error:#}", name.unwrap_or_default());
    ExitCode::FAILURE
}

/// PID 1 only reaps orphans, so that it takes no exit status from the agent's own children.
fn init() -> Result<()> {
    ssc_init::prepare()?;
    for folder in ["/run", "/tmp"] {
        fs::create_dir_all(folder)?;
    }
    mount("tmpfs", "/tmp", "tmpfs", MountFlags::NOSUID, None)?;
    // Shells expect these.
    for (link, to) in [("fd", "fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")] {
        std::os::unix::fs::symlink(format!("/proc/self/{to}"), format!("/dev/{link}"))?;
    }
    // An SD is no host on the networks that pass through it.
    fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1")?;
    // What the kernel runs when Xen asks for a shutdown.
    fs::write("/proc/sys/kernel/poweroff_cmd", "/sd/bin/sd-poweroff")?;
    let agent = Command::new("/init").arg0("sd-agent").env("PATH", PATH).spawn()?;
    let agent = Pid::from_child(&agent);
    while rustix::process::wait(WaitOptions::empty())?.is_none_or(|(pid, _)| pid != agent) {}
    bail!("the agent has stopped")
}

fn agent() -> Result<()> {
    ssc_init::allow_many_descriptors()?;
    // A service that runs out of memory should die before the means of saying so.
    fs::write("/proc/self/oom_score_adj", "-500")?;
    let (outbox, parcels, pipes, link) = Default::default();
    let agent: &Agent =
        Box::leak(Box::new(Agent { store: Store::open()?, outbox, parcels, pipes, link }));
    let services = UnixListener::bind(ssc_sd::ALERT_SOCKET)?;
    thread::spawn(move || agent.outbox.take_from(&services));
    let notes = UnixListener::bind(ssc_sd::NOTE_SOCKET)?;
    thread::spawn(move || agent.parcels.take_notes_from(&notes));
    let askers = UnixListener::bind(ssc_sd::LINK_SOCKET)?;
    thread::spawn(move || pass_on(&askers, agent));
    thread::spawn(|| programs::keep_daemon_running(&agent.outbox));
    thread::spawn(|| agent.pipes.maintain(agent).unwrap_or_else(|error| fail(error)));

    // Udom0 comes and goes, and domB names the present one. The pages of each link are ours.
    let Status { own, .. } = Xen::open()?.status()?;
    let mut changes = Watch::new(ssc_init::UDOM0_NODE)?;
    let mut linked: Option<(u16, Link)> = None;
    loop {
        changes.wait()?;
        let udom0 = agent.store.read(ssc_init::UDOM0_NODE)?.and_then(|domid| domid.parse().ok());
        if let Some((_, link)) = linked.take_if(|(domid, _)| Some(*domid) != udom0) {
            link.close();
        }
        // It may have gone again already, and then there will be another change.
        let offer = |domid| Some((domid, vchan::offer(own, domid).ok()?));
        if let Some((domid, channel)) = udom0.filter(|_| linked.is_none()).and_then(offer) {
            let (link, requests) = Link::start(channel, Side::Offerer)?;
            thread::spawn(move || requests.serve(move |stream| drop(serve(agent, stream))));
            *lock(&agent.link) = Some(link.clone());
            linked = Some((domid, link));
        }
    }
}

/// A service's request waits until there is a link.
fn pass_on(services: &UnixListener, agent: &Agent) {
    for service in services.incoming().flatten() {
        let onward = loop {
            let link = lock(&agent.link).clone();
            match link.map(|link| link.open()) {
                Some(Ok(onward)) => break onward,
                _ => thread::sleep(Duration::from_millis(200)),
            }
        };
        thread::spawn(move || ssc_link::splice(service, onward));
    }
}

fn serve(agent: &Agent, mut stream: UnixStream) -> Result<(), Fault> {
    match wire::accept(&mut stream)?.op {
        Request::Verbs => wire::reply(&mut stream, &programs::verbs()),
        Request::Call { verb, arguments } => programs::call(&verb, &arguments, stream),
        Request::Alerts => agent.outbox.deliver(stream),
        Request::Deliver { parcel, note } => {
            let taken =
                agent.parcels.take(&parcel, note, &wire::read_frame(&mut stream, MAX_PARCEL)?);
            match &taken {
                Ok(()) => agent.pipes.note_parcel(),
                Err(fault) if parcels::lacks_config() => {
                    agent.outbox.push(Alert::new("config-refused", fault.detail.clone()));
                }
                Err(_) => {}
            }
            Ok(wire::send(&mut stream, &taken)?)
        }
        Request::Connected { vm, device } => {
            Ok(wire::send(&mut stream, &agent.pipes.connected(&agent.store, &vm, device))?)
        }
        Request::Notes { follow } => agent.parcels.send_notes(follow, stream),
        Request::Export => {
            handover::export(&mut stream).inspect_err(|it| wire::refuse(&mut stream, it))
        }
        Request::Import => {
            handover::import(&mut stream).inspect_err(|it| wire::refuse(&mut stream, it))
        }
    }
}
