//! One boot of one VM.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use ssc_memscan::{Caller, Calls, Error, Parameter};
use ssc_proto::alerts::Alert;
use ssc_sd::Target;
use ssc_xen::{Event, GuestMemory, Monitor, Post, Xen};

use crate::call::{self, Call};
use crate::policy::{OTHERS, Policy};
use crate::reader::Reader;

/// Events in one turn, so that a busy VM cannot starve another.
const TURN: usize = 32;
/// Between searches for a kernel that cannot be read, which take seconds.
const SEARCH_REST: Duration = Duration::from_secs(30);
/// Between alerts that say the same.
const ALERT_REST: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 1024;

/// Why the process behind a call is not known.
enum Unknown {
    /// Only the kernel's own helpers run so early.
    Booting,
    Unreadable,
}

pub struct Watched<'x> {
    pub target: Target,
    xen: &'x Xen,
    memory: GuestMemory<'x>,
    kernel: Option<Calls>,
    search_after: Instant,
    parameters: BTreeMap<u32, Option<Vec<Parameter>>>,
    /// The vCPU whose forbidden call waits for the tenant.
    held: Option<u32>,
    said: (Instant, BTreeSet<String>),
}

impl<'x> Watched<'x> {
    pub fn new(xen: &'x Xen, target: Target) -> io::Result<Self> {
        Ok(Self {
            memory: xen.memory_of(target.domid)?,
            target,
            xen,
            kernel: None,
            search_after: Instant::now(),
            parameters: BTreeMap::new(),
            held: None,
            said: (Instant::now(), BTreeSet::new()),
        })
    }

    pub fn set_traps(&mut self, policy: &Policy) -> io::Result<()> {
        let post = if policy.runs_on_failure { Post::optional } else { Post::needed };
        self.xen.set_post(self.target.domid, Monitor::Caller, post(Post::SYSCALL))?;
        // A revocation has ended the pause, whether or not the right has come back since.
        if self.held.is_some() && !self.xen.domain_info(self.target.domid)?.paused_by_sd {
            self.held = None;
        }
        Ok(())
    }

    /// Returns whether more events may be waiting.
    pub fn serve(&mut self, policy: &Policy, readers: &mut Vec<Reader>) -> io::Result<bool> {
        if self.held.is_some() {
            return Ok(false);
        }
        let mut next = self.memory.next_event(None)?;
        for _ in 0..TURN {
            let Some(event) = next else { break };
            if let Some(text) = self.examine(&event, policy, readers) {
                self.xen.pause(self.target.domid)?;
                self.held = Some(event.vcpu);
                self.alert("forbidden-call", format!("{text}; the VM is paused"));
                return Ok(false);
            }
            next = self.memory.next_event(Some(event.vcpu))?;
        }
        Ok(next.is_some())
    }

    /// Returns whether it was paused. An earlier run of the daemon may have paused it too.
    pub fn resume(&mut self) -> io::Result<bool> {
        if let Some(vcpu) = self.held.take() {
            self.memory.next_event(Some(vcpu))?;
        }
        Ok(std::iter::from_fn(|| self.xen.unpause(self.target.domid).ok()).count() > 0)
    }

    /// Returns the text of a call that must be held.
    fn examine(
        &mut self,
        event: &Event,
        policy: &Policy,
        readers: &mut Vec<Reader>,
    ) -> Option<String> {
        let known = call::known(event);
        let is_traced = readers.iter().any(|reader| reader.vm == self.target.name);
        if !is_traced && !policy.forbids_to_any(known) {
            return None;
        }
        let process = self.caller(event);
        let is_forbidden = match &process {
            Ok(process) => policy.forbids(&process.program, known),
            Err(Unknown::Booting) => policy.forbids(OTHERS, known),
            Err(Unknown::Unreadable) => policy.forbids_to_any(known),
        };
        if !is_traced && !is_forbidden {
            return None;
        }
        let call = self.describe(event, process.ok());
        readers.retain_mut(|reader| reader.offer(&call).is_ok());
        if is_forbidden && policy.pauses_on_violation {
            return Some(call.to_string());
        }
        let program = call.process.as_ref().map_or("", |process| &process.program);
        if is_forbidden && self.is_news(format!("{} {program}", call.name)) {
            self.alert("forbidden-call", call.to_string());
        }
        None
    }

    fn caller(&mut self, event: &Event) -> Result<Caller, Unknown> {
        if self.kernel.is_none() && Instant::now() < self.search_after {
            return Err(Unknown::Unreadable);
        }
        let found = self.kernel.take().map_or_else(|| Calls::find(&mut self.memory), Ok);
        let found = found.and_then(|kernel| {
            self.kernel.insert(kernel).caller(&mut self.memory, event.shadow_gs)
        });
        found.map_err(|error| {
            match error {
                Error::Booting => return Unknown::Booting,
                Error::Access(_) => {}
                _ => self.search_after = Instant::now() + SEARCH_REST,
            }
            if self.is_news(String::new()) {
                let hint = if matches!(error, Error::Access(_)) { "; grant KERN_MEM" } else { "" };
                self.alert("unreadable", format!("cannot tell who makes its calls: {error}{hint}"));
            }
            Unknown::Unreadable
        })
    }

    fn describe(&mut self, event: &Event, process: Option<Caller>) -> Call {
        let (memory, number) = (&mut self.memory, call::number(event));
        let kernel = self.kernel.as_ref().filter(|_| call::known(event).is_some());
        let parameters = kernel.and_then(|kernel| {
            let look_up = || kernel.parameters(memory, number.into()).unwrap_or_default();
            self.parameters.entry(number).or_insert_with(look_up).as_deref()
        });
        let arguments = call::arguments(memory, event, parameters);
        let (vm, name) = (self.target.name.clone(), call::name(event));
        Call { vm, vcpu: event.vcpu, process, name, arguments }
    }

    fn is_news(&mut self, subject: String) -> bool {
        let (since, subjects) = &mut self.said;
        if since.elapsed() > ALERT_REST || subjects.len() == MAX_REMEMBERED {
            *since = Instant::now();
            subjects.clear();
        }
        subjects.insert(subject)
    }

    fn alert(&self, kind: &'static str, text: String) {
        let alert = Alert { vm: Some(self.target.name.clone()), ..Alert::new(kind, text) };
        if let Err(error) = ssc_sd::alert(&alert.bounded()) {
            eprintln!("cannot raise an alert: {error}");
        }
    }
}
