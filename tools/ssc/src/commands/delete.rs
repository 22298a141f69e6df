//! `delete`: stop a program's VMs, each before those that serve it. Volumes and keys stay.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use ssc_proto::domb::Role;
use ssc_proto::tenant::{Request, State, Vm, VmOp};
use ssc_proto::{Name, spec};

use crate::host::Udom0;
use crate::local::routes::SWITCH;
use crate::output::{notice, say, warning};
use crate::{encrypted, furnish};

const GRACE: Duration = Duration::from_secs(90);
const TICK: Duration = Duration::from_millis(500);

/// Only the program's names are read, so its images need no longer exist.
pub fn delete(udom0: &Udom0, file: &Path, now: bool) -> Result<()> {
    let program = ssc_language::load(file)?;
    let _turn = super::apply::await_turn(udom0)?;
    let vms = udom0.vms()?;
    let find = |name: &str| vms.iter().find(|vm| vm.name.as_str() == name);
    let mut own: Vec<_> =
        program.vms.iter().rev().filter_map(|vm| find(vm.name.as_str())).collect();
    // One that was started for these VMs' private networks goes with them.
    let switch = find(SWITCH).filter(|switch| own.iter().all(|vm| vm.name != switch.name));
    own.extend(switch.filter(|switch| own.iter().any(|vm| passes_through(vm, &switch.name))));
    own.sort_by_key(|vm| vm.role == Role::Sd);
    if own.is_empty() {
        return say("Nothing to do: none of the program's VMs is there.");
    }
    for vm in own {
        let name = &vm.name;
        if let Some(user) = udom0.live_vms()?.iter().find(|other| passes_through(other, name)) {
            notice(format_args!("{name} stays, as it serves {}", user.name));
            continue;
        }
        // A guest may have writes that it has yet to flush. An agent has none.
        if !now && vm.state == State::Running && !vm.agent {
            shut_down(udom0, name)?;
        }
        encrypted::record(udom0)?;
        if udom0.vms()?.iter().any(|vm| vm.name == *name) {
            udom0.call::<()>(Request::Vm(VmOp::Destroy { name: name.clone() }))?;
        }
        furnish::forget_configuration(udom0, name)?;
        say(format_args!("Deleted {name}."))?;
    }
    encrypted::record(udom0).map(drop)
}

fn passes_through(vm: &Vm, sd: &Name) -> bool {
    spec::routes(&vm.disks, &vm.vifs).any(|(_, through)| through.contains(sd))
}

fn shut_down(udom0: &Udom0, name: &Name) -> Result<()> {
    let started = Instant::now();
    udom0.call::<()>(Request::Vm(VmOp::Shutdown { name: name.clone(), wait: false }))?;
    while udom0.live_vms()?.iter().any(|vm| vm.name == *name) {
        if started.elapsed() > GRACE {
            warning(format_args!(
                "{name} did not power off in {} s: destroying it",
                GRACE.as_secs()
            ));
            break;
        }
        thread::sleep(TICK);
    }
    Ok(())
}
