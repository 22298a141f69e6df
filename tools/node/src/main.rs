//! `ssc-node`: runs the node agent on a real host.

use std::fs::{self, File, Permissions};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::path::Path;
use std::{env, io, panic, process};

use anyhow::Context;
use clap::Parser;
use rustix::fs::{FlockOperation, Mode};
use ssc_node::{Agent, XenHost};
use ssc_proto::{admin, front};

const STATE: &str = "/var/lib/ssc";
const RUN: &str = "/run/ssc";

/// SSC's node agent. systemd runs it in Sdom0, and `sscadm` controls it.
#[derive(Parser)]
#[command(version, after_help = "Example:\n  systemctl restart ssc-node")]
struct Arguments {}

fn main() -> process::ExitCode {
    Arguments::parse();
    // The books are on disk, so a restart by systemd is safer than carrying on without a thread.
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::abort();
    }));
    let Err(error) = run();
    eprintln!("ssc-node: {error:#}");
    process::ExitCode::FAILURE
}

fn run() -> anyhow::Result<std::convert::Infallible> {
    let machine =
        XenHost::open().context("cannot use Xen; run this as root in an SSC host's Sdom0")?;
    // This is what keeps volumes and the admin socket for root alone.
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    for folder in [STATE, RUN] {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {folder}"))?;
    }
    // dnsmasq reads its leases here, and not as root.
    fs::set_permissions(RUN, Permissions::from_mode(0o755))?;
    let sole_agent = File::create(Path::new(RUN).join("agent.lock"))?;
    rustix::fs::flock(&sole_agent, FlockOperation::NonBlockingLockExclusive)
        .context("another node agent is running; see `systemctl status ssc-node`")?;

    let _ = fs::remove_file(admin::SOCKET);
    let admin = UnixListener::bind(admin::SOCKET).context(admin::SOCKET)?;
    let front = ssc_serving::listen_everywhere(front::PORT)
        .with_context(|| format!("cannot listen on port {}", front::PORT))?;

    let agent = Agent::open(Box::new(machine), Path::new(STATE), Path::new(RUN))?;
    agent.start(front, admin);
    notify_ready().context("cannot tell systemd that the agent is ready")?;
    agent.keep_house()
}

fn notify_ready() -> io::Result<()> {
    let Ok(socket) = env::var("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match socket.strip_prefix('@') {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(socket)?,
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address).map(drop)
}
