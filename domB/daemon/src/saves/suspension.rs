//! A guest must suspend itself, since only it can let go of its devices and take up others.

use std::io;
use std::time::{Duration, Instant};

use ssc_init::lock;
use ssc_proto::Fault;
use ssc_proto::tenant::State;
use ssc_xen::{DomainInfo, Shutdown};

use super::parking::Ticket;
use super::refusal;
use crate::domain::End;
use crate::host::Host;
use crate::registry::Signal;
use crate::vm::Vm;
use crate::xenstore;

const REQUEST: &str = "suspend";
const TO_ANSWER: Duration = Duration::from_secs(30);
const TO_SUSPEND: Duration = Duration::from_secs(120);

/// What the thread that owns a domain is to do on finding it suspended.
#[derive(Default)]
pub enum Wish {
    /// Nobody asked, so it is at its end.
    #[default]
    None,
    Hold,
    /// The guest may suspend only after the save has been given up.
    Resume,
    Park(Ticket),
}

/// For that thread: whether the guest has come to an end.
pub fn end_of(host: &Host, domid: u16, signal: &Signal) -> io::Result<Option<End>> {
    let mut wish = lock(&signal.suspension);
    let DomainInfo { shutdown, paused, paused_by_sd, .. } = host.xen.domain_info(domid)?;
    if shutdown != Some(Shutdown::Suspend) {
        return Ok(shutdown.map(End::Guest));
    }
    match std::mem::take(&mut *wish) {
        Wish::None => return Ok(shutdown.map(End::Guest)),
        // Or the operator could undo another's pause.
        Wish::Park(ticket) if !paused && !paused_by_sd => return Ok(Some(End::Parked(ticket))),
        Wish::Hold | Wish::Park(_) => *wish = Wish::Hold,
        Wish::Resume => {
            host.xen.resume(domid).and_then(|()| host.store.resume(domid))?;
            // xenstored would not report a stop between those two.
            signal.wake();
        }
    }
    Ok(None)
}

/// The guest runs on once this is dropped.
pub struct Suspension<'v> {
    host: &'v Host,
    vm: &'v Vm,
    domid: u16,
}

impl<'v> Suspension<'v> {
    pub fn begin(host: &'v Host, vm: &'v Vm, domid: u16) -> Result<Self, Fault> {
        let mut wish = lock(&vm.signal.suspension);
        match (host.domains.observe(host, domid).0, &*wish) {
            (_, Wish::Hold | Wish::Park(_)) => {
                return Err(refusal("the VM is being saved already"));
            }
            (State::Running | State::Saving, _) => *wish = Wish::Hold,
            (state, _) => {
                return Err(refusal(format_args!(
                    "the VM is {state}, and must run in order to suspend itself"
                )));
            }
        }
        drop(wish);
        let (new, started) = (Self { host, vm, domid }, Instant::now());
        new.with(|| host.domains.ask(host, domid, REQUEST))?;
        while new.with(|| host.xen.domain_info(domid))?.shutdown != Some(Shutdown::Suspend) {
            if started.elapsed() > TO_SUSPEND
                || (started.elapsed() > TO_ANSWER && new.is_unanswered())
            {
                return Err(refusal(
                    "the guest did not suspend itself: it is still booting, has hung, or has a \
                     kernel without CONFIG_XEN_SAVE_RESTORE",
                ));
            }
            std::thread::sleep(crate::TICK);
        }
        Ok(new)
    }

    fn is_unanswered(&self) -> bool {
        xenstore::asked(self.host, self.domid).is_some_and(|request| request == REQUEST)
    }

    fn with<T>(&self, work: impl FnOnce() -> io::Result<T>) -> Result<T, Fault> {
        super::with(self.vm, self.domid, work)
    }

    /// Returns once its domain is on its way out.
    pub fn park(&self, ticket: Ticket) -> Result<(), Fault> {
        *lock(&self.vm.signal.suspension) = Wish::Park(ticket);
        self.vm.signal.wake();
        while self.vm.domid() == Ok(self.domid) {
            if matches!(*lock(&self.vm.signal.suspension), Wish::Hold) {
                return Err(refusal("its tenant has paused the VM meanwhile"));
            }
            std::thread::sleep(crate::TICK);
        }
        Ok(())
    }
}

impl Drop for Suspension<'_> {
    fn drop(&mut self) {
        let _ = self.with(|| {
            if self.is_unanswered() { xenstore::ask(self.host, self.domid, "") } else { Ok(()) }
        });
        let mut wish = lock(&self.vm.signal.suspension);
        if matches!(*wish, Wish::Hold | Wish::Park(_)) {
            *wish = Wish::Resume;
        }
        self.vm.signal.wake();
    }
}
