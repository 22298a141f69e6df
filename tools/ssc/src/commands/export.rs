//! `volume export`.

use std::path::Path;

use anyhow::{Context, Result, bail};
use ssc_proto::Name;
use ssc_proto::extents::MAX_EXTENT;
use ssc_proto::tenant::{Request, StoreOp};
use ssc_proto::units::format_size;
use ssc_volume::{Device, Layer, crypt};

use super::volume::download;
use crate::cli::Export;
use crate::encrypted;
use crate::host::Udom0;
use crate::local::draft::Draft;
use crate::local::keyring::Keys;
use crate::output::{self, say};

pub fn export(
    udom0: &Udom0,
    Export { name, file, replace, cryptsetup, accept_rollback }: Export,
) -> Result<()> {
    let (shown, draft) = (file.display(), Draft::new(&file, replace)?);
    encrypted::record(udom0)?;
    let keys = encrypted::keys(udom0, &name)?;
    let open = || encrypted::read(udom0, &name, keys.as_ref(), accept_rollback);
    let size = match (&keys, &cryptsetup) {
        (_, Some(key_file)) => {
            let (key, key_draft) =
                (crypt_key(&name, keys.as_ref())?, Draft::new(key_file, replace)?);
            key_draft.write_at(0, &key.0)?;
            let size = for_cryptsetup(open()?, &name, key, &draft);
            size.and_then(|size| key_draft.commit().map(|()| size))
        }
        (Some(_), None) => open().and_then(|mut device| {
            let write = |offset, bytes: &[u8]| draft.write_at(offset, bytes);
            crate::local::disk::walk(&mut device, format!("Decrypting {name}"), 0, write)
                .map(|()| device.size())
        }),
        (None, None) => as_stored(udom0, &name, &draft),
    };
    let size = size.with_context(|| format!("{shown} was not written"))?;
    draft.set_len(size)?;
    draft.commit()?;
    say(format_args!("Exported volume {name} to {shown} ({}).", format_size(size)))?;
    cryptsetup.iter().try_for_each(|key_file| advise(&name, &file, key_file))
}

fn as_stored(udom0: &Udom0, name: &Name, draft: &Draft) -> Result<u64> {
    let (size, mut stream) = udom0.open(Request::Store(StoreOp::Export { name: name.clone() }))?;
    let progress = output::progress(format!("Downloading {name}"), size);
    download(&mut stream, size, |offset, bytes| {
        if offset == 0 && encrypted::looks_encrypted(bytes) {
            output::warning(format_args!(
                "you have no key for {name}, so the file stays encrypted: see `ssc key import`"
            ));
        }
        progress.set_position(offset);
        draft.write_at(offset, bytes)
    })?;
    Ok(size)
}

fn crypt_key<'k>(name: &Name, keys: Option<&'k Keys>) -> Result<&'k crypt::Key> {
    for layer in keys.iter().flat_map(|keys| &keys.layers) {
        if let Layer::Crypt { key, .. } = layer {
            return Ok(key);
        }
    }
    bail!("you have no key of sd:crypt's for volume {name}: leave out --cryptsetup")
}

/// Stock dm-crypt knows no holes, so they are encrypted too.
fn for_cryptsetup(
    mut device: Box<dyn Device>,
    name: &Name,
    key: &crypt::Key,
    draft: &Draft,
) -> Result<u64> {
    let size = device.size();
    let (progress, mut data) =
        (output::progress(format!("Downloading {name}"), size), device.next_data(0)?);
    for offset in (0..size).step_by(MAX_EXTENT) {
        let end = size.min(offset + MAX_EXTENT as u64);
        let mut extent = vec![0; (end - offset) as usize];
        if data.is_some_and(|data| data < end) {
            device.read(offset, &mut extent)?;
            data = device.next_data(end)?;
        }
        crypt::encrypt(key, offset, &mut extent)?;
        draft.write_at(offset, &extent)?;
        progress.set_position(end);
    }
    Ok(size)
}

fn advise(name: &Name, file: &Path, key_file: &Path) -> Result<()> {
    let (cipher, file, key_file) = (crypt::Cipher::AesXts, file.display(), key_file.display());
    say(format_args!(
        "Open it by: cryptsetup open --type plain --cipher {cipher} --key-size 512 --key-file {key_file} {file} {name}"
    ))
}
