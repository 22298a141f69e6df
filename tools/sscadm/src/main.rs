//! `sscadm`: the operator's tool. The node agent does the work; this asks and prints.

mod cli;
mod drain;
mod metrics;
mod mtsd;
mod parking;
mod show;
mod top;

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::unix::net::UnixStream;
use std::path::{self, Path};
use std::process::{self, ExitCode};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ssc_cloud::Invitation;
use ssc_proto::admin::{self, Event, Request, Sample, Scheduled, ShareChange, Tenant};
use ssc_proto::{DomId, RequestId, wire};

use cli::{Cli, Command, Format, HostCommand, TenantCommand};

/// Long enough for the agent to start, or to be restarted.
const START_PATIENCE: Duration = Duration::from_secs(10);
/// Between two samples of `top`.
const INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

fn main() -> ExitCode {
    match run(ssc_manual::parse::<Cli>().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("sscadm: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Info(format) => print(&ask(Request::Info)?, &format, show::info),
        Command::List(format) => print(&*ask::<Vec<_>>(Request::List)?, &format, show::domains),
        Command::Top(format) => top(&format),
        Command::Metrics { output } => metrics::run(output.as_deref()),
        Command::Sched { id, share, format } => sched(id.map(DomId), share.into(), &format),
        Command::Pause(target) => ask(Request::Pause { domid: DomId(target.id) }),
        Command::Unpause(target) => ask(Request::Unpause { domid: DomId(target.id) }),
        Command::Evict(target) => ask(Request::Evict { domid: DomId(target.id) }),
        Command::Save { target, file } => parking::save(DomId(target.id), &file),
        Command::Restore { file } => parking::restore(&file),
        Command::Mtsd(command) => mtsd::run(command),
        Command::Tenant(command) => tenant(command),
        Command::Host(command) => host(command),
        Command::Hosts(format) => print(&*ask::<Vec<_>>(Request::Hosts)?, &format, show::hosts),
        Command::Drain(asked) => drain::drain(&asked),
        Command::Rebalance { dry_run, format } => drain::rebalance(dry_run, &format),
        Command::Events { tenant, request, format } => {
            print(&*events(Request::Events { tenant, request })?, &format, show::events)
        }
        Command::Shutdown { reboot, grace } => shutdown(reboot, grace),
    }
}

fn top(format: &Format) -> Result<()> {
    let mut earlier: Sample = ask(Request::Sample)?;
    loop {
        thread::sleep(INTERVAL);
        let later = ask(Request::Sample)?;
        let usage = top::Usage::between(&earlier, &later);
        if format.json || !io::stdout().is_terminal() {
            return print(&usage, format, show::usage);
        }
        writeln!(io::stdout(), "{CLEAR_SCREEN}{}", show::usage(&usage))?;
        earlier = later;
    }
}

fn sched(domid: Option<DomId>, change: ShareChange, format: &Format) -> Result<()> {
    let domains: Vec<Scheduled> = match domid {
        Some(domid) if !change.is_empty() => vec![ask(Request::Sched { domid, change })?],
        _ => ask(Request::Shares { domid })?,
    };
    print(&*domains, format, show::shares)?;
    if !change.is_empty() && !format.json {
        eprintln!("This ends when the domain reboots; `sscadm tenant set` makes a setting last");
    }
    Ok(())
}

fn tenant(command: TenantCommand) -> Result<()> {
    let request = match command {
        TenantCommand::Add { name, key, terms } => {
            Request::TenantAdd { name, key, terms: terms.into() }
        }
        TenantCommand::Set { name, terms } => Request::TenantSet { name, terms: terms.into() },
        TenantCommand::List(format) => {
            return print(&*ask::<Vec<_>>(Request::Tenants)?, &format, show::tenants);
        }
        TenantCommand::Remove { name, force } => return ask(Request::TenantRemove { name, force }),
    };
    print(&[ask::<Tenant>(request)?][..], &Format { json: false }, show::tenants)
}

fn host(command: HostCommand) -> Result<()> {
    match command {
        HostCommand::Init { bridge, storage, pool, join } => {
            let invitation = join.as_deref().map(invitation).transpose()?;
            ask::<()>(Request::HostInit { bridge, storage: path::absolute(storage)?, pool })?;
            invitation
                .map_or(Ok(()), |file| hand_over(&Request::Join, &file))
                .context("the host is set up, but has not joined")
        }
        HostCommand::Leave => ask(Request::Leave),
        HostCommand::Unenrol => ask(Request::Unenrol),
        HostCommand::Trust { file } => {
            let writer = "ssc-provider export-trust";
            hand_over(&Request::Trust, &read_within(&file, admin::MAX_STATEMENTS, writer)?)
        }
    }
}

fn invitation(path: &Path) -> Result<Vec<u8>> {
    let file = read_within(path, Invitation::MAX_BYTES, "ssc-controller host add")?;
    Invitation::parse(&file).with_context(|| path.display().to_string())?;
    Ok(file)
}

fn read_within(path: &Path, limit: usize, writer: &str) -> Result<Vec<u8>> {
    ssc_attest::file::read(path, limit as u64)
        .with_context(|| format!("cannot read {} as what `{writer}` writes", path.display()))
}

fn hand_over(request: &Request, file: &[u8]) -> Result<()> {
    let mut agent = connect()?;
    wire::call::<()>(&mut agent, RequestId::fresh(), request)?;
    wire::write_frame(&mut agent, file)?;
    Ok(wire::outcome(&mut agent)?)
}

fn events(request: Request) -> Result<Vec<Event>> {
    let (mut agent, mut events) = (connect()?, Vec::new());
    let mut batch: Vec<Event> = wire::call(&mut agent, RequestId::fresh(), &request)?;
    while !batch.is_empty() {
        events.extend(batch);
        batch = wire::outcome(&mut agent)?;
    }
    Ok(events)
}

fn shutdown(reboot: bool, grace_seconds: u32) -> Result<()> {
    let verb = if reboot { "reboot" } else { "poweroff" };
    eprintln!("Giving VMs up to {grace_seconds} s to power off");
    ask::<()>(Request::Drain { grace_seconds }).with_context(|| {
        format!("the host stays up (`systemctl {verb}` stops it without waiting for VMs)")
    })?;
    // `systemctl reboot` does the same, after reporting a failure: Sdom0 has no logind to ask.
    let status = process::Command::new("systemctl")
        .args(["start", "--no-block", "--job-mode=replace-irreversibly", &format!("{verb}.target")])
        .status();
    ensure!(status.context("cannot run systemctl")?.success(), "cannot start {verb}.target");
    Ok(())
}

fn ask<T: DeserializeOwned>(request: Request) -> Result<T> {
    Ok(wire::call(&mut connect()?, RequestId::fresh(), &request)?)
}

fn connect() -> Result<UnixStream> {
    let deadline = Instant::now() + START_PATIENCE;
    loop {
        match UnixStream::connect(admin::SOCKET) {
            Ok(stream) => return Ok(stream),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("only root may operate the host; run this as root")
            }
            Err(error) if Instant::now() >= deadline => bail!(
                "the node agent does not answer at {} ({error}); see `systemctl status ssc-node`",
                admin::SOCKET
            ),
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn print<T: Serialize + ?Sized>(answer: &T, format: &Format, show: fn(&T) -> String) -> Result<()> {
    say(&if format.json { serde_json::to_string_pretty(answer)? } else { show(answer) })
}

fn say(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}
