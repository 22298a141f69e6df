//! Conducts the two domBs, as [`ssc_proto::migrate`] says, up to the commit.

use std::time::{Duration, Instant, UNIX_EPOCH};

use ssc_crypto::Nonce;
use ssc_init::lock;
use ssc_proto::alerts::Alert;
use ssc_proto::dashboard::Manner;
use ssc_proto::domb::Role;
use ssc_proto::migrate::{Op, Order, Passage, Step};
use ssc_proto::sd::MAX_STATE;
use ssc_proto::tenant::{Request, VmOp};
use ssc_proto::{Cause, Fault, Name, wire};
use ssc_reception::Connection;

use super::{Progress, is_stub};
use crate::books::{Move, Record};
use crate::cloud::Job;
use crate::hosts::{outcome, unreachable};

const LAST_WORD: Duration = Duration::from_secs(5);
const HEARTBEAT: Duration = Duration::from_secs(60);

/// One domain's streams to the source and to the target.
struct Leg<'r> {
    name: &'r Name,
    source: Connection,
    target: Connection,
}

fn out_of_turn() -> Fault {
    Fault::new(Cause::Internal, "a host has broken the protocol of a move")
}

impl Job {
    /// On success the move is committed.
    pub(super) fn copy(
        &self,
        records: &[Record],
        manner: Manner,
        progress: Progress,
    ) -> Result<(), Fault> {
        let moving = self.books().moving.clone().ok_or_else(out_of_turn)?;
        let (mut legs, mut passages) = (Vec::new(), Vec::new());
        for Record { vm, .. } in records.iter().filter(|it| it.vm.role == Role::UdomU) {
            progress(format!("copy {}", vm.name))?;
            let passage = moving.members[&vm.name].there.ok_or_else(out_of_turn)?;
            legs.push(self.begin(&moving, &vm.name, passage, manner)?);
            passages.push(passage);
        }
        let mut heard = Instant::now();
        for leg in &mut legs {
            while let Step::Copying { round, .. } = self.next(leg)? {
                if heard.elapsed() > HEARTBEAT {
                    progress(format!("copy {}, round {}", leg.name, round + 1))?;
                    heard = Instant::now();
                }
            }
        }
        let sds = records.iter().map(|it| &it.vm).filter(|vm| vm.agent && !is_stub(vm));
        let sds = sds.filter(|_| !manner.without_state).map(|vm| &vm.name);
        // So that the guests neither pause for a handover that fails nor wait for cold programs.
        let stateful = carry(self.open_handovers(&moving, sds)?)?;
        let handovers = self.open_handovers(&moving, stateful.into_iter())?;

        progress("suspend".into())?;
        legs.iter_mut().try_for_each(|leg| wire::send(&mut leg.source, &Order::Suspend))?;
        for leg in &mut legs {
            let Step::Delivered = self.next(leg)? else { return Err(out_of_turn()) };
        }
        carry(handovers)?;
        progress("commit".into())?;
        if let Some(first) = legs.first_mut() {
            wire::send(&mut first.source, &Order::Commit(passages))?;
        }
        let mut token = |leg: &mut Leg| match self.next(leg)? {
            Step::Released(token) => Ok((leg.name.clone(), token)),
            _ => Err(out_of_turn()),
        };
        self.commit(legs.iter_mut().map(&mut token).collect::<Result<_, _>>()?);
        Ok(())
    }

    fn begin<'r>(
        &self,
        moving: &Move,
        name: &'r Name,
        id: Nonce,
        manner: Manner,
    ) -> Result<Leg<'r>, Fault> {
        let (trust, now) = {
            let terms = lock(&self.terms);
            (
                terms.trust.clone(),
                terms.now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
            )
        };
        let passage =
            |peer| self.login(peer).map(|it| Passage { id, peer: it.attested.domb_key, now });
        let open = |host, op| {
            let ((), mut stream) = self.open(host, Request::Vm(VmOp::Migrate(op)))?;
            Ok::<_, Fault>(wire::send(&mut stream, &trust).map(|()| stream)?)
        };
        let mut target = open(&moving.to, Op::Receive(passage(&moving.from)?))?;
        outcome::<()>(&mut target)?;
        let address = self.books().hosts.get(&moving.to).ok_or_else(unreachable)?.address;
        let (passage, max_pause_ms) = (passage(&moving.to)?, manner.max_pause_ms);
        let send = Op::Send { name: name.clone(), passage, address, max_pause_ms, hurry: true };
        Ok(Leg { name, source: open(&moving.from, send)?, target })
    }

    /// A failure at the target looks like a broken link from the source, so the target is heard too.
    fn next(&self, leg: &mut Leg) -> Result<Step, Fault> {
        outcome(&mut leg.source).map_err(|own| {
            let theirs = leg.target.be_patient(Some(LAST_WORD)).ok();
            let theirs = theirs.and_then(|()| outcome::<()>(&mut leg.target).err());
            let says_more = |it: &Fault| [Cause::Unreachable, it.cause].contains(&own.cause);
            let fault = theirs.filter(says_more).unwrap_or_else(|| own.clone());
            if fault.cause == Cause::Tampered {
                let alert = Alert::new("migration-tampered", fault.to_string());
                let _ = self.raise(Alert { vm: Some(leg.name.clone()), ..alert });
            }
            fault
        })
    }

    /// For those that have a state.
    fn open_handovers<'r>(
        &self,
        moving: &Move,
        sds: impl Iterator<Item = &'r Name>,
    ) -> Result<Vec<Leg<'r>>, Fault> {
        let mut all = Vec::new();
        for name in sds {
            let (true, source) = self.open(&moving.from, Request::Export { sd: name.clone() })?
            else {
                continue;
            };
            let (takes, target): (bool, _) =
                self.open(&moving.to, Request::Import { sd: name.clone() })?;
            all.extend(takes.then_some(Leg { name, source, target }));
        }
        Ok(all)
    }
}

/// Returns the SDs' names.
fn carry(handovers: Vec<Leg<'_>>) -> Result<Vec<&Name>, Fault> {
    let mut names = Vec::new();
    for Leg { name, mut source, mut target } in handovers {
        let mut pass_on = || {
            wire::send(&mut source, &())?;
            outcome::<()>(&mut source)?;
            wire::write_frame(&mut target, &wire::read_frame(&mut source, MAX_STATE)?)?;
            outcome::<()>(&mut target)
        };
        pass_on().map_err(|it| {
            Fault::new(it.cause, format!("{name} cannot hand its state over: {it}"))
        })?;
        names.push(name);
    }
    Ok(names)
}
