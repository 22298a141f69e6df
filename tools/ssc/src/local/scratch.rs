//! A disk's contents, put together on this machine under a key that is never stored.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use ssc_volume::Device;
use ssc_volume::crypt::{Crypt, HEADER, Key};

use super::disk::{Contents, Visit};

pub struct Scratch(RefCell<Crypt<Backing>>);

struct Backing {
    file: File,
    size: u64,
}

pub fn unwritable(folder: &Path) -> String {
    format!("cannot write a temporary file in {}", folder.display())
}

/// It has no name.
pub fn file(folder: &Path) -> Result<File> {
    tempfile::tempfile_in(folder).with_context(|| unwritable(folder))
}

impl Scratch {
    pub fn new(folder: &Path, size: u64) -> Result<Self> {
        let (file, size) = (file(folder)?, size.saturating_add(HEADER));
        file.set_len(size).with_context(|| unwritable(folder))?;
        Ok(Self(Crypt::format(Backing { file, size }, &Key(ssc_crypto::random()))?.into()))
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.borrow_mut().write(offset, bytes)
    }
}

impl Contents for Scratch {
    fn length(&self) -> u64 {
        self.0.borrow().size()
    }

    fn visit(&self, title: String, visit: Visit) -> Result<io::Result<()>> {
        let mut visited = Ok(());
        let walked = super::disk::walk(&mut *self.0.borrow_mut(), title, 0, |offset, bytes| {
            visited = visit(offset, bytes);
            visited.as_ref().ok().copied().context("the visitor has failed")
        });
        if visited.is_err() { Ok(visited) } else { walked.map(Ok) }
    }
}

impl Device for Backing {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn next_data(&mut self, offset: u64) -> io::Result<Option<u64>> {
        Ok(super::disk::next_data(&self.file, offset))
    }
}
