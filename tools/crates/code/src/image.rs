//! A kernel or a module as it lies in memory, and which of its bytes the kernel may change.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use elf::endian::LittleEndian;
use elf::section::SectionHeader;
use ssc_kallsyms::array_at;

use crate::page::{Mode, PAGE, Page};

pub type Elf<'f> = elf::ElfBytes<'f, LittleEndian>;

const MAX_SIZE: u64 = 512 << 20;
pub const MALFORMED: &str = "its tables lead outside it";

pub fn sections<'f>(elf: &Elf<'f>) -> Result<Vec<(&'f str, SectionHeader)>> {
    let (Some(headers), Some(names)) = elf.section_headers_with_strtab()? else {
        return Ok(Vec::new());
    };
    headers.iter().map(|header| Ok((names.get(header.sh_name as usize)?, header))).collect()
}

pub fn has_section(elf: &Elf, name: &str) -> bool {
    matches!(elf.section_header_by_name(name), Ok(Some(_)))
}

/// Places in it are offsets from its start, which is on a page boundary.
#[derive(Default)]
pub struct Image {
    pub bytes: Vec<u8>,
    varies: Vec<bool>,
}

impl Image {
    pub fn load(&mut self, at: u64, bytes: &[u8]) -> Result<()> {
        ensure!(at < MAX_SIZE, "it would take over {} MiB of memory", MAX_SIZE >> 20);
        let place = at as usize..at as usize + bytes.len();
        let size = self.bytes.len().max(place.end.next_multiple_of(PAGE));
        self.bytes.resize(size, 0);
        self.varies.resize(size, false);
        self.bytes[place].copy_from_slice(bytes);
        Ok(())
    }

    pub fn slice(&self, place: Range<u64>) -> Result<&[u8]> {
        self.bytes.get(place.start as usize..place.end as usize).context(MALFORMED)
    }

    pub fn array<const N: usize>(&self, at: u64) -> Result<[u8; N]> {
        array_at(&self.bytes, at as usize).context(MALFORMED)
    }

    pub fn u32(&self, at: u64) -> Result<u64> {
        Ok(u32::from_le_bytes(self.array(at)?).into())
    }

    pub fn u64(&self, at: u64) -> Result<u64> {
        self.array(at).map(u64::from_le_bytes)
    }

    /// Follows a 32-bit offset from its own place.
    pub fn relative(&self, at: u64) -> Result<u64> {
        Ok(at.wrapping_add_signed(i32::from_le_bytes(self.array(at)?).into()))
    }

    /// Ignores what is outside the image.
    pub fn let_vary(&mut self, at: u64, length: u64) {
        self.varies.iter_mut().skip(at as usize).take(length as usize).for_each(|it| *it = true);
    }

    /// All those that `place` touches.
    pub fn pages(&self, place: Range<u64>, mode: Mode) -> impl Iterator<Item = Page> {
        let all = self.bytes.chunks(PAGE).zip(self.varies.chunks(PAGE));
        let end = if place.is_empty() { 0 } else { (place.end as usize).div_ceil(PAGE) };
        let touched = all.take(end).skip(place.start as usize / PAGE);
        touched.filter_map(move |(bytes, varies)| Page::new(mode, bytes, varies))
    }
}
