//! Passes on what `sd:checkpoint` asks of domB and of the storage. No other SD may ask anything.

use std::os::unix::net::UnixStream;

use ssc_crypto::SymmetricKey;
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
fn check(op: &Pieces, its_own: impl FnOnce() -> Result<Vec<Tag>, Fault>) -> Result<(), Fault> {
    let is_allowed = match op {
        Pieces::List => true,
        Pieces::Get { .. } => false,
        Pieces::Put(piece) | Pieces::Delete(piece) => its_own()?.contains(&piece.tag),
    };
    let refusal = || Fault::new(Cause::BadRequest, "this SD lacks CHECKPOINT over it");
    is_allowed.then_some(()).ok_or_else(refusal)
}

fn tags_held(sd: &Name, names: &SymmetricKey, all: &[Delegation]) -> Vec<Tag> {
    let held = all.iter().filter(|held| held.sd == *sd && held.rights.contains(Right::Checkpoint));
    held.map(|held| Tag::of(names, &held.vm)).collect()
}

fn tags_of(udom0: &Udom0, id: RequestId, sd: &Name) -> Result<Vec<Tag>, Fault> {
    let describe = FromUdom0::Vm(VmOp::Migrate(Op::Describe { name: sd.clone() }));
    match udom0.ask_domb::<Spec>(id, &describe)?.checkpoints {
        Some(keys) => Ok(tags_held(sd, &keys.names, &rights::list(udom0, id)?)),
        None => Ok(Vec::new()),
    }
}

pub fn serve(udom0: &Udom0, sd: &Name, mut stream: UnixStream) -> Result<(), Fault> {
    let Call { version, id, op } = wire::accept_within(&mut stream, MAX_REQUEST)?;
    let onward = || -> Result<_, Fault> {
        match op {
            FromSd::Take(take) => {
                let (mut domb, op) =
                    (udom0.reception.domb.open()?, FromUdom0::Checkpoint { sd: sd.clone(), take });
                Ok(wire::send(&mut domb, &Call { version, id, op }).map(|()| domb)?)
            }
            FromSd::Store(op) => {
                check(&op, || tags_of(udom0, id, sd))?;
                let mut node = udom0.reception.open_node()?;
                let op = node::FromUdom0::Store(StoreOp::Checkpoints(op));
                Ok(wire::send(&mut node, &Call { version, id, op }).map(|()| node)?)
            }
        }
    };
    let onward = onward().inspect_err(|fault| wire::refuse(&mut stream, fault))?;
    Ok(splice(stream, onward)?)
}

#[cfg(test)]
mod tests {
    use ssc_proto::Rights;
    use ssc_proto::checkpoint::Piece;

    use super::*;

    #[test]
    fn an_sd_changes_only_the_checkpoints_of_its_own_vms_and_reads_none() {
        let (names, name) = (SymmetricKey([1; 32]), |text: &str| text.parse::<Name>().unwrap());
        let right = Rights::from(vec![Right::Checkpoint]);
        let all = [("sd", "own", right), ("sd", "watched", Rights::ALL.without(right))]
            .into_iter()
            .chain([("other", "foreign", right)])
            .map(|(sd, vm, rights)| Delegation { sd: name(sd), vm: name(vm), rights });
        let tags = tags_held(&name("sd"), &names, &all.collect::<Vec<_>>());
        let allows = |op| check(&op, || Ok(tags.clone())).is_ok();
        for vm in ["own", "watched", "foreign", "unknown"] {
            let piece = Piece { tag: Tag::of(&names, &name(vm)), number: 1, base: 1 };
            let ops = [Pieces::Put(piece), Pieces::Delete(piece), Pieces::Get { piece, most: 1 }];
            assert_eq!(ops.map(allows), [vm == "own", vm == "own", false], "{vm}");
        }
    }
}
