//! A tenant's network rate: a token bucket for each direction, where its bridge meets the host.
//!
//! ```text
//! host --bucket--> tenant's bridge --redirect--> ifb device --bucket--> host
//! ```
//!
//! The buckets queue what comes too fast, since TCP falls far short of a limit that only drops.
//! Linux queues only on the way out of a device, hence the ifb. It is made first and removed last,
//! so a tenant that has none has no limit to lift.

use std::io;
use std::ops::RangeInclusive;

use ssc_proto::admin::Interface;
use ssc_proto::units::format_rate;
use ssc_proto::{Cause, Fault, TenantId};

use super::{disable_ipv6, exists, ip, iproute2};

/// In bits a second. Below these, a full queue would outlast the patience of ARP and DHCP.
const RATES: RangeInclusive<u64> = 100_000..=100_000_000_000;
/// A bucket holds 1/20 s of traffic, so a late timer costs no throughput.
const BURSTS_PER_SECOND: u64 = 20;
/// In bytes: room for a jumbo frame, and a bound on what a tenant's queue takes of Sdom0's memory.
const BURSTS: RangeInclusive<u64> = 16 << 10..=8 << 20;

pub fn check_rate(rate: u64) -> Result<(), Fault> {
    if RATES.contains(&rate) {
        return Ok(());
    }
    let [least, most, rate] = [*RATES.start(), *RATES.end(), rate].map(format_rate);
    let detail = format!("a network rate is from {least} to {most}, or none, not {rate}");
    Err(Fault::new(Cause::BadRequest, detail))
}

/// It may be repeated, and traffic never passes unlimited while a limit changes.
pub fn impose(tenant: TenantId, bridge: &Interface, rate: u64) -> io::Result<()> {
    let ifb = ifb(tenant);
    if !exists(&ifb) {
        ip(&[format!("link add name {ifb} up type ifb")])?;
        disable_ipv6(&ifb)?;
    }
    let burst = (rate / 8 / BURSTS_PER_SECOND).clamp(*BURSTS.start(), *BURSTS.end());
    let bucket = format!("root handle 1: tbf rate {rate}bit burst {burst} limit {}", 2 * burst);
    let everything = "protocol all prio 1 handle 800::1 u32 match u32 0 0";
    let redirect = format!("action mirred egress redirect dev {ifb}");
    tc(&[
        format!("qdisc replace dev {ifb} {bucket}"),
        format!("qdisc replace dev {bridge} {bucket}"),
        format!("qdisc replace dev {bridge} ingress"),
        format!("filter replace dev {bridge} ingress {everything} {redirect}"),
    ])
}

pub fn lift(tenant: TenantId, bridge: &Interface) -> io::Result<()> {
    if exists(ifb(tenant)) {
        // Replacing first lets the deletions succeed after an `impose` that was cut short.
        tc(&[
            format!("qdisc replace dev {bridge} ingress"),
            format!("qdisc delete dev {bridge} ingress"),
            format!("qdisc replace dev {bridge} root handle 2: pfifo"),
            format!("qdisc delete dev {bridge} root"),
        ])?;
    }
    remove_queue(tenant)
}

/// All that is left of a limit once its bridge has gone.
pub fn remove_queue(tenant: TenantId) -> io::Result<()> {
    let ifb = ifb(tenant);
    if exists(&ifb) { ip(&[format!("link delete dev {ifb}")]) } else { Ok(()) }
}

/// No bridge can have this name, for its `+`.
fn ifb(tenant: TenantId) -> String {
    format!("in+{tenant:.12}")
}

fn tc(batch: &[String]) -> io::Result<()> {
    iproute2("tc", batch)
}
