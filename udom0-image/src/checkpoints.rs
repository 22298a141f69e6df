//! Passes on what `sd:checkpoint` asks of domB and of the storage. No other SD may ask anything.

use std::os::unix::net::UnixStream;

use ssc_init::lock;
use ssc_link::splice;
use ssc_proto::checkpoint::{FromSd, StoreOp as Pieces, Tag};
use ssc_proto::domb::FromUdom0;
use ssc_proto::migrate::Op;
use ssc_proto::spec::Spec;
use ssc_proto::tenant::{Delegation, StoreOp, VmOp};
use ssc_proto::wire::{self, Call};
use ssc_proto::{Cause, Fault, Name, RequestId, Right, node};

use crate::{Udom0, rights};

const MAX_REQUEST: usize = 4 << 10;

/// An SD may add and drop the checkpoints of those VMs alone over which it holds the right.
fn check(udom0: &Udom0, id: RequestId, sd: &Name, op: &Pieces) -> Result<(), Fault> {
    let refusal = || Fault::new(Cause::BadRequest, "this SD lacks CHECKPOINT over it");
    let piece = match op {
        Pieces::List => return Ok(()),
        Pieces::Get { .. } => return Err(refusal()),
        Pieces::Put(piece) | Pieces::Delete(piece) => piece,
    };
    let describe = FromUdom0::Vm(VmOp::Migrate(Op::Describe { name: sd.clone() }));
    let keys = udom0.ask_domb::<Spec>(id, &describe)?.checkpoints.ok_or_else(refusal)?;
    let allows = |held: &Delegation| {
        held.sd == *sd
            && held.rights.contains(Right::Checkpoint)
            && Tag::of(&keys.names, &held.vm) == piece.tag
    };
    rights::list(udom0, id)?.iter().any(allows).then_some(()).ok_or_else(refusal)
}

pub fn serve(udom0: &Udom0, sd: &Name, mut stream: UnixStream) -> Result<(), Fault> {
    let Call { version, id, op } = wire::accept_within(&mut stream, MAX_REQUEST)?;
    let onward = || -> Result<_, Fault> {
        match op {
            FromSd::Take(take) => {
                let (mut domb, op) =
                    (udom0.domb.open()?, FromUdom0::Checkpoint { sd: sd.clone(), take });
                Ok(wire::send(&mut domb, &Call { version, id, op }).map(|()| domb)?)
            }
            FromSd::Store(op) => {
                check(udom0, id, sd, &op)?;
                let node = lock(&udom0.node).clone().and_then(|node| node.open().ok());
                let mut node =
                    node.ok_or(Fault::new(Cause::Unreachable, "Sdom0 does not answer"))?;
                let op = node::FromUdom0::Store(StoreOp::Checkpoints(op));
                Ok(wire::send(&mut node, &Call { version, id, op }).map(|()| node)?)
            }
        }
    };
    let onward = onward().inspect_err(|fault| wire::refuse(&mut stream, fault))?;
    Ok(splice(stream, onward)?)
}
