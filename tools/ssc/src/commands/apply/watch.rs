//! `apply --watch`. A host that has rebooted gets nothing until it has been attested afresh.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use ssc_proto::tenant::{Death, Vm};

use super::apply;
use crate::commands::login;
use crate::encrypted;
use crate::host::Udom0;
use crate::local::deployment::Deployment;
use crate::output::{notice, say, warning};

const INTERVAL: Duration = Duration::from_secs(5);
/// Between tries of a program that fails on a host that answers.
const BACK_OFF: Duration = Duration::from_secs(30);

pub fn watch(mut udom0: Udom0, deployment: &Deployment) -> Result<()> {
    if udom0.vms().is_err() {
        udom0 = login::renew(&udom0)?;
    }
    apply(&udom0, deployment, false)?;
    say("Watching for a reboot of the host; Ctrl-C stops, and leaves your VMs running.")?;
    // domB's key names a boot.
    let (mut applied, mut complaint) = (udom0.session.host.domb_key, String::new());
    loop {
        thread::sleep(INTERVAL);
        let mut round = || -> Result<()> {
            if udom0.vms().is_err() {
                udom0 = login::renew(&udom0)?;
            }
            if udom0.session.host.domb_key != applied {
                notice("the host has rebooted, and has been attested again");
                apply(&udom0, deployment, false).inspect_err(|_| thread::sleep(BACK_OFF))?;
                applied = udom0.session.host.domb_key;
            }
            let has_failed =
                |vm: &Vm| deployment.has(&vm.name) && vm.death == Some(Death::HostFailed);
            if udom0.session.dashboard.is_some() && udom0.vms()?.iter().any(has_failed) {
                notice("a host has rebooted, and VMs have ended with it");
                apply(&udom0, deployment, false).inspect_err(|_| thread::sleep(BACK_OFF))?;
            }
            encrypted::record(&udom0).map(drop)
        };
        let now = round().err().map(|error| format!("{error:#}")).unwrap_or_default();
        if !now.is_empty() && now != complaint {
            warning(format_args!("{now}\nStill watching."));
        }
        complaint = now;
    }
}
