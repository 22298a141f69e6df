//! Shows each call to its readers, and checks it against the policy.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::Result;
use ssc_memscan::{Caller, Parameter};
use ssc_sd_monitor::policy::{ANY, Reactions};
use ssc_sd_monitor::{Guest, Service, Unknown, Violation};
use ssc_xen::{Event, Post};

use crate::Trace;
use crate::call::{self, Call};
use crate::policy::Policy;
use crate::reader::Reader;

/// By the number of the call.
type Parameters = BTreeMap<u32, Option<Vec<Parameter>>>;

#[derive(Default)]
pub struct Tracer {
    policy: Policy,
    readers: Vec<Reader>,
}

impl Service for Tracer {
    const TRAPS: u16 = Post::SYSCALL;
    const RIGHTS: &str = "MONITOR KERN_MEM USER_MEM";
    const ALERT: &str = "forbidden-call";
    type Question = Trace;
    type Notes = Parameters;

    fn configure(&mut self, folder: &Path) -> Result<Reactions> {
        self.policy = Policy::read(folder)?;
        Ok(self.policy.reactions)
    }

    fn examine(
        &mut self,
        guest: &mut Guest,
        parameters: &mut Parameters,
        event: &Event,
    ) -> io::Result<Option<Violation>> {
        let (policy, known) = (&self.policy, call::known(event));
        let is_traced = self.readers.iter().any(|reader| reader.vm == guest.target.name);
        if !is_traced && !policy.forbids_to_any(known) {
            return Ok(None);
        }
        let process = guest.process(event);
        let is_forbidden = match &process {
            Ok(process) => policy.forbids(&process.program, known),
            Err(Unknown::Booting) => policy.forbids(ANY, known),
            Err(Unknown::Unreadable) => policy.forbids_to_any(known),
        };
        if !is_traced && !is_forbidden {
            return Ok(None);
        }
        let call = describe(guest, parameters, event, process.ok());
        self.readers.retain_mut(|reader| reader.offer(&call).is_ok());
        let program = call.process.as_ref().map_or("", |process| &process.program);
        let subject = format!("{} {program}", call.name);
        Ok(is_forbidden.then(|| Violation { subject, text: call.to_string() }))
    }

    fn answer(
        &mut self,
        guest: &Guest,
        _: &Parameters,
        trace: Trace,
        caller: UnixStream,
    ) -> io::Result<()> {
        self.readers.push(Reader::new(guest.target.name.clone(), trace, caller)?);
        Ok(())
    }

    fn tidy(&mut self) {
        self.readers.retain(|reader| !reader.has_gone());
    }
}

fn describe(
    guest: &mut Guest,
    known: &mut Parameters,
    event: &Event,
    process: Option<Caller>,
) -> Call {
    let (memory, number) = (&mut guest.memory, call::number(event));
    let kernel = guest.kernel.as_ref().filter(|_| call::known(event).is_some());
    let parameters = kernel.and_then(|kernel| {
        let look_up = || kernel.parameters(memory, number.into()).unwrap_or_default();
        known.entry(number).or_insert_with(look_up).as_deref()
    });
    let arguments = call::arguments(memory, event, parameters);
    let (vm, name) = (guest.target.name.clone(), call::name(event));
    Call { vm, vcpu: event.vcpu, process, name, arguments }
}
