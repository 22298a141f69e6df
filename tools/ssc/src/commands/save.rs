//! `save` and `verify`.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;
use ssc_attest::statements::Time;
use ssc_crypto::Nonce;
use ssc_migration::{Chunks, Manifest};
use ssc_proto::save::SaveKey;
use ssc_proto::tenant::{Request, VmOp};
use ssc_proto::units::format_size;
use ssc_proto::{Fault, Name, wire};

use super::checkpoint::{Checkpoint, Wanted};
use super::{attest, vm};
use crate::cli::Style;
use crate::encrypted;
use crate::failure::Failure;
use crate::home::Home;
use crate::host::Udom0;
use crate::local::draft::Draft;
use crate::local::save::Save;
use crate::output::{self, field};

/// domB ends the VM only on our word, which comes once the file has been checked and is durable.
pub fn save(udom0: &Udom0, vm: Name, file: &Path, keep_running: bool, replace: bool) -> Result<()> {
    let (draft, shown) = (Draft::new(file, replace)?, file.display());
    let (name, key) = (vm::resolve(udom0, vm)?, SaveKey::derive(&udom0.key, Nonce::fresh()));
    let store = || {
        let op = VmOp::Save { name: name.clone(), key, keep_running };
        let (most, mut stream) = udom0.open(Request::Vm(op))?;
        let progress = output::progress(format!("Saving {name}"), most);
        let mut chunks = Chunks::new(progress.wrap_read(&mut stream))
            .map_err(|error| Failure::from(Fault::from(error)))?;
        draft.append(&chunks.header.encode())?;
        while let Some(chunk) = chunks.relay().map_err(Failure::from)? {
            draft.append(chunk)?;
        }
        drop((chunks, progress));
        let save = Save::check(draft.contents()?, &udom0.key)?;
        // A vTPM's stub goes with its VM.
        encrypted::record(udom0)?;
        draft.commit().map(|()| (save, stream))
    };
    let (save, mut stream) = store().with_context(|| format!("{name} was not saved"))?;
    (wire::send(&mut stream, &())
        .map_err(Fault::from)
        .and_then(|()| wire::outcome::<()>(&mut stream)))
    .map_err(Failure::from)
    .with_context(|| format!("{shown} is whole, but {name} may be running on: see `ssc list`"))?;
    encrypted::record(udom0)?;
    if keep_running && save.manifest.spec.disks.iter().any(|disk| disk.writable) {
        output::notice(format_args!(
            "a save holds no disks, so this one falls behind as {name} writes to them"
        ));
    }
    output::say(format_args!("Saved {name} to {shown} ({}).", format_size(save.size)))
}

pub fn verify(
    home: &Home,
    udom0: impl Fn() -> Result<Udom0>,
    file: &Path,
    style: Style,
) -> Result<()> {
    let (Save { id, size, manifest, .. }, number) = match Wanted::instead_of(file)? {
        Some(wanted) => {
            let Checkpoint { number, size, save, .. } = Checkpoint::fetch(&udom0()?, &wanted)?;
            (Save { size, ..save }, Some(number))
        }
        None => (Save::open(file, &home.key()?)?, None),
    };
    let Manifest { time, spec, rights, .. } = manifest;
    if style.json {
        return output::json(&json!({
            "checkpoint": number,
            "id": id,
            "size": size,
            "time": time,
            "name": spec.name,
            "memory_mib": spec.memory_mib,
            "vcpus": spec.vcpus,
            "disks": spec.disks,
            "vifs": spec.vifs,
            "vtpm": spec.vtpm,
            "rights": rights,
        }));
    }
    let number = number.map_or(String::new(), |number| format!(", checkpoint {number}"));
    field("Save", format_args!("{id:.16}{number}, of {}, whole and authentic", Time(time)))?;
    let vtpm = if spec.vtpm { ", a vTPM" } else { "" };
    field(
        "VM",
        format_args!("{}: memory {} MiB, vCPUs {}{vtpm}", spec.name, spec.memory_mib, spec.vcpus),
    )?;
    attest::show_devices(&spec.disks, &spec.vifs)?;
    rights
        .iter()
        .try_for_each(|held| field("Rights", format_args!("{} holds {}", held.sd, held.rights)))
}
