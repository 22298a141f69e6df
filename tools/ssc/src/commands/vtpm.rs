//! Starts a VM's vTPM: its volume, its stub and its key. domB ends the stub with the VM.

use anyhow::{Context, Result, bail};
use ssc_crypto::Digest;
use ssc_proto::sd::Output;
use ssc_proto::spec::{Action, Disk, Spec};
use ssc_proto::tenant::{Request, Vm, VmOp};
use ssc_proto::vtpm::{IMAGE, stub_of};
use ssc_proto::{Cause, Name, wire};
use ssc_volume::Kind;

use super::{create, vm, volume};
use crate::encrypted::{self, rewrite};
use crate::failure::Failure;
use crate::furnish;
use crate::host::Udom0;
use crate::local::keyring::Keys;
use crate::output::notice;

const VOLUME_SIZE: u64 = 1 << 20;

fn constant<T: std::str::FromStr>(text: &str) -> T {
    text.parse().ok().expect("it is well formed")
}

/// Runs `build` with the stub ready. After a refusal no stub is left.
pub fn with_stub<T>(
    udom0: &Udom0,
    vm: &Name,
    vms: &[Vm],
    build: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let name = stub_of(vm)?;
    let destroy = || udom0.call::<()>(Request::Vm(VmOp::Destroy { name: name.clone() }));
    match vms.iter().find(|other| other.name == name) {
        // An earlier command was cut off.
        Some(left) if furnish::is_vtpm(left) => destroy()?,
        Some(_) => bail!("{vm}'s vTPM needs the name {name}, which another of your VMs has"),
        None => {}
    }
    let volume = provide_volume(udom0, vm)?;
    let disk = Disk {
        vdev: constant("xvda"),
        volume: volume.clone(),
        writable: true,
        cdrom: false,
        through: vec![],
    };
    // A restart would reset the PCRs under a running guest.
    let spec = Spec::of_service(name.clone(), constant(IMAGE), Action::Destroy);
    create::build(udom0, &Spec { disks: vec![disk], ..spec })?;
    let opened =
        open(udom0, &name).with_context(|| format!("{vm}'s vTPM cannot open volume {volume}"));
    // If only the answer was lost, a VM may be using it.
    let is_unknown = |error: &anyhow::Error| {
        error.downcast_ref().is_some_and(|it: &Failure| it.cause == Some(Cause::Unreachable))
    };
    opened.and_then(|()| build()).inspect_err(|error| {
        if !is_unknown(error) {
            drop(destroy())
        }
    })
}

/// Its name does not give the VM's away.
pub fn volume_of(udom0: &Udom0, vm: &Name) -> Name {
    let id = Digest(udom0.key.derive("vTPM", vm.as_str().as_bytes()));
    constant(&format!("{IMAGE}-{id:.12}"))
}

fn provide_volume(udom0: &Udom0, vm: &Name) -> Result<Name> {
    let name = volume_of(udom0, vm);
    encrypted::record(udom0)?;
    let exists = udom0.volumes()?.iter().any(|volume| volume.name == name);
    match (exists, encrypted::keys(udom0, &name)?) {
        (true, Some(_)) => {}
        (false, Some(_)) => bail!(volume::vanished(&name)),
        (true, None) => bail!(
            "you have no key for volume {name}, which holds {vm}'s vTPM: run `ssc key import`"
        ),
        (false, None) => {
            notice(format_args!(
                "{vm} gets a new vTPM, in volume {name}; back its key up by `ssc key export`"
            ));
            rewrite::upload(udom0, &name, Keys::fresh(&[Kind::Vault], VOLUME_SIZE, None), None)?;
        }
    }
    Ok(name)
}

fn open(udom0: &Udom0, name: &Name) -> Result<()> {
    udom0.call::<()>(Request::Unpause { name: name.clone() })?;
    furnish::unlock_vtpm(udom0, &vm::find(udom0.vms()?, name)?, false)?;
    let status = Request::Call { sd: name.clone(), verb: constant("status"), arguments: vec![] };
    let (((), mut stream), mut why) = (udom0.open(status)?, String::new());
    loop {
        match wire::receive(&mut stream).map_err(Failure::from)? {
            Output::Stderr(bytes) if why.len() < 4096 => why += &String::from_utf8_lossy(&bytes),
            Output::Stdout(_) | Output::Stderr(_) => {}
            Output::Exit(0) => return encrypted::record(udom0).map(drop),
            Output::Exit(_) => bail!(Failure::new(Cause::Service, encrypted::advised(why.trim()))),
        }
    }
}
