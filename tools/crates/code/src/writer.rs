//! Makes a database from files.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use elf::ElfBytes;
use elf::abi::{EM_386, EM_X86_64, ET_DYN, ET_EXEC, ET_REL};
use ssc_crypto::Digest;

use crate::image::Elf;
use crate::page::Page;
use crate::{FILE, MAGIC, MAX_RECORDS, VERSION, archive, kernel, module, program};

/// How much of a file's start [`may_be_code`] needs.
pub const SNIFFED: usize = 1024;
const ELF: &[u8] = b"\x7fELF";
const MAX_NAME: usize = 1024;
/// An initramfs may hold another's compressed module, but no deeper than this.
const MAX_DEPTH: u32 = 3;

/// Of a file that was found in a file system. With no name, of one that the tenant gave.
pub fn may_be_code(path: Option<&str>, start: &[u8]) -> bool {
    let is_named_as_code = path.and_then(|path| path.rsplit('/').next()).is_none_or(|name| {
        name.contains(".ko.")
            || ["initrd", "initramfs", "vmlinu"].iter().any(|n| name.starts_with(n))
    });
    start.starts_with(ELF)
        || kernel::is_bzimage(start)
        || (is_named_as_code && archive::is_packed(start))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Libraries too.
    pub programs: usize,
    pub kernels: usize,
    pub modules: usize,
}

#[derive(Default)]
pub struct Writer {
    pub counts: Counts,
    records: Vec<u8>,
    /// Of each page's record.
    written: BTreeSet<Digest>,
}

impl Writer {
    /// Takes a program, a library, a kernel, a module or an initramfs, and ignores anything else.
    pub fn add(&mut self, name: &str, file: &[u8]) -> Result<()> {
        self.add_within(name, file, 0)
    }

    fn add_within(&mut self, name: &str, file: &[u8], depth: u32) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, "its archives are nested too deeply");
        if kernel::is_bzimage(file) {
            return self.add_elf(name, &kernel::unpack(file)?);
        } else if file.starts_with(ELF) {
            return self.add_elf(name, file);
        }
        let unpacked = archive::unpack(file)?;
        if unpacked.starts_with(ELF) {
            return self.add_elf(name, &unpacked);
        }
        for (path, member) in archive::members(&unpacked)? {
            if may_be_code(Some(&path), member) {
                self.add_within(&format!("{name}:{path}"), member, depth + 1).context(path)?;
            }
        }
        Ok(())
    }

    fn add_elf(&mut self, name: &str, file: &[u8]) -> Result<()> {
        let machine = ssc_kallsyms::array_at(file, 18).map(u16::from_le_bytes);
        if !matches!(machine, Some(EM_X86_64 | EM_386)) {
            return Ok(());
        }
        let elf: Elf = ElfBytes::minimal_parse(file).context("it is a damaged ELF file")?;
        let (count, pages) = match elf.ehdr.e_type {
            _ if kernel::is_kernel(&elf) => (&mut self.counts.kernels, kernel::pages(&elf, file)?),
            ET_REL if module::is_module(&elf) => (&mut self.counts.modules, module::pages(&elf)?),
            ET_EXEC | ET_DYN => (&mut self.counts.programs, program::pages(&elf, file)),
            _ => return Ok(()),
        };
        *count += usize::from(!pages.is_empty());
        self.record(FILE, &name.as_bytes()[..name.len().min(MAX_NAME)]);
        for Page { mode, key, digest, runs } in pages {
            let body = [&key.to_le_bytes()[..], &digest.0, &runs].concat();
            if self.written.insert(Digest::of(&[&[mode as u8], &body[..]].concat())) {
                self.record(mode as u8, &body);
            }
        }
        Ok(())
    }

    fn record(&mut self, tag: u8, body: &[u8]) {
        self.records.push(tag);
        self.records.extend((body.len() as u16).to_le_bytes());
        self.records.extend(body);
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        ensure!(
            self.records.len() <= MAX_RECORDS,
            "the database would unpack to over {} MiB: hash fewer kernels and modules",
            MAX_RECORDS >> 20
        );
        let mut packer = zstd::Encoder::new([MAGIC, &[VERSION]].concat(), 9)?;
        packer.include_checksum(true)?;
        packer.write_all(&self.records)?;
        Ok(packer.finish()?)
    }
}
