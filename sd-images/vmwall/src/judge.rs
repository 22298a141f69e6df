//! Finds the VM and the processes behind a packet, and asks the rules about them.

use std::collections::BTreeMap;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::net::netdevice::index_to_name;
use ssc_proto::Name;
use ssc_proto::alerts::Alert;
use ssc_sd_monitor::Guest;
use ssc_sd_monitor::policy::ANY;
use ssc_xen::{Store, Xen};

use crate::flow::{Direction, Flow};
use crate::rules::Rules;

/// How long names and rights are taken to hold, since xenstore's requests are paced.
const FRESH: Duration = Duration::from_secs(1);

pub struct Judge<'x> {
    xen: &'x Xen,
    store: Store,
    any_socket: UnixDatagram,
    /// By the index of the interface that a packet came in on.
    ports: BTreeMap<u32, (Name, Direction)>,
    /// None for one over which this SD has no right, once the tenant has been told so.
    guests: BTreeMap<Name, Option<Guest<'x>>>,
    stale_at: Instant,
}

impl<'x> Judge<'x> {
    pub fn new(xen: &'x Xen) -> Result<Self> {
        let (store, any_socket) = (Store::open()?, UnixDatagram::unbound()?);
        let (ports, guests) = Default::default();
        Ok(Self { xen, store, any_socket, ports, guests, stale_at: Instant::now() })
    }

    pub fn allows(&mut self, rules: &Rules, interface: u32, packet: &[u8]) -> Result<bool> {
        self.refresh()?;
        let (vm, direction) = self.port(interface)?;
        let Some(flow) = Flow::of(packet, direction) else { return Ok(false) };
        // So that a stranger's scan costs no look at the guest.
        if direction == Direction::In && !flow.is_old && !rules.allow_some_program(&flow) {
            return Ok(false);
        }
        if rules.allow(ANY, &flow) {
            return Ok(true);
        }
        let guest = self.guests.entry(vm.clone()).or_insert_with(|| {
            let text = "its flows are blocked until this SD is granted KERN_MEM";
            let _ = ssc_sd::alert(&Alert { vm: Some(vm), ..Alert::new("unreadable", text) });
            None
        });
        Ok(guest.as_mut().is_some_and(|guest| judge(guest, rules, flow)))
    }

    fn refresh(&mut self) -> Result<()> {
        if Instant::now() < self.stale_at {
            return Ok(());
        }
        self.stale_at = Instant::now() + FRESH;
        self.ports.clear();
        let targets = ssc_sd::targets()?;
        self.guests.retain(|_, it| it.as_ref().is_none_or(|it| targets.contains(&it.target)));
        for target in targets {
            let guest = self.guests.entry(target.name.clone()).or_default();
            if guest.is_none() {
                *guest = Some(Guest::new(self.xen, target)?);
            }
        }
        Ok(())
    }

    fn port(&mut self, interface: u32) -> Result<(Name, Direction)> {
        if let Some(known) = self.ports.get(&interface) {
            return Ok(known.clone());
        }
        // As sd-bridge names them.
        let name = index_to_name(&self.any_socket, interface)?;
        let direction = if name.starts_with("guest") { Direction::Out } else { Direction::In };
        let slot = name.trim_start_matches(char::is_alphabetic).parse()?;
        let pipe = ssc_sd::pipe(&self.store, slot)?.context("its vif has gone")?;
        Ok(self.ports.entry(interface).or_insert((pipe.vm, direction)).clone())
    }
}

/// Every process that could be behind the flow must be allowed it.
fn judge(guest: &mut Guest, rules: &Rules, mut flow: Flow) -> bool {
    let look = guest.inspect(|kernel, memory| kernel.holders(memory, |socket| flow.fits(socket)));
    let Ok(mut holders) = look else { return false };
    if flow.is_old {
        let is_served = holders.iter().any(|(socket, _)| socket.state == "listen");
        flow.direction = if is_served { Direction::In } else { Direction::Out };
    }
    if flow.protocol == "tcp" && holders.iter().any(|(socket, _)| socket.remote.is_some()) {
        holders.retain(|(socket, _)| socket.remote.is_some());
    }
    let culprit = holders.iter().find(|(_, process)| !rules.allow(&process.program, &flow));
    let (pid, program) = match culprit {
        Some((_, process)) => (process.pid.to_string(), process.program.as_str()),
        None if holders.is_empty() && !flow.is_old => ("?".into(), "?"),
        None => return !holders.is_empty(),
    };
    let subject = format!("{program} {:?} {}", flow.direction, flow.port());
    guest.alert_if_news("blocked-flow", subject, format!("{pid} {program} {flow}"));
    false
}
