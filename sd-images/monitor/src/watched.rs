//! The traps on one boot of one VM.

use std::io;

use ssc_sd::Target;
use ssc_xen::{Monitor, Post, Xen};

use crate::policy::Reactions;
use crate::{Guest, Service, Violation};

/// Events in one turn, so that a busy VM cannot starve another.
const TURN: usize = 32;

pub struct Watched<'x, S: Service> {
    pub guest: Guest<'x>,
    pub notes: S::Notes,
    xen: &'x Xen,
    /// The vCPU whose violation waits for the tenant.
    held: Option<u32>,
}

impl<'x, S: Service> Watched<'x, S> {
    pub fn new(xen: &'x Xen, target: Target) -> io::Result<Self> {
        Ok(Self { guest: Guest::new(xen, target)?, notes: S::Notes::default(), xen, held: None })
    }

    pub fn set_traps(&mut self, reactions: Reactions) -> io::Result<()> {
        let post = if reactions.runs_on_failure { Post::optional } else { Post::needed };
        let domid = self.guest.target.domid;
        self.xen.set_post(domid, Monitor::Caller, post(S::TRAPS))?;
        // A revocation has ended the pause, whether or not the right has come back since.
        if self.held.is_some() && !self.xen.domain_info(domid)?.paused_by_sd {
            self.held = None;
        }
        Ok(())
    }

    /// Returns whether more events may be waiting.
    pub fn serve(&mut self, service: &mut S, reactions: Reactions) -> io::Result<bool> {
        if self.held.is_some() {
            return Ok(false);
        }
        let guest = &mut self.guest;
        let mut next = guest.memory.next_event(None)?;
        for _ in 0..TURN {
            let Some(event) = next else { break };
            match service.examine(guest, &mut self.notes, &event) {
                Ok(None) => {}
                Ok(Some(Violation { text, .. })) if reactions.pauses_on_violation => {
                    self.xen.pause(guest.target.domid)?;
                    self.held = Some(event.vcpu);
                    guest.alert(S::ALERT, format!("{text}; the VM is paused"));
                    return Ok(false);
                }
                Ok(Some(Violation { subject, text })) => {
                    guest.alert_if_news(S::ALERT, subject, text);
                }
                Err(error) => {
                    // Unless it has gone, or MONITOR has.
                    guest.memory.next_event(None)?;
                    let text = format!("it waits, since this SD needs {}: {error}", S::RIGHTS);
                    guest.alert_if_news("unreadable", String::new(), text);
                    return Ok(false);
                }
            }
            next = guest.memory.next_event(Some(event.vcpu))?;
        }
        Ok(next.is_some())
    }

    /// Returns whether it was paused. An earlier run of the daemon may have paused it too.
    pub fn resume(&mut self) -> io::Result<bool> {
        if let Some(vcpu) = self.held.take() {
            self.guest.memory.next_event(Some(vcpu))?;
        }
        Ok(std::iter::from_fn(|| self.xen.unpause(self.guest.target.domid).ok()).count() > 0)
    }
}
