//! `volume`: the tenant's disks on Sdom0's storage.

use std::io;

use anyhow::{Context, Result, bail};
use serde_json::json;
use ssc_crypto::Digest;
use ssc_proto::tenant::{Request, StoreOp, Volume};
use ssc_proto::units::format_size;
use ssc_proto::{Cause, Fault, Name, extents, wire};
use ssc_volume::Kind;

use super::export;
use crate::cli::{Encryption, Style, VolumeCommand};
use crate::encrypted::{self, rewrite};
use crate::failure::Failure;
use crate::furnish;
use crate::host::{Stream, Udom0, broken_upload};
use crate::local::disk::{Contents, DiskImage, SECTOR};
use crate::local::keyring::{Keyring, Keys, spell};
use crate::output::{self, say};

const ZSTD_LEVEL: i32 = 3;
const EXPOSURE: &str = "Sdom0 (the operator) can read and alter a plain disk such as this volume";

pub fn run(udom0: &Udom0, command: VolumeCommand) -> Result<()> {
    match command {
        VolumeCommand::Create { name, size, encryption } => {
            match &kinds_for(udom0, &name, encryption, false)?[..] {
                [] => Ok(udom0.store(StoreOp::Create { name, size })?),
                kinds => rewrite::upload(udom0, &name, Keys::fresh(kinds, size, None), None),
            }
        }
        VolumeCommand::Resize { name, size } => {
            encrypted::record(udom0)?;
            match encrypted::keys(udom0, &name)? {
                Some(keys) => encrypted::resize(udom0, &name, keys, size),
                None => Ok(udom0.store(StoreOp::Resize { name, size })?),
            }
        }
        VolumeCommand::Delete { name } => delete(udom0, &name),
        VolumeCommand::Import { name, file, format, replace, encryption } => {
            let image = DiskImage::open(&file, format)?;
            let kinds = kinds_for(udom0, &name, encryption, replace)?;
            if kinds.is_empty() {
                output::notice(EXPOSURE);
            }
            upload(
                udom0,
                &name,
                &image.contents()?,
                Some(image.origin(&udom0.key)?),
                &kinds,
                replace,
            )?;
            say(format_args!("Imported volume {name} ({}).", format_size(image.size)))
        }
        VolumeCommand::Export(asked) => export::export(udom0, asked),
        VolumeCommand::List(style) => list(udom0, style),
    }
}

/// How a new volume is to be encrypted. One that takes another's place is, unless told, as that was.
fn kinds_for(udom0: &Udom0, name: &Name, asked: Encryption, replace: bool) -> Result<Vec<Kind>> {
    let keys = encrypted::keys(udom0, name)?;
    match udom0.volumes()?.into_iter().find(|volume| volume.name == *name) {
        Some(_) if !replace => {
            let text = format!(
                "volume {name} already exists\nChoose another name or, to import over it, add --replace."
            );
            bail!(Failure::new(Cause::DuplicateName, text))
        }
        Some(volume) if volume.in_use => {
            bail!(Failure::from(Fault::new(Cause::InUse, format!("volume {name} is in use"))))
        }
        Some(_)
            if keys.is_none() && asked.kinds.is_none() && encrypted::has_header(udom0, name)? =>
        {
            bail!(
                "volume {name} is encrypted, and you lack its key\nRun `ssc key import`, or add --for."
            )
        }
        None if keys.is_some() => bail!(vanished(name)),
        _ => Ok(asked.kinds.or(keys.as_ref().map(Keys::kinds)).unwrap_or_default()),
    }
}

/// Starting afresh in silence would let the host roll a volume back to nothing.
pub fn vanished(name: &Name) -> Failure {
    Failure::new(
        Cause::NotFound,
        format_args!(
            "you have a key for volume {name}, but the host no longer has the volume\nAsk the \
             operator for it, or give it up by `ssc volume delete {name}`."
        ),
    )
}

/// With its keys, so that no copy that the operator has kept can ever be opened.
pub fn delete(udom0: &Udom0, name: &Name) -> Result<()> {
    let is_known = encrypted::entry(udom0, name)?.is_some();
    match udom0.store(StoreOp::Delete { name: name.clone() }) {
        Err(Failure { cause: Some(Cause::NotFound), .. }) if is_known => {}
        outcome => outcome?,
    }
    rewrite::abandon(udom0, name)?;
    furnish::hashes(udom0).store(name.as_str(), None)?;
    encrypted::change(udom0, name, |entry| entry.keys = None)
}

pub fn upload(
    udom0: &Udom0,
    name: &Name,
    contents: &dyn Contents,
    origin: Option<Digest>,
    kinds: &[Kind],
    replace: bool,
) -> Result<()> {
    let size = contents.length().next_multiple_of(SECTOR);
    let send = || -> Result<()> {
        if !kinds.is_empty() {
            return rewrite::upload(udom0, name, Keys::fresh(kinds, size, origin), Some(contents));
        }
        let request = StoreOp::Import { name: name.clone(), size, origin, replace };
        let ((), mut stream) = udom0.open(Request::Store(request))?;
        let mut sender = extents::Sender::new(&mut stream, ZSTD_LEVEL)?;
        let title = format!("Uploading {name}");
        // After an error in reading, the end marker is withheld and the host discards what it has.
        let sent = contents.visit(title, &mut |offset, bytes| sender.send(offset, bytes))?;
        sent.and_then(|()| sender.finish()).map_err(|error| broken_upload(&mut stream, error))?;
        Ok(wire::outcome(&mut stream).map_err(Failure::from)?)
    };
    send().with_context(|| format!("cannot upload volume {name}"))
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
    let (keyring, site) = (udom0.home.load::<Keyring>()?, udom0.site());
    let keys = |volume: &Volume| keyring.find(&site, &volume.name)?.keys.as_ref();
    let size = |volume: &Volume| keys(volume).map_or(volume.size, |keys| keys.size);
    if style.json {
        let objects = volumes.iter().map(|volume| {
            json!({
                "name": volume.name,
                "size": size(volume),
                "allocated": volume.allocated,
                "in_use": volume.in_use,
            "encryption": keys(volume).map(Keys::kinds).unwrap_or_default(),
            })
        });
        return output::json(&objects.collect::<Vec<_>>());
    }
    let rows = volumes.iter().map(|volume| {
        let in_use = if volume.in_use { "yes" } else { "no" };
        let [size, allocated] = [size(volume), volume.allocated].map(format_size);
        [
            volume.name.to_string(),
            size,
            allocated,
            in_use.into(),
            keys(volume).map_or("-".into(), |keys| spell(&keys.kinds())),
        ]
    });
    output::table(["Name", "Size", "Allocated", "In use", "Key"], rows)
}
