//! Carries each SD's state to its successor, while the guests are suspended.

use anyhow::{Context, Result};
use ssc_proto::sd::MAX_STATE;
use ssc_proto::tenant::{Request, Vm};
use ssc_proto::{Cause, Fault, Name, wire};

use super::Move;
use crate::failure::Failure;
use crate::host::{Stream, Udom0};
use crate::output::warning;

pub struct Handover {
    sd: Name,
    from: Stream,
    to: Stream,
}

fn blame<T>(sd: &Name, outcome: Result<T, impl Into<Failure>>) -> Result<T> {
    outcome.map_err(Into::into).with_context(|| {
        format!("{sd} cannot hand its state over, which --without-state would leave behind")
    })
}

fn open(udom0: &Udom0, sd: &Name, request: Request) -> Result<Option<Stream>> {
    match udom0.open::<bool>(request) {
        Err(Failure { cause: Some(Cause::BadRequest), .. }) => {
            let host = &udom0.session.host.host;
            warning(format_args!("{host}'s release is too old to hand over any state of {sd}'s"));
            Ok(None)
        }
        opened => blame(sd, opened).map(|(has, stream)| has.then_some(stream)),
    }
}

impl Move {
    /// Rehearses them, so that the guests neither pause for one that fails nor wait for cold programs.
    pub(super) fn prepare_handovers(&self, sds: &[Vm]) -> Result<Vec<Handover>> {
        let rehearsal = self.connect(sds.iter().filter(|sd| sd.agent).map(|sd| &sd.name))?;
        let stateful: Vec<_> = rehearsal.iter().map(|it| it.sd.clone()).collect();
        carry(rehearsal).and_then(|()| self.connect(stateful.iter()))
    }

    fn connect<'n>(&self, sds: impl Iterator<Item = &'n Name>) -> Result<Vec<Handover>> {
        let mut all = Vec::new();
        for sd in sds {
            let Some(from) = open(&self.source, sd, Request::Export { sd: sd.clone() })? else {
                continue;
            };
            let to = open(&self.target, sd, Request::Import { sd: sd.clone() })?;
            all.extend(to.map(|to| Handover { sd: sd.clone(), from, to }));
        }
        Ok(all)
    }
}

/// The target takes in one state while the source gives out the next.
pub fn carry(mut all: Vec<Handover>) -> Result<()> {
    for Handover { sd, from, to } in &mut all {
        let mut pass_on = || {
            wire::send(from, &())?;
            wire::outcome::<()>(from)?;
            Ok::<_, Fault>(wire::write_frame(to, &wire::read_frame(from, MAX_STATE)?)?)
        };
        blame(sd, pass_on())?;
    }
    all.iter_mut().try_for_each(|Handover { sd, to, .. }| blame(sd, wire::outcome(to)))
}
