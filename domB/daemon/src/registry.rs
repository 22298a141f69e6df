//! Every domain that exists, as the operator may see and end it.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use ssc_init::lock;
use ssc_proto::domb::Role;
use ssc_proto::tenant::{Death, State};
use ssc_proto::{Cause, Fault, TenantId};
use ssc_xen::Shutdown;

use crate::host::Host;
use crate::saves::suspension::Wish;
use crate::xenstore;

const MAX_DOMAINS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    ByTenant,
    ByOperator,
}

impl Stop {
    /// A VM that its tenant destroys is forgotten.
    pub fn death(self) -> Option<Death> {
        (self == Self::ByOperator).then_some(Death::Evicted)
    }
}

/// Wakes the thread that owns a domain, which alone may tear it down.
pub struct Signal {
    bell: OwnedFd,
    stop: OnceLock<Stop>,
    restart: AtomicBool,
    pub suspension: Mutex<Wish>,
}

impl Signal {
    pub fn new() -> io::Result<Arc<Self>> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (stop, restart, suspension) = Default::default();
        Ok(Arc::new(Self { bell, stop, restart, suspension }))
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    pub fn acknowledge(&self) {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
    }

    pub fn stop(&self, stop: Stop) {
        self.stop.get_or_init(|| stop);
        self.wake();
    }

    pub fn restart(&self) {
        self.restart.store(true, Ordering::Relaxed);
        self.wake();
    }

    pub fn take_restart(&self) -> bool {
        self.restart.swap(false, Ordering::Relaxed)
    }

    pub fn stopped(&self) -> Option<Stop> {
        self.stop.get().copied()
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

#[derive(Clone)]
pub struct Entry {
    pub tenant: TenantId,
    pub role: Role,
    pub has_agent: bool,
    pub memory_mib: u32,
    pub vcpus: u32,
    /// `Building`, `Running` (paused or not) or `Stopping`.
    pub stage: State,
    pub signal: Arc<Signal>,
}

#[derive(Default)]
pub struct Registry {
    entries: Mutex<BTreeMap<u16, Entry>>,
    removed: Condvar,
    closed: AtomicBool,
}

impl Registry {
    pub fn add(&self, domid: u16, entry: Entry) -> Result<(), Fault> {
        let mut entries = lock(&self.entries);
        if self.closed.load(Ordering::Relaxed) {
            return Err(Fault::new(Cause::HostNotReady, "the host is shutting down"));
        }
        // Xen can reuse a domid before its last owner has let go of it here.
        if entries.len() >= MAX_DOMAINS || entries.contains_key(&domid) {
            return Err(Fault::new(Cause::OverLimit, "the host can run no more domains"));
        }
        entries.insert(domid, entry);
        Ok(())
    }

    /// Admits no more domains. Any admitted before are in the next snapshot.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    /// Also tells a tenant's Udom0 and its SDs of each other's coming and going.
    pub fn advance(&self, host: &Host, domid: u16, stage: State) -> io::Result<()> {
        let mut entries = lock(&self.entries);
        let Some(entry) = entries.get_mut(&domid) else { return Ok(()) };
        entry.stage = stage;
        let (tenant, role) = (entry.tenant, entry.role);
        let running = |role| -> Vec<u16> {
            let is = |e: &Entry| (e.tenant, e.role, e.stage) == (tenant, role, State::Running);
            entries.iter().filter(|(_, entry)| is(entry)).map(|(domid, _)| *domid).collect()
        };
        match role {
            Role::UdomU | Role::Mtsd => Ok(()),
            _ => xenstore::acquaint(host, running(Role::Udom0).pop(), &running(Role::Sd)),
        }
    }

    pub fn remove(&self, domid: u16) {
        lock(&self.entries).remove(&domid);
        self.removed.notify_all();
    }

    pub fn snapshot(&self) -> BTreeMap<u16, Entry> {
        lock(&self.entries).clone()
    }

    pub fn wake_all(&self) {
        lock(&self.entries).values().for_each(|entry| entry.signal.wake());
    }

    /// Returns whether every domain that `matches` went within `patience`.
    pub fn wait_until_gone(&self, patience: Duration, matches: impl Fn(&Entry) -> bool) -> bool {
        let remain = |all: &mut BTreeMap<u16, Entry>| all.values().any(&matches);
        let waited = self.removed.wait_timeout_while(lock(&self.entries), patience, remain);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    /// Its state and the CPU seconds that it has used.
    pub fn observe(&self, host: &Host, domid: u16) -> (State, f64) {
        let stage = lock(&self.entries).get(&domid).map_or(State::Stopping, |entry| entry.stage);
        let Ok(info) = host.xen.domain_info(domid) else { return (stage, 0.0) };
        let state = match stage {
            State::Running if info.shutdown == Some(Shutdown::Suspend) => State::Saving,
            State::Running if info.shutdown.is_some() => State::Stopping,
            State::Running if info.paused => State::Paused,
            State::Running if info.paused_by_operator => State::PausedByOperator,
            State::Running if info.paused_by_sd => State::PausedBySd,
            stage => stage,
        };
        (state, info.cpu_nanoseconds as f64 / 1e9)
    }

    /// Changes a domain's xenstore nodes, unless they are already going.
    pub fn while_running(
        &self,
        domid: u16,
        change: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        match lock(&self.entries).get(&domid) {
            Some(entry) if entry.stage == State::Running => change(),
            _ => Ok(()),
        }
    }

    /// Passes "poweroff", "reboot" or "suspend" to a guest.
    pub fn ask(&self, host: &Host, domid: u16, request: &str) -> io::Result<()> {
        self.while_running(domid, || xenstore::ask(host, domid, request))
    }
}
