//! Sends a running VM. It gives the VM up for good before it lets out the token.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use ssc_attest::file::Version;
use ssc_crypto::{Digest, Nonce, Signed, SymmetricKey};
use ssc_init::lock;
use ssc_migration::{Header, Manifest, PAGE, Writer};
use ssc_proto::migrate::{Order, Passage, Step, Verdict, Word};
use ssc_proto::node::FromDomb;
use ssc_proto::{Cause, Fault, Name, wire};

use super::counts;
use super::peer::{self, Terms};
use crate::deadline::has_spoken;
use crate::registry::Stop;
use crate::requests::Request;
use crate::saves::departure::Leaving;
use crate::saves::live::{self, LiveCopy};
use crate::saves::refusal;
use crate::saves::suspension::Suspension;
use crate::vm::Phase;

const MAX_ROUNDS: u32 = 10;
const QUICK_ROUND: Duration = Duration::from_millis(100);
const REPORT_EVERY: Duration = Duration::from_millis(250);
/// For the link, and for the tenant's word while the guest is suspended.
const PATIENCE: Duration = Duration::from_secs(60);
const GROUP_TIME: Duration = Duration::from_secs(3600);
const MAX_MESSAGE: usize = 4 << 10;

/// A tenant's passages that have been delivered, and whether each is committed.
#[derive(Default)]
pub struct Deliveries(Mutex<BTreeMap<Nonce, bool>>);

fn cancelled() -> Fault {
    refusal("the move was cancelled")
}

pub fn send(
    request: &mut Request,
    name: &Name,
    passage: &Passage,
    address: IpAddr,
    max_pause_ms: u64,
    hurry: bool,
) -> Result<u16, Fault> {
    let Request { host, tenant, id, .. } = *request;
    let (vm, _slot) = (tenant.find(name)?, host.moves.slots.take()?);
    let leaving = Leaving::new(host, id, &vm)?;
    live::check_size(&leaving)?;
    let trust = peer::ask_for_trust(request)?;
    let ((), link) = host.node.open(id, &FromDomb::Dial { address, passage: passage.id })?;
    let (key, manifests) = (SymmetricKey(ssc_crypto::random()), tenant.mutual.covering(&vm.plan));
    let terms = Terms { version: Version, tenant: tenant.id, passage: passage.id, key, manifests };
    peer::propose(request, trust, passage, &link, &terms)?;
    link.set_read_timeout(Some(2 * PATIENCE)).and(link.set_write_timeout(Some(PATIENCE)))?;

    let sender = Sender { control: &request.stream, link: &link, leaving: &leaving };
    let (suspension, digest) = sender.copy(&terms.key, Duration::from_millis(max_pause_ms))?;
    let verdict = |word| Verdict { passage: passage.id, digest, word };
    let token = Signed::new(&verdict(Word::Released), &host.key);
    let committed = (sender.check_receipt(passage, verdict(Word::Received)))
        .and_then(|()| sender.await_commit(passage.id))
        .and_then(|()| leaving.with(|| Ok(vm.token.set(token.clone()))).map(drop));
    if let Err(fault) = committed {
        drop(suspension);
        let _ = wire::send(&mut &link, &Signed::new(&verdict(Word::Withdrawn), &host.key));
        return Err(fault);
    }
    vm.stop(host, Stop::ByTenant);
    // Once it is stopping it can never run. Only its volumes, and their SDs' last words, need more.
    let hurry = hurry && !vm.spec.vtpm && !vm.spec.disks.iter().any(|disk| disk.writable);
    if !vm.await_teardown(|now| now.is_over() || (hurry && matches!(now.phase, Phase::Stopping))) {
        return Err(Fault::new(Cause::Unreachable, "the VM is still being torn down"));
    }
    // The token is also in the record of the VM's end.
    let _ = sender.report(Step::Released(token));
    vm.await_teardown(|status| status.is_over());
    tenant.mutual.counted(leaving.domid).and_then(|counts| counts::send(&terms.key, &link, counts));
    Ok(leaving.domid)
}

struct Sender<'s> {
    control: &'s UnixStream,
    link: &'s UnixStream,
    leaving: &'s Leaving<'s>,
}

impl<'s> Sender<'s> {
    fn report(&self, step: Step) -> Result<(), Fault> {
        wire::reply(&mut &*self.control, &step)
    }

    fn order(&self) -> Result<Option<Order>, Fault> {
        let order = has_spoken(self.control)
            .then(|| wire::receive_within(&mut &*self.control, MAX_MESSAGE));
        order.transpose().map_err(|_| cancelled())
    }

    /// The target tells the tenant why it refuses.
    fn answer<T: serde::de::DeserializeOwned>(&self) -> Result<T, Fault> {
        let answer: Result<T, Cause> = wire::receive_within(&mut &*self.link, MAX_MESSAGE)?;
        answer.map_err(|cause| Fault::new(cause, "the other host refused the VM"))
    }

    fn copy(
        &self,
        key: &SymmetricKey,
        max_pause: Duration,
    ) -> Result<(Suspension<'s>, Digest), Fault> {
        let Leaving { host, vm, domid, .. } = *self.leaving;
        let (manifest, header) =
            (self.leaving.manifest()?, Header { label: Nonce([0; 32]), id: Nonce::fresh() });
        let mut writer = Writer::new(self.link, &header, key, &manifest)?;
        writer.flush()?;
        self.answer::<()>()?;
        self.link.set_read_timeout(Some(PATIENCE))?;

        let mut copy = LiveCopy::new(self.leaving, writer, false)?;
        self.converge(&mut copy, max_pause)?;
        self.report(Step::Ready)?;
        // The rest of its group may take longer.
        let (ready, mut rested) = (Instant::now(), Instant::now());
        while !matches!(self.order()?, Some(Order::Suspend)) {
            thread::sleep(crate::TICK);
            if ready.elapsed() > GROUP_TIME {
                return Err(refusal("the rest of its group took too long"));
            } else if rested.elapsed() > REPORT_EVERY {
                copy.round(|_| Ok(()))?;
                rested = Instant::now();
            }
        }

        let suspension = Suspension::begin(host, vm, domid)?;
        let state = self.leaving.state(&suspension)?;
        self.check_unchanged(&manifest)?;
        Ok((suspension, copy.finish(&state)?.0))
    }

    /// Each round sends what was written during the one before, and so foretells the pause.
    fn converge(&self, copy: &mut LiveCopy, max_pause: Duration) -> Result<(), Fault> {
        let (mut reported, mut took) = (Instant::now(), Duration::MAX);
        for round in 0..=MAX_ROUNDS {
            // The guest gets as long to write as it may have before the last copy.
            thread::sleep(REPORT_EVERY.saturating_sub(took));
            let (started, before) = (Instant::now(), took);
            let tick = |first: u64| match reported.elapsed() > REPORT_EVERY {
                true if self.order()?.is_some() => Err(cancelled()),
                true => {
                    reported = Instant::now();
                    self.report(Step::Copying { round, bytes: first * PAGE as u64 })
                }
                false => Ok(()),
            };
            copy.round(tick)?;
            took = started.elapsed();
            let is_best = took < QUICK_ROUND || took > before / 5 * 4 || round == MAX_ROUNDS;
            if round > 0 && is_best && took <= max_pause {
                return Ok(());
            }
        }
        Err(refusal(format_args!(
            "the guest writes to its memory too fast: after {MAX_ROUNDS} rounds, the last copy would \
             still take {:.1} s. Raise --max-pause, or calm the guest",
            took.as_secs_f64()
        )))
    }

    /// Or the move would shed a right, a monitor or a pause.
    fn check_unchanged(&self, manifest: &Manifest) -> Result<(), Fault> {
        let Leaving { host, vm, domid, .. } = *self.leaving;
        let (traps, info) = self
            .leaving
            .with(|| Ok((crate::vm::needed_traps(host, domid)?, host.xen.domain_info(domid)?)))?;
        if vm.plan.tenant.delegations.over(vm) != manifest.rights
            || traps != manifest.traps
            || info.paused
            || info.paused_by_sd
        {
            return Err(refusal("the VM was paused meanwhile, or the rights over it changed"));
        }
        Ok(())
    }

    fn check_receipt(&self, passage: &Passage, expected: Verdict) -> Result<(), Fault> {
        if self.answer::<Signed<Verdict>>()?.verify(&passage.peer).ok() != Some(expected) {
            return Err(Fault::new(Cause::Tampered, "the two domBs' digests of the stream differ"));
        }
        Ok(())
    }

    fn await_commit(&self, passage: Nonce) -> Result<(), Fault> {
        let (all, started) = (&self.leaving.vm.plan.tenant.deliveries.0, Instant::now());
        lock(all).insert(passage, false);
        let wait = || {
            self.report(Step::Delivered)?;
            while lock(all).get(&passage) == Some(&false) && started.elapsed() < 3 * PATIENCE {
                if let Some(Order::Commit(group)) = self.order()? {
                    let mut all = lock(all);
                    if !group.iter().all(|member| all.contains_key(member)) {
                        return Err(refusal("another VM of the group has not been delivered"));
                    }
                    all.extend(group.into_iter().map(|member| (member, true)));
                } else {
                    thread::sleep(crate::TICK / 4);
                }
            }
            Ok(())
        };
        match (wait(), lock(all).remove(&passage)) {
            (_, Some(true)) => Ok(()),
            (outcome, _) => outcome.and(Err(cancelled())),
        }
    }
}
