//! The agent of every service domain. It runs the service's daemon and verbs, and links the SD to
//! its tenant's Udom0. Called by other names, it is the `sd-*` commands.

mod commands;
mod outbox;
mod programs;

use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::{fs, thread};

use anyhow::{Result, bail};
use rustix::mount::{MountFlags, mount};
use rustix::process::{Pid, WaitOptions};
use ssc_link::{Link, Side};
use ssc_proto::sd::Request;
use ssc_proto::{Fault, wire};
use ssc_xen::{Store, Watch, Xen, vchan};

use outbox::Outbox;

const PATH: &str = "/sd/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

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
    let outbox = Arc::new(Outbox::default());
    let (services, taker) = (UnixListener::bind(ssc_sd::ALERT_SOCKET)?, Arc::clone(&outbox));
    thread::spawn(move || taker.take_from(&services));
    let daemon_outbox = Arc::clone(&outbox);
    thread::spawn(move || programs::keep_daemon_running(&daemon_outbox));

    // Udom0 comes and goes, and domB names the present one. The pages of each link are ours.
    let (own, store) = (Xen::open()?.status()?.own, Store::open()?);
    let mut changes = Watch::new(ssc_init::UDOM0_NODE)?;
    let mut linked: Option<(u16, Link)> = None;
    loop {
        changes.wait()?;
        let udom0 = store.read(ssc_init::UDOM0_NODE)?.and_then(|domid| domid.parse().ok());
        if let Some((_, link)) = linked.take_if(|(domid, _)| Some(*domid) != udom0) {
            link.close();
        }
        // It may have gone again already, and then there will be another change.
        let offer = |domid| Some((domid, vchan::offer(own, domid).ok()?));
        if let Some((domid, channel)) = udom0.filter(|_| linked.is_none()).and_then(offer) {
            let (link, requests) = Link::start(channel, Side::Offerer)?;
            let outbox = Arc::clone(&outbox);
            thread::spawn(move || requests.serve(move |stream| drop(serve(&outbox, stream))));
            linked = Some((domid, link));
        }
    }
}

fn serve(outbox: &Outbox, mut stream: UnixStream) -> Result<(), Fault> {
    match wire::accept(&mut stream)?.op {
        Request::Verbs => wire::reply(&mut stream, &programs::verbs()),
        Request::Call { verb, arguments } => programs::call(&verb, &arguments, stream),
        Request::Alerts => outbox.deliver(stream),
    }
}
