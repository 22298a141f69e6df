//! Checks a checkpoint's pieces, from the full one on, and adds them up. docs/checkpoints.md has the format.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ssc_crypto::{Nonce, SecretKey, SymmetricKey};
use ssc_migration::disks::{self, Disk};
use ssc_migration::{Chunks, Header, Manifest, Reader, Writer};
use ssc_proto::Vdev;
use ssc_proto::checkpoint::{Keys, Piece, Tag, disks_key};

use super::save::Save;
use super::scratch::{self, Scratch};

pub struct Chain<'k> {
    tenant: &'k SecretKey,
    folder: PathBuf,
    /// Each piece's first stream, still sealed.
    memories: Vec<(Piece, File)>,
    latest: Option<(Nonce, Manifest)>,
    disks: Vec<(Disk, Scratch)>,
}

struct Opened<R> {
    id: Nonce,
    key: SymmetricKey,
    manifest: Manifest,
    reader: Reader<R>,
}

/// The host names the files, so each must itself say what it is.
fn open<R: Read>(tenant: &SecretKey, piece: Piece, from: R) -> Result<Opened<R>> {
    let chunks = Chunks::new(from)?;
    let (id, keys) = (chunks.header.id, Keys::derive(tenant, chunks.header.label));
    let key = keys.of_stream(id);
    let (manifest, reader) = Reader::new(chunks, &key, true)?;
    let is_it = manifest.checkpoint.is_some_and(|place| place.number == piece.number);
    ensure!(
        is_it && Tag::of(&keys.names, &manifest.spec.name) == piece.tag,
        "the host has put another checkpoint in its place"
    );
    Ok(Opened { id, key, manifest, reader })
}

/// Needs only the piece's first chunk.
pub fn manifest(tenant: &SecretKey, piece: Piece, from: impl Read) -> Result<Manifest> {
    open(tenant, piece, from).map(|opened| opened.manifest)
}

impl<'k> Chain<'k> {
    /// Its files in `folder` have no names, and are all encrypted.
    pub fn new(tenant: &'k SecretKey, folder: PathBuf) -> Self {
        Self { tenant, folder, memories: Vec::new(), latest: None, disks: Vec::new() }
    }

    pub fn add(&mut self, piece: Piece, mut from: impl Read) -> Result<()> {
        let (mut file, mut chunks) = (scratch::file(&self.folder)?, Chunks::new(&mut from)?);
        file.write_all(&chunks.header.encode())?;
        while let Some(chunk) = chunks.next_stored()? {
            file.write_all(chunk).with_context(|| scratch::unwritable(&self.folder))?;
        }
        file.rewind()?;
        let Opened { id, key, manifest, mut reader } = open(self.tenant, piece, &file)?;
        while reader.frames()?.is_some() {}
        reader.finish()?;
        ensure!(
            manifest.checkpoint.and_then(|place| place.previous)
                == self.latest.as_ref().map(|it| it.0),
            "it does not follow from the piece before it"
        );
        self.add_disks(Chunks::new(&mut from)?, &disks_key(&key), &manifest)?;
        ensure!(from.read(&mut [0])? == 0, "it is damaged: bytes follow its end");
        self.memories.push((piece, file));
        self.latest = Some((id, manifest));
        Ok(())
    }

    fn add_disks(
        &mut self,
        from: Chunks<impl Read>,
        key: &SymmetricKey,
        manifest: &Manifest,
    ) -> Result<()> {
        let mut known = std::mem::take(&mut self.disks);
        let begin = |list: &[Disk]| {
            for disk in list.iter().filter(|_| self.latest.is_none()) {
                known.push((*disk, Scratch::new(&self.folder, disk.size)?));
            }
            let writable: Vec<_> =
                manifest.spec.disks.iter().filter(|it| it.writable && !it.cdrom).collect();
            let is_there =
                |vdev| known.iter().any(|(disk, _)| disk.vdev == vdev && list.contains(disk));
            ensure!(
                writable.len() == list.len() && writable.iter().all(|disk| is_there(disk.vdev)),
                "its disks are not the VM's"
            );
            Ok(known)
        };
        let put = |all: &mut Vec<(Disk, Scratch)>, disk: &Disk, block: disks::Block| {
            let (_, scratch) =
                all.iter().find(|(known, _)| known == disk).context("it has a stray disk")?;
            let mut bytes = block.bytes.to_vec();
            bytes.resize(disk.length_of(block.number), 0);
            (scratch.write(block.number * disks::BLOCK, &bytes))
                .with_context(|| scratch::unwritable(&self.folder))
        };
        self.disks = disks::read(from, key, begin, put)?;
        Ok(())
    }

    /// The memory is one stream, in which each piece's pages overwrite those before.
    pub fn finish(self) -> Result<(Save, Vec<(Vdev, Scratch)>)> {
        let (id, manifest) = self.latest.context("it has no pieces")?;
        let (mut file, key) = (scratch::file(&self.folder)?, SymmetricKey(ssc_crypto::random()));
        let (header, mut state) = (Header { label: Nonce([0; 32]), id }, None);
        let unwritable = || scratch::unwritable(&self.folder);
        let mut writer = Writer::new(&file, &header, &key, &manifest).with_context(unwritable)?;
        for (piece, mut memory) in self.memories {
            memory.rewind()?;
            let mut reader = open(self.tenant, piece, &memory)?.reader;
            while let Some(frames) = reader.frames()? {
                writer.put(&frames).with_context(unwritable)?;
            }
            state = Some(reader.finish()?.0);
        }
        writer.finish(&state.context("it has no pieces")?).with_context(unwritable)?;
        let size = file.stream_position()?;
        file.rewind()?;
        let disks = self.disks.into_iter().map(|(disk, scratch)| (disk.vdev, scratch));
        Ok((Save { file, size, id, key, manifest }, disks.collect()))
    }
}
