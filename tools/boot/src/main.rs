//! The boot stage: PID 1 of domain 0, from the measured image, until the latch.
//!
//! It has no shell, and until it has latched it has no disk or network driver. Any failure halts
//! the host, so the operator's code never runs with domain 0's privilege.

mod domb;
mod root;

use std::convert::Infallible;
use std::fs::File;

use anyhow::{Context, Result, ensure};
use rustix::system::{RebootCommand, reboot};
use ssc_xen::Xen;

fn main() {
    let Err(error) = boot();
    eprintln!("ssc-boot: halting: {error:#}");
    // If even this fails, the kernel panics at init's exit, which stops the host too.
    let _ = reboot(RebootCommand::Halt);
}

fn boot() -> Result<Infallible> {
    ssc_init::prepare().context("cannot prepare the boot stage")?;
    ssc_init::load_modules("/modules".as_ref()).context("cannot load Xen's driver")?;
    trusted_stage()?;
    root::start()
}

fn trusted_stage() -> Result<()> {
    let xen = Xen::open().context("cannot reach Xen")?;
    let mut tpm = (File::options().read(true).write(true).open("/dev/tpm0"))
        .context("this host has no TPM 2.0")?;

    println!("ssc-boot: building domB");
    let (domb, key) = domb::start(&xen).context("cannot start domB")?;
    ssc_attest::boot::record_domb_key(&mut tpm, &key).context("cannot record domB's key")?;

    xen.latch(domb).context("Xen refused the latch, and has said why on its console")?;
    ensure!(xen.status()?.latched, "Xen did not latch");
    println!("ssc-boot: latched; domB's key is {key}");
    Ok(())
}
