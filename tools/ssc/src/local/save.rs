//! A save on this machine.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ssc_crypto::{Nonce, SecretKey, SymmetricKey};
use ssc_migration::{Chunks, Manifest, Reader};
use ssc_proto::save::SaveKey;

use super::files::unreadable;
use crate::output;

/// One whose every byte has been checked.
pub struct Save {
    pub file: File,
    pub size: u64,
    pub id: Nonce,
    pub key: SymmetricKey,
    pub manifest: Manifest,
}

impl Save {
    pub fn open(path: &Path, tenant: &SecretKey) -> Result<Self> {
        let is_file = path.metadata().with_context(|| unreadable(path))?.is_file();
        ensure!(is_file, "{} is not a regular file", path.display());
        let file = File::open(path).with_context(|| unreadable(path))?;
        Self::check(file, tenant).with_context(|| format!("cannot use {}", path.display()))
    }

    /// Leaves the file at its start.
    pub fn check(mut file: File, tenant: &SecretKey) -> Result<Self> {
        let size = file.metadata()?.len();
        file.rewind()?;
        let chunks =
            Chunks::new(output::progress("Checking the save".into(), size).wrap_read(&file))?;
        let header = chunks.header;
        let key = header.key(&SaveKey::derive(tenant, header.label));
        let (manifest, mut reader) = Reader::new(chunks, &key, false)?;
        while reader.frames()?.is_some() {}
        reader.finish()?;
        ensure!(file.read(&mut [0])? == 0, "the save is damaged: bytes follow its end");
        file.rewind()?;
        Ok(Self { file, size, id: header.id, key, manifest })
    }
}
