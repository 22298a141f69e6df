//! What becomes of each frame. The two interfaces are not bridged, and the SD has no address.
//!
//! TCP ends in the SD, which speaks to each side in the other's name. ARP, DHCP and what the tenant
//! passes go straight across. All else is dropped.

use std::fmt::Write as _;
use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::config::{Config, Side};

pub struct Wire {
    pub slot: String,
    pub inner: String,
    pub outer: String,
}

impl Wire {
    pub fn interface(&self, side: Side) -> &str {
        if side == Side::Guest { &self.inner } else { &self.outer }
    }

    pub fn raise(&self) -> Result<()> {
        // A frame from either side is for us, whatever its address. A socket's own interface is its
        // only route, so nothing that Sdom0 sends can lead plain text towards it.
        let mut script =
            String::from("ip link set lo up; ip route replace local default dev lo table 1\n");
        for name in [&self.inner, &self.outer] {
            writeln!(script, "ip link set {name} arp off up; ip rule add iif {name} lookup 1")?;
        }
        run("/bin/sh", &["-e"], &script)
    }

    pub fn lower(&self) -> Result<()> {
        let Self { slot, inner, outer } = self;
        let script = format!(
            "ip link set {outer} down; ip rule del iif {inner}; ip rule del iif {outer}; nft delete table netdev tls{slot}"
        );
        run("/bin/sh", &[], &script)
    }

    /// Replaces the rules in one step. The addresses that have been learnt stay.
    pub fn filter(&self, config: &Config) -> Result<()> {
        let table = format!("table netdev tls{}", self.slot);
        let mut script = format!("{table}\nflush {table}\n{table} {{\n");
        script += "map macs { type ipv4_addr : ether_addr; flags dynamic, timeout; timeout 10m; size 65536; }\n";
        for (side, far) in [(Side::Guest, &self.outer), (Side::World, &self.inner)] {
            let (near, rules) = (self.interface(side), rules(config, side, far));
            write!(script, "
                chain from{side:?} {{
                    type filter hook ingress device \"{near}\" priority 0; policy drop;
                    {rules}
                }}
                chain to{side:?} {{
                    type filter hook egress device \"{near}\" priority 0;
                    ip protocol tcp ether saddr set ip saddr map @macs ether daddr set ip daddr map @macs
                }}
            ")?;
        }
        run("/usr/sbin/nft", &["-f", "-"], &(script + "}\n"))
    }
}

fn rules(config: &Config, side: Side, far: &str) -> String {
    let (guests, peers) = if side == Side::Guest { ("sport", "dport") } else { ("dport", "sport") };
    let end_here = "update @macs { ip saddr : ether saddr } update @macs { ip daddr : ether daddr } meta pkttype set host accept";
    // These come first, in case the guest's own port for one is a passed port.
    let plain = config.rules.keys().filter(|(from, _)| (*from, side) == (Side::Guest, Side::Guest));
    let mut rules: Vec<_> =
        plain.map(|(_, port)| format!("ip protocol tcp tcp dport {port} {end_here}")).collect();
    let mut passed =
        vec!["ether type arp".into(), format!("ip protocol udp udp {guests} 68 udp {peers} 67")];
    passed
        .extend(config.passed.iter().map(|(protocol, port)| format!("{protocol} {guests} {port}")));
    // Not from any port of the guest's, or Sdom0 could reach them all from port 53.
    passed.extend(config.dns.then(|| format!("udp {peers} 53 udp {guests} >= 32768")));
    passed.extend(config.ping.then(|| "icmp type { echo-request, echo-reply }".into()));
    rules.extend(passed.iter().map(|frames| format!("{frames} fwd to \"{far}\"")));
    rules.push(format!("ip protocol tcp {end_here}"));
    rules.join("\n")
}

fn run(program: &str, arguments: &[&str], script: &str) -> Result<()> {
    let mut child = Command::new(program).args(arguments).stdin(Stdio::piped()).spawn()?;
    child.stdin.take().context("it is piped")?.write_all(script.as_bytes())?;
    ensure!(child.wait()?.success(), "{program} failed");
    Ok(())
}
