//! A sparse file of mode 0600, which appears under its name only once it is whole.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};
use ssc_volume::is_zero;
use tempfile::{Builder, NamedTempFile, TempPath};

const PAGE: usize = 4096;
const PREFIX: &str = ".ssc-draft-";

pub struct Draft {
    file: File,
    /// None where the file system allows, so that not even a kill leaves anything behind.
    name: Option<TempPath>,
    path: PathBuf,
    replace: bool,
}

impl Draft {
    pub fn new(path: &Path, replace: bool) -> Result<Self> {
        let shown = path.display();
        if let Ok(existing) = path.symlink_metadata() {
            ensure!(existing.is_file(), "{shown} is not a regular file: name a new file");
            ensure!(replace, "{shown} already exists: name another file, or add --replace");
        }
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let (file, name) = match open(folder(path), flags, Mode::RUSR | Mode::WUSR) {
            Ok(nameless) => (nameless.into(), None),
            Err(_) => {
                let named = NamedTempFile::with_prefix_in(PREFIX, folder(path));
                let (file, name) = named.with_context(|| unwritable(path))?.into_parts();
                (file, Some(name))
            }
        };
        Ok(Self { file, name, path: path.into(), replace })
    }

    pub fn set_len(&self, size: u64) -> Result<()> {
        self.file.set_len(size).with_context(|| unwritable(&self.path))
    }

    /// Pages of zeroes stay holes, so they do not lengthen the file.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let pages = bytes.chunks(PAGE).zip((offset..).step_by(PAGE));
        (pages.filter(|(page, _)| !is_zero(page)))
            .try_for_each(|(page, at)| self.file.write_all_at(page, at))
            .with_context(|| unwritable(&self.path))
    }

    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        (&self.file).write_all(bytes).with_context(|| unwritable(&self.path))
    }

    /// To read back what has been written.
    pub fn contents(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    pub fn commit_as(self, bytes: &[u8]) -> Result<()> {
        self.write_at(0, bytes)?;
        self.set_len(bytes.len() as u64)?;
        self.commit()
    }

    pub fn commit(self) -> Result<()> {
        let Self { file, name, path, replace } = self;
        let link = |name: &Path| {
            let nameless = format!("/proc/self/fd/{}", file.as_raw_fd());
            Ok(linkat(CWD, nameless, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        let commit = || -> io::Result<()> {
            file.sync_all()?;
            let name = match name {
                Some(name) => name,
                None => {
                    Builder::new().prefix(PREFIX).make_in(folder(&path), link)?.into_temp_path()
                }
            };
            if replace { name.persist(&path) } else { name.persist_noclobber(&path) }?;
            File::open(folder(&path))?.sync_all()
        };
        commit().with_context(|| unwritable(&path))
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
