//! Finds the code in folders, disk images and single files, for `sd:patagonix`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish};
use ssc_code::{SNIFFED, Writer, may_be_code};

use super::disk::DiskImage;
use super::ext4::{FileSystem, partitions};
use super::files::{children, read, unreadable};
use crate::output;

/// In a running system's root, these hold no files of its own.
const NOT_STORED: [&str; 4] = ["/dev", "/proc", "/run", "/sys"];

struct Search<'w> {
    writer: &'w mut Writer,
    progress: ProgressBar,
}

pub fn add(writer: &mut Writer, source: &Path) -> Result<()> {
    let (shown, before) = (source.display(), writer.counts);
    let progress =
        ProgressBar::new_spinner().with_message(ssc_proto::printable(&format!("Hashing {shown}")));
    let mut search = Search { writer, progress: progress.with_finish(ProgressFinish::AndClear) };
    if source.is_dir() {
        search.folder(source, "")?;
    } else if may_be_code(None, &start_of(source)?) {
        let name = source.file_name().unwrap_or_default().to_string_lossy();
        search.writer.add(&name, &read(source)?).with_context(|| format!("cannot hash {shown}"))?;
    } else {
        search.image(&DiskImage::open(source, None)?)?;
    }
    ensure!(
        search.writer.counts != before,
        "found no x86 code in {shown}: give a root folder, an image with ext4 outside LVM, \
         a kernel, an initramfs, a module or a program"
    );
    Ok(())
}

fn start_of(file: &Path) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    let read = File::open(file).and_then(|file| file.take(SNIFFED as u64).read_to_end(&mut start));
    read.map(|_| start).with_context(|| unreadable(file))
}

impl Search<'_> {
    fn image(&mut self, image: &DiskImage) -> Result<()> {
        let contents = image.contents()?;
        let mut each = |start| -> Result<()> {
            let Some(files) = FileSystem::open(&contents.file, start)? else { return Ok(()) };
            files.each_file(
                |path, start| may_be_code(Some(path), start),
                |path, bytes| {
                    let outcome = self.writer.add(path, bytes);
                    self.go_on(path, outcome);
                },
            )
        };
        (partitions::starts(&contents.file).into_iter().try_for_each(&mut each))
            .with_context(|| format!("cannot hash the files in {}", image.path().display()))
    }

    /// Follows no link, since one may lead out of the guest's root.
    fn folder(&mut self, folder: &Path, within: &str) -> Result<()> {
        for (name, file) in children(folder)? {
            let path = format!("{within}/{name}");
            if !file.is_symlink() && !NOT_STORED.contains(&path.as_str()) {
                let outcome = self.child(&file, &path);
                self.go_on(&path, outcome);
            }
        }
        Ok(())
    }

    fn child(&mut self, file: &Path, path: &str) -> Result<()> {
        if file.is_dir() {
            self.folder(file, path)
        } else if file.is_file() && may_be_code(Some(path), &start_of(file)?) {
            self.writer.add(path, &read(file)?)
        } else {
            Ok(())
        }
    }

    /// What is left out cannot run, so the rest is still safe to use.
    fn go_on(&self, path: &str, outcome: Result<()>) {
        self.progress.tick();
        if let Err(error) = outcome {
            let (path, error) = (path.escape_debug(), format!("{error:#}"));
            let warn =
                || output::warning(format_args!("{path} is left out: {}", error.escape_debug()));
            self.progress.suspend(warn);
        }
    }
}
