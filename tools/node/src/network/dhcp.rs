//! A tenant's dnsmasq. Each tenant has its own, so that they share no lease table and no DNS cache.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use ssc_proto::tenant::Lease;

use crate::config::Segment;

const LEASE_TIME: &str = "12h";

pub struct Dnsmasq {
    process: Child,
    hosts_file: PathBuf,
    /// Every lease that it may have handed out since it started.
    offered: Vec<Lease>,
}

impl Dnsmasq {
    /// Returns once it listens.
    pub fn start(run: &Path, segment: &Segment, leases: &[Lease]) -> io::Result<Self> {
        let Segment { bridge, range } = segment;
        let hosts_file = run.join(format!("{bridge}.dhcp"));
        write_hosts(&hosts_file, leases)?;
        let (network, netmask) = (range.network(), range.netmask());
        let mut process = Command::new("dnsmasq")
            .args(["--conf-file=/dev/null", "--keep-in-foreground", "--pid-file", "--user=nobody"])
            .args(["--log-facility=-", "--quiet-dhcp", "--no-hosts"])
            .args((!Path::new("/etc/resolv.conf").exists()).then_some("--no-resolv"))
            .args(["--bind-interfaces", "--except-interface=lo", &format!("--interface={bridge}")])
            // With no lease file, being authoritative is what lets it renew after a restart.
            .args(["--leasefile-ro", "--dhcp-authoritative", "--no-ping"])
            .args(["--dhcp-ignore-clid", "--dhcp-ignore-names"])
            .arg(format!("--dhcp-range={network},static,{netmask},{LEASE_TIME}"))
            .arg(format!("--dhcp-lease-max={}", segment.range.hosts().size_hint().0))
            .arg(format!("--dhcp-hostsfile={}", hosts_file.display()))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| io::Error::other(format!("cannot run dnsmasq: {error}")))?;
        let mut log = BufReader::new(process.stderr.take().expect("it is piped"));
        let started = Self { process, hosts_file, offered: leases.into() };
        let mut said = String::new();
        while !said.contains("started, version") {
            if log.read_line(&mut said)? == 0 {
                return Err(io::Error::other(format!("dnsmasq failed: {}", said.trim())));
            }
        }
        // The rest may quote guests, so it goes nowhere.
        thread::Builder::new().spawn(move || io::copy(&mut log, &mut io::sink()))?;
        Ok(started)
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    /// It will not move an address or a MAC from a lease that has yet to expire.
    pub fn can_serve(&self, leases: &[Lease]) -> bool {
        let agree = |a: &Lease, b: &Lease| (a.mac == b.mac) == (a.ip == b.ip);
        leases.iter().all(|new| self.offered.iter().all(|old| agree(new, old)))
    }

    pub fn serve(&mut self, leases: &[Lease]) -> io::Result<()> {
        write_hosts(&self.hosts_file, leases)?;
        self.offered.retain(|old| !leases.contains(old));
        self.offered.extend(leases);
        Ok(kill_process(Pid::from_child(&self.process), Signal::HUP)?)
    }
}

impl Drop for Dnsmasq {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        let _ = fs::remove_file(&self.hosts_file);
    }
}

fn write_hosts(path: &Path, leases: &[Lease]) -> io::Result<()> {
    let lines: Vec<_> = leases.iter().map(|Lease { mac, ip }| format!("{mac},{ip}\n")).collect();
    let draft = path.with_extension("dhcp-new");
    fs::write(&draft, lines.concat())?;
    // dnsmasq reads it after giving up root.
    fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
    fs::rename(draft, path)
}
