//! Guests' networks: a bridge for each tenant, routed to the uplink and to nothing else.
//!
//! ```text
//! vif --filter--> tenant's bridge (gateway, dnsmasq) --route--> uplink (answers ARP for guests)
//! ```
//!
//! A tenant's bridge is made for its first vif, and stays until its segment changes or is given up.

mod dhcp;
mod filter;
mod neighbours;
mod rate;

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use ssc_proto::admin::Interface;
use ssc_proto::node::Frontend;
use ssc_proto::tenant::Lease;
use ssc_proto::{Cause, Fault, TenantId};

use crate::config::Segment;
use crate::ledger::{Domain, Ledger};
use crate::program::run;
use crate::stored::about;
use crate::sync::comes_true;
use dhcp::Dnsmasq;
pub use neighbours::own_address;
pub use rate::check_rate;

const INTERFACES: &str = "/sys/class/net";
/// Unless a bridge forwards frames for LLDP's address, it learns their source before any filter.
const FILTER_LLDP: &str = "group_fwd_mask 0x4000";
const VIF_PATIENCE: Duration = Duration::from_secs(30);

/// What the network should be, copied from the ledger so that its lock is free meanwhile.
pub struct Plan {
    uplink: Interface,
    segments: BTreeMap<TenantId, Segment>,
    /// A removed tenant has no entry, so its VMs keep the limit that they had.
    rates: BTreeMap<TenantId, Option<u64>>,
    ports: Vec<Port>,
    /// In a cloud, the rest of a tenant's range may be on other hosts.
    in_cloud: bool,
}

struct Port {
    tenant: TenantId,
    name: String,
    lease: Lease,
}

impl Plan {
    /// None before `host init`.
    pub fn of(ledger: &Ledger, in_cloud: bool) -> Option<Self> {
        Some(Self {
            uplink: ledger.config().host.as_ref()?.uplink.clone(),
            segments: ledger.segments(),
            rates: (ledger.config().tenants.iter())
                .map(|(id, tenant)| (*id, tenant.net_bits_per_second))
                .collect(),
            ports: ledger.domains().iter().flat_map(ports).collect(),
            in_cloud,
        })
    }

    fn leases(&self, tenant: TenantId) -> Vec<Lease> {
        self.ports.iter().filter(|port| port.tenant == tenant).map(|port| port.lease).collect()
    }
}

fn ports(domain: &Domain) -> impl Iterator<Item = Port> {
    let tenant = domain.admission.tenant;
    let port = move |(end, lease): (_, &Lease)| Port { tenant, name: vif(end), lease: *lease };
    domain.admission.vif_ends.iter().zip(&domain.leases).map(port)
}

fn vif(Frontend { domid, number }: &Frontend) -> String {
    format!("vif{domid}.{number}")
}

/// The folders in which the kernel counts the traffic of a domain's vifs.
pub fn statistics(domain: &Domain) -> impl Iterator<Item = PathBuf> {
    ports(domain).map(|port| format!("{INTERFACES}/{}/statistics", port.name).into())
}

/// Waits for netback to make their interfaces, which are down until they are connected.
pub fn await_vifs(ends: &[Frontend]) -> io::Result<()> {
    match ends.iter().map(vif).find(|name| !comes_true(VIF_PATIENCE, || exists(name))) {
        Some(name) => Err(io::Error::other(format!("netback did not make {name}"))),
        None => Ok(()),
    }
}

/// Has a meter count what was on the wire, and not what Linux has merged since.
pub fn segment_for(end: &Frontend) -> io::Result<()> {
    ip(&[format!("link set dev {} gso_max_segs 1", vif(end))])
}

pub struct Network {
    run: PathBuf,
    servers: BTreeMap<TenantId, Dnsmasq>,
}

impl Network {
    pub fn new(run: &Path) -> Self {
        Self { run: run.into(), servers: BTreeMap::new() }
    }

    /// Filters and limits some of a domain's vifs before they carry traffic. It may be repeated.
    pub fn connect(&mut self, plan: &Plan, domain: &Domain, ends: &[Frontend]) -> io::Result<()> {
        filter::install(plan)?;
        let (tenant, segment, uplink) = (domain.admission.tenant, &domain.segment, &plan.uplink);
        let (bridge, mac) = (&segment.bridge, bridge_mac(tenant));
        let mut batch = Vec::new();
        if !exists(uplink) {
            batch.push(new_uplink(uplink));
        }
        if !exists(bridge) {
            batch.push(format!("link add name {bridge} address {mac} type bridge {FILTER_LLDP}"));
        } else if !is_bridge_of(tenant, bridge) {
            return Err(io::Error::other(format!("{bridge} exists, and SSC did not make it")));
        }
        let (gateway, prefix) = (segment.gateway(), segment.range.prefix_len());
        batch.push(format!("address replace {gateway}/{prefix} broadcast + dev {bridge}"));
        batch.push(format!("link set dev {bridge} up"));
        ip(&std::mem::take(&mut batch))?;
        self.limit(plan, tenant)?;
        let is_meant = |port: &Port| ends.iter().any(|end| vif(end) == port.name);
        for Port { name, lease, .. } in ports(domain).filter(is_meant) {
            disable_ipv6(&name)?;
            batch.push(format!("link set dev {name} master {bridge} up"));
            batch.push(format!("neighbour replace proxy {} dev {uplink}", lease.ip));
        }
        if plan.in_cloud {
            let own = plan.leases(tenant).into_iter().map(|lease| lease.ip);
            batch.extend(own.map(|ip| format!("route replace {ip} dev {bridge}")));
            batch.extend(halves(segment).map(|half| format!("route replace {half} dev {uplink}")));
            sysctl(&format!("ipv4/conf/{bridge}/proxy_arp"), 1)?;
            sysctl(&format!("ipv4/neigh/{bridge}/proxy_delay"), 0)?;
        }
        // The address may have been another MAC's a moment ago.
        batch.push(format!("neighbour flush dev {bridge}"));
        ip(&batch)?;
        disable_ipv6(bridge)?;
        sysctl(&format!("ipv4/conf/{bridge}/arp_ignore"), 1)?;
        sysctl(&format!("ipv4/conf/{bridge}/forwarding"), 1)?;
        sysctl(&format!("ipv4/conf/{uplink}/forwarding"), 1)?;
        sysctl(&format!("ipv4/neigh/{uplink}/proxy_delay"), 0)?;
        if domain.admission.arriving || plan.in_cloud {
            domain.leases.iter().for_each(|lease| neighbours::announce(uplink, lease.ip));
        }
        self.serve(plan, tenant)
    }

    /// Sets or lifts the limit on a tenant's rate, if its bridge has been made.
    pub fn limit(&mut self, plan: &Plan, tenant: TenantId) -> io::Result<()> {
        match plan.segments.get(&tenant).zip(plan.rates.get(&tenant)) {
            Some((Segment { bridge, .. }, rate)) if is_bridge_of(tenant, bridge) => match rate {
                Some(rate) => rate::impose(tenant, bridge, *rate),
                None => rate::lift(tenant, bridge),
            },
            _ => Ok(()),
        }
    }

    /// Withdraws the addresses of a domain that `plan` no longer has. Its vifs go by themselves.
    pub fn disconnect(&mut self, plan: &Plan, domain: &Domain) -> io::Result<()> {
        filter::install(plan)?;
        if exists(&plan.uplink) {
            // Adding first lets the deletion succeed for a domain that was never connected.
            let (uplink, active) = (&plan.uplink, plan.leases(domain.admission.tenant));
            let withdraw = |Lease { ip, .. }: &Lease| {
                let mut batch = ["replace", "delete"]
                    .map(|verb| format!("neighbour {verb} proxy {ip} dev {uplink}"))
                    .to_vec();
                if active.iter().all(|lease| lease.ip != *ip) {
                    batch.extend(unroute(ip));
                }
                batch
            };
            ip(&domain.leases.iter().flat_map(withdraw).collect::<Vec<_>>())?;
        }
        let tenant = domain.admission.tenant;
        if self.servers.contains_key(&tenant) { self.serve(plan, tenant) } else { Ok(()) }
    }

    /// Removes a bridge that has no VM on it, if it was ever made.
    pub fn dismantle(&mut self, plan: &Plan, tenant: TenantId, old: &Segment) -> io::Result<()> {
        self.servers.remove(&tenant);
        if is_bridge_of(tenant, &old.bridge) {
            let routes = halves(old).flat_map(unroute);
            ip(&routes.chain([format!("link delete dev {}", old.bridge)]).collect::<Vec<_>>())?;
            filter::install(plan)?;
        }
        rate::remove_queue(tenant)
    }

    /// Takes over from an earlier run of the agent, whose bridges and vifs are still there.
    pub fn resume(&mut self, plan: &Plan) -> io::Result<()> {
        if plan.ports.is_empty() {
            return Ok(());
        }
        let mut outcome = filter::install(plan);
        for tenant in plan.rates.keys() {
            outcome = outcome.and(self.limit(plan, *tenant));
        }
        outcome.and(self.revive(plan))
    }

    /// Starts a dnsmasq for each tenant that needs one and has none running.
    pub fn revive(&mut self, plan: &Plan) -> io::Result<()> {
        let mut outcome = Ok(());
        for (tenant, segment) in &plan.segments {
            if !self.servers.get_mut(tenant).is_some_and(Dnsmasq::is_running)
                && !plan.leases(*tenant).is_empty()
                && is_bridge_of(*tenant, &segment.bridge)
            {
                outcome = outcome.and(self.serve(plan, *tenant));
            }
        }
        outcome
    }

    fn serve(&mut self, plan: &Plan, tenant: TenantId) -> io::Result<()> {
        let leases = plan.leases(tenant);
        if let Some(server) = self.servers.get_mut(&tenant) {
            if server.is_running() && server.can_serve(&leases) {
                return server.serve(&leases);
            }
        }
        self.servers.remove(&tenant);
        if let Some(segment) = plan.segments.get(&tenant) {
            self.servers.insert(tenant, Dnsmasq::start(&self.run, segment, &leases)?);
        }
        Ok(())
    }
}

/// Routes to these come before the bridge's own route to the whole range.
fn halves(Segment { range, .. }: &Segment) -> impl Iterator<Item = ipnet::Ipv4Net> + use<> {
    range.subnets(range.prefix_len() + 1).into_iter().flatten()
}

/// It succeeds whether or not there is such a route.
fn unroute(to: impl std::fmt::Display) -> [String; 2] {
    ["replace", "delete"].map(|verb| format!("route {verb} unreachable {to}"))
}

/// Makes the uplink if it is missing. One that exists is the operator's, and is left as it is.
pub fn prepare_uplink(uplink: &Interface) -> Result<(), Fault> {
    if !exists(uplink) {
        ip(&[new_uplink(uplink)])?;
    } else if !exists(format!("{uplink}/bridge")) {
        let detail = format!("{uplink} is not a bridge; name a bridge that it is a port of");
        return Err(Fault::new(Cause::BadRequest, detail));
    }
    Ok(())
}

fn new_uplink(uplink: &Interface) -> String {
    format!("link add name {uplink} up type bridge")
}

/// What the host has that a tenant's segment must stay clear of.
pub struct Surroundings {
    pub interfaces: Vec<String>,
    pub addresses: Vec<Ipv4Addr>,
}

impl Surroundings {
    pub fn observe() -> io::Result<Self> {
        // Unlike `ip address`, these files cost no process.
        let devices = fs::read_to_string("/proc/net/dev")?;
        let routes = fs::read_to_string("/proc/net/fib_trie")?;
        let (mut addresses, mut leaf) = (Vec::new(), None);
        for line in routes.lines().map(str::trim) {
            match line.strip_prefix("|-- ") {
                Some(address) => leaf = address.parse::<Ipv4Addr>().ok(),
                None if line == "/32 host LOCAL" => addresses.extend(leaf),
                None => {}
            }
        }
        let name = |line: &str| Some(line.split_once(':')?.0.trim().into());
        Ok(Self { interfaces: devices.lines().filter_map(name).collect(), addresses })
    }
}

/// Without a MAC of its own, a bridge takes the one that all vifs share.
fn bridge_mac(TenantId([a, b, c, d, e, ..]): TenantId) -> String {
    format!("02:{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}")
}

fn is_bridge_of(tenant: TenantId, bridge: &Interface) -> bool {
    fs::read_to_string(format!("{INTERFACES}/{bridge}/address"))
        .is_ok_and(|mac| mac.trim() == bridge_mac(tenant))
}

fn exists(interface: impl std::fmt::Display) -> bool {
    Path::new(&format!("{INTERFACES}/{interface}")).exists()
}

fn ip(batch: &[String]) -> io::Result<()> {
    iproute2("ip", batch)
}

fn iproute2(program: &str, batch: &[String]) -> io::Result<()> {
    run(Command::new(program).args(["-batch", "-"]), &(batch.join("\n") + "\n")).map(drop)
}

fn sysctl(name: &str, value: u8) -> io::Result<()> {
    let path = Path::new("/proc/sys/net").join(name);
    fs::write(&path, value.to_string()).map_err(about(&path))
}

fn disable_ipv6(interface: impl std::fmt::Display) -> io::Result<()> {
    match sysctl(&format!("ipv6/conf/{interface}/disable_ipv6"), 1) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
