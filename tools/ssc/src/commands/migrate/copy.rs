//! Conducts the two domBs, up to the commit. Hanging up before that cancels everything.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use ssc_attest::Trust;
use ssc_crypto::{Nonce, Signed};
use ssc_proto::alerts::Alert;
use ssc_proto::migrate::{Op, Order, Passage, Step, Verdict};
use ssc_proto::tenant::{Request, StoreOp, Vm, VmOp};
use ssc_proto::{Cause, Fault, wire};

use super::group::Group;
use super::{Interrupt, Move, handover};
use crate::cli::Migrate;
use crate::failure::Failure;
use crate::host::{Stream, Udom0};
use crate::output::{self, say, warning};

const LAST_WORD: Duration = Duration::from_secs(5);

/// One VM's streams to the two domBs.
struct Leg<'g> {
    vm: &'g Vm,
    id: Nonce,
    source: Stream,
    target: Stream,
}

impl Move {
    /// Returns each VM's commit token.
    pub(super) fn copy(
        &self,
        group: &Group,
        asked: &Migrate,
        interrupt: &Interrupt,
    ) -> Result<Vec<Signed<Verdict>>> {
        let address: IpAddr = self.target.call(Request::Store(StoreOp::Uplink))?;
        let mut legs = Vec::new();
        for (vm, member) in group.vms.iter().zip(&self.note.vms) {
            say(format_args!("-> copy {}", vm.name))?;
            legs.push(self.begin(vm, member.there, address, asked.max_pause)?);
        }
        for leg in &mut legs {
            let progress = output::progress(
                format!("Copying {}", leg.vm.name),
                u64::from(leg.vm.memory_mib) << 20,
            );
            while let Step::Copying { round, bytes } = self.next(leg)? {
                interrupt.check()?;
                progress.set_message(format!("Copying {}, round {}", leg.vm.name, round + 1));
                progress.set_position(bytes);
            }
        }
        self.unlock(group.vms.iter().flat_map(|vm| &vm.disks))?;
        let handovers =
            self.prepare_handovers(if asked.without_state { &[] } else { &group.sds })?;
        interrupt.check()?;

        say("-> suspend")?;
        let order = |leg: &mut Leg, order: &Order| {
            wire::send(&mut leg.source, order).map_err(Failure::from)
        };
        legs.iter_mut().try_for_each(|leg| order(leg, &Order::Suspend))?;
        for leg in &mut legs {
            let Step::Delivered = self.next(leg)? else { bail!("domB has broken the protocol") };
        }
        handover::carry(handovers)?;
        interrupt.check()?;
        say("-> commit")?;
        let commit = Order::Commit(legs.iter().map(|leg| leg.id).collect());
        order(&mut legs[0], &commit)?;
        let token = |leg: &mut Leg| match self.next(leg)? {
            Step::Released(token) => Ok(token),
            _ => bail!("domB has broken the protocol"),
        };
        legs.iter_mut().map(token).collect()
    }

    fn begin<'g>(
        &self,
        vm: &'g Vm,
        id: Nonce,
        address: IpAddr,
        max_pause: Duration,
    ) -> Result<Leg<'g>> {
        let (now, trust) =
            (SystemTime::UNIX_EPOCH.elapsed()?.as_secs(), self.source.home.load::<Trust>()?);
        let passage = |peer: &Udom0| Passage { id, peer: peer.session.host.domb_key, now };
        let open = |udom0: &Udom0, op| {
            let ((), mut stream) = udom0.open(Request::Vm(VmOp::Migrate(op)))?;
            wire::send(&mut stream, &trust)?;
            Ok::<_, Failure>(stream)
        };
        let mut target = open(&self.target, Op::Receive(passage(&self.source)))?;
        wire::outcome::<()>(&mut target).map_err(Failure::from)?;
        let (name, max_pause_ms) = (vm.name.clone(), max_pause.as_millis() as u64);
        let source = open(
            &self.source,
            Op::Send { name, passage: passage(&self.target), address, max_pause_ms, hurry: true },
        )?;
        Ok(Leg { vm, id, source, target })
    }

    fn next(&self, leg: &mut Leg) -> Result<Step> {
        let own = match wire::outcome(&mut leg.source) {
            Ok(step) => return Ok(step),
            Err(fault) => fault,
        };
        // A failure at either end looks like a broken link from the other.
        let _ = leg.target.get_ref().set_read_timeout(Some(LAST_WORD));
        let (udom0, fault) = match wire::receive::<Result<(), Fault>>(&mut leg.target) {
            Ok(Err(theirs))
                if theirs.cause != Cause::Unreachable
                    && (own.cause == Cause::Unreachable || own.cause == theirs.cause) =>
            {
                (&self.target, theirs)
            }
            _ => (&self.source, own),
        };
        if fault.cause == Cause::Tampered {
            let alert = Alert {
                vm: Some(leg.vm.name.clone()),
                ..Alert::new("migration-tampered", fault.to_string())
            };
            self.source.call::<()>(Request::Alert(alert)).unwrap_or_else(warning);
        }
        Err(anyhow::Error::from(Failure::from(fault))
            .context(format!("{} on {}", leg.vm.name, udom0.session.host.host)))
    }
}
