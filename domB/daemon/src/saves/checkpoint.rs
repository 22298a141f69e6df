//! Makes a checkpoint for an SD, which cannot read it. [`ssc_proto::checkpoint`] has the exchange.

use std::io::Write;
use std::time::{Duration, Instant};

use ssc_init::lock;
use ssc_migration::{ABANDONED, Header, Manifest, Writer};
use ssc_proto::checkpoint::{Begun, Place, Tag, Take, disks_key};
use ssc_proto::{Cause, Fault, Name, Right, wire};

use super::departure::Leaving;
use super::live::LiveCopy;
use super::refusal;
use super::suspension::Suspension;
use crate::deadline::Deadline;
use crate::requests::Request;

const MAX_ROUNDS: usize = 3;
/// A round that takes longer leaves enough behind to be worth another.
const QUICK_ROUND: Duration = Duration::from_millis(500);

pub fn take(request: &mut Request, sd: &Name, Take { vm, previous }: Take) -> Result<(), Fault> {
    let Request { host, tenant, id, ref stream } = *request;
    let (holder, vm, mut peer) = (tenant.find(sd)?, tenant.find(&vm)?, stream);
    let check_right = || match tenant.delegations.held(&holder, &vm).contains(Right::Checkpoint) {
        true => Ok(()),
        false => Err(Fault::new(Cause::BadRequest, "this SD lacks CHECKPOINT over it")),
    };
    check_right()?;
    let keys = holder.spec.checkpoints.as_ref().ok_or_else(|| refusal("this SD has no keys"))?;
    let (leaving, header) = (Leaving::for_a_moment(host, id, &vm)?, Header::fresh(&keys.streams));
    let key = keys.of_stream(header.id);
    let logged = *lock(&vm.logged_since);
    let previous = previous.filter(|previous| logged == Some((leaving.domid, *previous)));
    let disks = vm.spec.disks.iter().filter(|disk| disk.writable && !disk.cdrom);
    let begun = Begun {
        tag: Tag::of(&keys.names, vm.name()),
        is_full: previous.is_none(),
        disks: disks.map(|disk| disk.vdev).collect(),
        disks_key: disks_key(&key),
    };
    wire::reply(&mut peer, &begun)?;
    let number = wire::receive_within(&mut Deadline::new(stream), 16)?;
    let manifest = Manifest { checkpoint: Some(Place { number, previous }), ..leaving.manifest()? };
    wire::reply(&mut peer, &())?;

    let mut writer = Writer::new(stream, &header, &key, &manifest)?;
    // So that a listing need read no further.
    writer.flush()?;
    let tick = |_| check_right().and_then(|()| leaving.give_way());
    let copy = || {
        let mut copy = LiveCopy::new(&leaving, writer, previous.is_some())?;
        for _ in 0..MAX_ROUNDS {
            let started = Instant::now();
            copy.round(tick)?;
            if started.elapsed() < QUICK_ROUND {
                break;
            }
        }
        tick(0)?;
        let suspension = Suspension::begin(host, &vm, leaving.domid)?;
        let (_, log) = copy.finish(&leaving.state(&suspension)?)?;
        Ok((suspension, log))
    };
    let (_suspension, log) = copy().inspect_err(|_: &Fault| drop(peer.write_all(&ABANDONED)))?;
    wire::receive_within::<()>(&mut Deadline::new(stream), 16)?;
    check_right()?;
    log.keep_for_next(header.id);
    wire::reply(&mut peer, &())
}
