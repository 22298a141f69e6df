//! Grants and revocations. domB is told first, so that it cannot carry a revoked right over a reboot.

use std::io;

use rustix::io::Errno;
use ssc_init::lock;
use ssc_proto::domb::{FromUdom0, Parties, Role};
use ssc_proto::tenant::{Delegation, Vm};
use ssc_proto::{Fault, Name, RequestId, Right, Rights};
use ssc_xen::{Holding, Monitor, Post};

use crate::Udom0;

/// Such a domain is rebooting or dead, and Xen has ended its rights.
fn is_gone(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::SRCH)
}

/// Returns the rights that the SD now holds.
pub fn change(udom0: &Udom0, id: RequestId, asked: Delegation, add: bool) -> Result<Rights, Fault> {
    let _turn = lock(&udom0.delegating);
    let tell_domb = |delegation, add| udom0.ask_domb(id, &FromUdom0::Delegate { delegation, add });
    let Parties { before, after, domids } = tell_domb(asked.clone(), add)?;
    let Some((sd, vm)) = domids.filter(|_| !asked.rights.is_empty()) else { return Ok(after) };
    let holding = Holding { holder: sd.0, rights: asked.rights.bits() };
    let grant = || {
        let is_new_monitor = after.without(before).contains(Right::Monitor);
        let post = if is_new_monitor { stock_post(udom0, id, &asked.sd)? } else { None };
        udom0.xen.grant(vm.0, holding)?;
        let posted = post.map(|post| udom0.xen.set_post(vm.0, Monitor::Domain(sd.0), post));
        let gained = Holding { rights: after.without(before).bits(), ..holding };
        posted.unwrap_or(Ok(())).or_else(|error| udom0.xen.revoke(vm.0, gained).and(Err(error)))
    };
    match if add { grant() } else { udom0.xen.revoke(vm.0, holding) } {
        Err(error) if !is_gone(&error) => {
            if add {
                let _: Parties =
                    tell_domb(Delegation { rights: after.without(before), ..asked }, false)?;
            }
            Err(error.into())
        }
        _ => Ok(after),
    }
}

/// A stock monitor's traps are set with its right, so that it misses nothing while it boots.
fn stock_post(udom0: &Udom0, id: RequestId, sd: &Name) -> io::Result<Option<Post>> {
    let stock = udom0.find(id, sd).map_err(io::Error::other)?.stock;
    Ok(match stock.as_ref().map(Name::as_str) {
        Some("syscall") => Some(Post::needed(Post::SYSCALL)),
        Some("patagonix") => Some(Post::needed(Post::EXECUTE)),
        _ => None,
    })
}

pub fn list(udom0: &Udom0, id: RequestId) -> Result<Vec<Delegation>, Fault> {
    let (vms, mut all) = (udom0.vms(id)?, Vec::new());
    for (vm, domid) in vms.iter().filter_map(|vm| Some((vm, vm.domid?))) {
        let holdings = match (vm.role == Role::UdomU).then(|| udom0.xen.holders(domid.0)) {
            Some(Err(error)) if is_gone(&error) => continue,
            other => other.transpose()?.unwrap_or_default(),
        };
        for Holding { holder, rights } in holdings {
            let is_holder = |sd: &&Vm| sd.domid.is_some_and(|domid| domid.0 == holder);
            all.extend(vms.iter().find(is_holder).map(|sd| Delegation {
                sd: sd.name.clone(),
                vm: vm.name.clone(),
                rights: Rights::from_bits(rights),
            }));
        }
    }
    all.sort_by(|a, b| (&a.sd, &a.vm).cmp(&(&b.sd, &b.vm)));
    Ok(all)
}
