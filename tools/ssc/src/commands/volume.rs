//! `volume`: the tenant's disks on Sdom0's storage.

use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::json;
use ssc_crypto::Digest;
use ssc_proto::tenant::{Request, StoreOp};
use ssc_proto::units::format_size;
use ssc_proto::{Cause, Name, extents, wire};
use ssc_xlcfg::Format;

use crate::cli::{Style, VolumeCommand};
use crate::failure::Failure;
use crate::host::{Stream, Udom0, broken_upload};
use crate::local::disk::{DiskImage, SECTOR, Sparse};
use crate::local::draft::Draft;
use crate::output::{self, say};

const ZSTD_LEVEL: i32 = 3;
const EXPOSURE: &str = "Sdom0 (the operator) can read and alter a plain disk such as this volume";

pub fn run(udom0: &Udom0, command: VolumeCommand) -> Result<()> {
    let order = |op| Ok(udom0.call::<()>(Request::Store(op))?);
    match command {
        VolumeCommand::Create { name, size } => order(StoreOp::Create { name, size }),
        VolumeCommand::Resize { name, size } => order(StoreOp::Resize { name, size }),
        VolumeCommand::Delete { name } => order(StoreOp::Delete { name }),
        VolumeCommand::Import { name, file, format, replace } => {
            import(udom0, &name, &file, format, replace)
        }
        VolumeCommand::Export { name, file, replace } => export(udom0, &name, &file, replace),
        VolumeCommand::List(style) => list(udom0, style),
    }
}

fn import(
    udom0: &Udom0,
    name: &Name,
    file: &Path,
    format: Option<Format>,
    replace: bool,
) -> Result<()> {
    let image = DiskImage::open(file, format)?;
    if !replace && udom0.volumes()?.iter().any(|volume| volume.name == *name) {
        let text = format!("volume {name} already exists\nAdd --replace to overwrite it.");
        bail!(Failure::new(Cause::DuplicateName, text));
    }
    output::notice(EXPOSURE);
    upload(udom0, name, &image.contents()?, image.origin(&udom0.key)?, replace)?;
    say(format_args!("Imported volume {name} ({}).", format_size(image.size)))
}

pub fn upload(
    udom0: &Udom0,
    name: &Name,
    contents: &Sparse,
    origin: Digest,
    replace: bool,
) -> Result<()> {
    let size = contents.length.next_multiple_of(SECTOR);
    let send = || -> Result<()> {
        let request = StoreOp::Import { name: name.clone(), size, origin: Some(origin), replace };
        let ((), mut stream) = udom0.open(Request::Store(request))?;
        let mut sender = extents::Sender::new(&mut stream, ZSTD_LEVEL)?;
        let title = format!("Uploading {name}");
        // After an error in reading, the end marker is withheld and the host discards what it has.
        let sent = contents.walk(title, |offset, bytes| sender.send(offset, bytes))?;
        sent.and_then(|()| sender.finish()).map_err(|error| broken_upload(&mut stream, error))?;
        Ok(wire::outcome(&mut stream).map_err(Failure::from)?)
    };
    send().with_context(|| format!("cannot upload volume {name}"))
}

fn export(udom0: &Udom0, name: &Name, file: &Path, replace: bool) -> Result<()> {
    let (shown, draft) = (file.display(), Draft::new(file, replace)?);
    let (size, mut stream) = udom0.open(Request::Store(StoreOp::Export { name: name.clone() }))?;
    draft.set_len(size)?;
    let progress = output::progress(format!("Downloading {name}"), size);
    let received = download(&mut stream, size, |offset, bytes| {
        progress.set_position(offset);
        draft.write_at(offset, bytes)
    });
    drop(progress);
    received.with_context(|| format!("{shown} was not written"))?;
    draft.commit()?;
    say(format_args!("Exported volume {name} to {shown} ({}).", format_size(size)))
}

/// Hands each extent to `write`, whose own errors, such as a full disk, are not blamed on the host.
pub fn download(
    stream: &mut Stream,
    size: u64,
    mut write: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut written = Ok(());
    let received = extents::receive(stream, size, |offset, bytes| {
        written = write(offset, bytes);
        if written.is_ok() { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
    });
    written?;
    Ok(received.map_err(Failure::from)?)
}

fn list(udom0: &Udom0, style: Style) -> Result<()> {
    let mut volumes = udom0.volumes()?;
    volumes.sort_by(|a, b| a.name.cmp(&b.name));
    if style.json {
        let objects = volumes.iter().map(|volume| {
            json!({
                "name": volume.name,
                "size": volume.size,
                "allocated": volume.allocated,
                "in_use": volume.in_use,
            })
        });
        return output::json(&objects.collect::<Vec<_>>());
    }
    let rows = volumes.iter().map(|volume| {
        let in_use = if volume.in_use { "yes" } else { "no" };
        let [size, allocated] = [volume.size, volume.allocated].map(format_size);
        [volume.name.to_string(), size, allocated, in_use.into()]
    });
    output::table(["Name", "Size", "Allocated", "In use"], rows)
}
