//! The kernel's part: it queues each packet of a flow that has yet to be allowed.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::process::Command;

use anyhow::{Result, ensure};

pub const QUEUE: u16 = 0;
const FILE: &str = "/run/vmwall.nft";

/// Returns the mark that allows a packet and its flow. It is new, so every flow is judged afresh.
pub fn install(allows_ping: bool) -> Result<u32> {
    let mark = RandomState::new().hash_one(()) as u32 | 1;
    let ping = if allows_ping { "accept" } else { "drop" };
    let rules = format!(
        r#"
        flush ruleset
        table bridge vmwall {{
            chain judge {{
                type filter hook forward priority 100; policy drop;
                ether type arp accept
                ether type != {{ ip, ip6 }} drop
                ct mark {mark} accept
                iifname "guest*" udp sport 68 udp dport 67 accept
                iifname "world*" udp sport 67 udp dport 68 accept
                icmpv6 type {{ nd-router-solicit, nd-router-advert }} accept
                icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert }} accept
                icmp type {{ echo-request, echo-reply }} {ping}
                icmpv6 type {{ echo-request, echo-reply }} {ping}
                meta l4proto {{ tcp, udp }} ct state {{ new, established }} queue to {QUEUE}
            }}
            chain remember {{
                type filter hook forward priority 110;
                meta mark {mark} ct mark set {mark}
            }}
        }}
        "#
    );
    fs::write(FILE, rules)?;
    let done = Command::new("/usr/sbin/nft").args(["-f", FILE]).output()?;
    ensure!(done.status.success(), "nft failed: {}", String::from_utf8_lossy(&done.stderr));
    Ok(mark)
}
