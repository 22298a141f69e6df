//! Commands on one VM, and the words for its death.

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};
use ssc_proto::tenant::{Account, Allowance, Death, MAX_LOG, Request, State, StoreOp, Vm, VmOp};
use ssc_proto::{Cause, Fault, Name, dashboard, wire};

use crate::failure::{Failure, next_step};
use crate::host::Udom0;
use crate::{encrypted, output};

pub fn order(udom0: &Udom0, vm: Name, request: impl FnOnce(Name) -> Request) -> Result<()> {
    Ok(udom0.call(request(resolve(udom0, vm)?))?)
}

pub fn unpause(udom0: &Udom0, given: Name, unmonitored: bool) -> Result<()> {
    let name = resolve(udom0, given)?;
    udom0.call::<()>(match name.clone() {
        name if unmonitored => Request::Unmonitor { name },
        name => Request::Unpause { name },
    })?;
    if udom0.vms()?.iter().any(|vm| vm.name == name && vm.state == State::PausedBySd) {
        output::notice(format_args!(
            "an SD still keeps {name} paused: see `ssc alerts`. If its monitor has died, grant \
             MONITOR to a new one, or run `ssc unpause --unmonitored {name}`"
        ));
    }
    Ok(())
}

/// As [`order`], for one after which the VM's vaults may have their last state.
pub fn stop(udom0: &Udom0, vm: Name, op: impl FnOnce(Name) -> VmOp) -> Result<()> {
    // A vTPM's stub goes with its VM. Any trouble here comes again afterwards.
    let _ = encrypted::record(udom0);
    order(udom0, vm, |name| Request::Vm(op(name)))?;
    encrypted::record(udom0).map(drop)
}

/// Only a dashboard can lose a VM, so a host needs no `force`.
pub fn destroy(udom0: &Udom0, vm: Name, force: bool) -> Result<()> {
    match force && udom0.session.dashboard.is_some() {
        true => order(udom0, vm, |name| Request::Cloud(dashboard::Op::Abandon { name })),
        false => stop(udom0, vm, |name| VmOp::Destroy { name }),
    }
}

/// The name of the VM that has this name or domid.
pub fn resolve(udom0: &Udom0, given: Name) -> Result<Name> {
    if domid(&given).is_none() {
        return Ok(given);
    }
    Ok(find(udom0.vms()?, &given)?.name)
}

pub fn find(vms: Vec<Vm>, given: &Name) -> Result<Vm> {
    let by_domid = |vm: &Vm| vm.domid.is_some_and(|own| Some(own.0) == domid(given));
    let mut found = vms.into_iter().filter(|vm| vm.name == *given || by_domid(vm));
    match (found.next(), found.next()) {
        (Some(vm), None) => Ok(vm),
        (Some(_), Some(_)) => bail!(
            "{given} is the name of one VM and the domid of another: use the first one's domid, \
             or the second one's name"
        ),
        (None, _) => {
            bail!(Failure::from(Fault::new(Cause::NotFound, format!("you have no VM {given}"))))
        }
    }
}

fn domid(given: &Name) -> Option<u16> {
    given.as_str().parse().ok()
}

pub fn dmesg(udom0: &Udom0, given: Name) -> Result<()> {
    let vm = find(udom0.vms()?, &given)?;
    let ((), mut stream) = udom0.open(Request::Vm(VmOp::Log { name: vm.name.clone() }))?;
    let mut log = wire::read_frame(&mut stream, MAX_LOG).map_err(Failure::from)?;
    if io::stdout().is_terminal() {
        log = output::colours_only(&log).into();
    }
    if log.last().is_some_and(|last| *last != b'\n') {
        log.push(b'\n');
    }
    output::write(&log)?;
    if let Some(death) = &vm.death {
        output::notice(explain(&vm.name, death));
    }
    Ok(())
}

pub fn death_code(death: &Death) -> &'static str {
    match death {
        Death::PoweredOff => "powered-off",
        Death::Rebooted => "rebooted",
        Death::Crashed => "crashed",
        Death::Watchdog => "watchdog",
        Death::Unsupported => "unsupported",
        Death::RestartLoop => "restart-loop",
        Death::RestartFailed(_) => "restart-failed",
        Death::Evicted => "evicted",
        Death::HostFailed => "host-failed",
        Death::Migrated(_) => "migrated",
    }
}

pub fn explain(name: &Name, death: &Death) -> String {
    let log = format!("Look at the end of `ssc dmesg {name}`, then run `ssc create` again.");
    let again = "`ssc create` starts it again.";
    match death {
        Death::PoweredOff => format!("{name} powered off. {again}"),
        Death::Rebooted => format!("{name} rebooted, and its on_reboot is \"destroy\". {again}"),
        Death::Crashed => format!(
            "{name} crashed, as after a kernel panic, with no root file system or with too little \
             memory. {log}"
        ),
        Death::Watchdog => format!("{name} hung, and its watchdog expired. {log}"),
        Death::Unsupported => format!(
            "{name} suspended itself unasked or asked for a soft reset, and SSC resumes neither. Turn off \
             suspend and kexec in the guest; {again}"
        ),
        Death::RestartLoop => {
            format!("{name} kept stopping within seconds of each restart, and was given up. {log}")
        }
        Death::RestartFailed(fault) => format!(
            "{name} could not be restarted: {fault} (cause {}). {}",
            fault.cause,
            next_step(fault.cause)
        ),
        Death::Migrated(_) => format!(
            "{name} has moved to another host. If it does not run there, repeat `ssc migrate`."
        ),
        Death::HostFailed => format!("{name} ended when its host stopped. {again}"),
        Death::Evicted => format!("{name} was evicted by the operator: ask why. {again}"),
    }
}

/// Each quota that has too little left for `what`.
pub fn shortfalls(udom0: &Udom0, what: &str, memory_mib: u64, vcpus: u64) -> Result<Vec<String>> {
    let account: Account = udom0.call(Request::Store(StoreOp::Account))?;
    let needs =
        [(account.memory_mib, memory_mib, "MiB of memory"), (account.vcpus, vcpus, "vCPUs")];
    let shortfall = |(Allowance { used, limit }, needed, unit)| {
        let (left, host) = (limit?.saturating_sub(used), &udom0.session.host.host);
        (left < needed).then(|| {
            format!("{what} needs {needed} {unit}, and your quota on {host} has {left} left")
        })
    };
    Ok(needs.into_iter().filter_map(shortfall).collect())
}
