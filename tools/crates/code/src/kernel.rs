//! A kernel, with the vDSOs and the real-mode trampoline that it carries.

use std::ops::Range;

use anyhow::{Context, Result};
use elf::abi::{PT_LOAD, SHF_EXECINSTR};
use ssc_kallsyms::{IMAGE_REGION, Symbols, array_at};

use crate::image::{Elf, Image, MALFORMED, has_section, sections};
use crate::page::{Mode, Page};
use crate::{archive, sites};

/// Tables that the linker has merged into other sections, and the symbols around them.
const MERGED: [(&str, &str, &str); 4] = [
    (sites::FTRACE, "__start_mcount_loc", "__stop_mcount_loc"),
    (sites::STATIC_KEYS, "__start___jump_table", "__stop___jump_table"),
    (sites::STATIC_CALLS, "__start_static_call_sites", "__stop_static_call_sites"),
    (sites::TRAMPOLINES, "__static_call_text_start", "__static_call_text_end"),
];

pub fn is_bzimage(start: &[u8]) -> bool {
    array_at(start, 0x1fe) == Some([0x55, 0xaa]) && array_at(start, 0x202) == Some(*b"HdrS")
}

/// Its ELF file, and the relocations that follow that.
pub fn unpack(bzimage: &[u8]) -> Result<Vec<u8>> {
    let offset = u32::from_le_bytes(array_at(bzimage, 0x248).context(MALFORMED)?) as usize;
    let start = (usize::from(bzimage[0x1f1]) + 1) * 512 + offset;
    let (mut payload, mut unpacked) = (bzimage.get(start..).context(MALFORMED)?, Vec::new());
    archive::take_stream(&mut payload, &mut unpacked).map(|()| unpacked)
}

pub fn is_kernel(elf: &Elf) -> bool {
    let is_high = |segment: elf::segment::ProgramHeader| segment.p_vaddr >= IMAGE_REGION;
    elf.segments().into_iter().flatten().any(is_high) && has_section(elf, ".init.text")
}

struct Kernel {
    image: Image,
    base: u64,
    symbols: Symbols,
}

pub fn pages(elf: &Elf, file: &[u8]) -> Result<Vec<Page>> {
    let mut kernel = Kernel::load(elf)?;
    kernel.mark_relocations(elf, file);
    let mut code = Vec::new();
    for (name, section) in sections(elf)?.into_iter().filter(|(_, it)| it.sh_addr >= kernel.base) {
        let start = section.sh_addr - kernel.base;
        let place = start..start.saturating_add(section.sh_size);
        sites::mark(&mut kernel.image, kernel.base, name, place.clone())?;
        // Replacements are only ever copied from.
        if section.sh_flags & u64::from(SHF_EXECINSTR) != 0 && name != ".altinstr_replacement" {
            code.push(place);
        }
    }
    for (name, start, end) in MERGED {
        if let Some(table) = kernel.between(start, end) {
            sites::mark(&mut kernel.image, kernel.base, name, table)?;
        }
    }
    for site in ["ftrace_call", "ftrace_regs_call"].map(|name| kernel.place(name)) {
        site.into_iter().for_each(|site| kernel.image.let_vary(site, sites::BRANCH));
    }
    let mut pages = kernel.trampoline()?;
    for vdso in ["vdso_image_64", "vdso_image_32", "vdso_image_x32"] {
        pages.extend(kernel.vdso(vdso)?);
    }
    pages.extend(code.into_iter().flat_map(|place| kernel.image.pages(place, Mode::Kernel)));
    Ok(pages)
}

impl Kernel {
    fn load(elf: &Elf) -> Result<Self> {
        let segments = elf.segments().into_iter().flatten();
        let segments: Vec<_> = segments.filter(|segment| segment.p_type == PT_LOAD).collect();
        let (first, mut image) = (segments.first().context(MALFORMED)?, Image::default());
        // By physical address, since the per-CPU data is linked at zero.
        for segment in &segments {
            image.load(segment.p_paddr.wrapping_sub(first.p_paddr), elf.segment_data(segment)?)?;
        }
        let rodata = elf.section_header_by_name(".rodata")?.context(MALFORMED)?;
        let symbols = Symbols::parse(elf.section_data(&rodata)?.0);
        let symbols = symbols.filter(|symbols| symbols.address("real_mode_blob").is_some());
        let symbols = symbols.context("this kernel lacks CONFIG_KALLSYMS_ALL")?;
        Ok(Self { image, base: first.p_vaddr, symbols })
    }

    fn place(&self, symbol: &str) -> Option<u64> {
        self.symbols.address(symbol)?.checked_sub(self.base)
    }

    fn between(&self, start: &str, end: &str) -> Option<Range<u64>> {
        Some(self.place(start)?..self.place(end)?)
    }

    /// KASLR's lists follow the section headers. Each starts with a zero; the first is of 64-bit words.
    fn mark_relocations(&mut self, elf: &Elf, file: &[u8]) {
        let headers = usize::from(elf.ehdr.e_shnum) * usize::from(elf.ehdr.e_shentsize);
        let tail = file.get((elf.ehdr.e_shoff as usize).saturating_add(headers)..);
        let mut lists = 0;
        for entry in tail.unwrap_or_default().chunks_exact(4).filter_map(|it| array_at(it, 0)) {
            let site = (i32::from_le_bytes(entry) as u64).wrapping_sub(self.base);
            lists += u32::from(entry == [0; 4]);
            self.image.let_vary(site, if lists == 1 { 8 } else { 4 });
        }
    }

    /// `struct vdso_image` starts with its data, its size, and its alternatives' offset and size.
    fn vdso(&mut self, symbol: &str) -> Result<Vec<Page>> {
        let Some(at) = self.place(symbol) else { return Ok(Vec::new()) };
        let start = self.image.u64(at)?.wrapping_sub(self.base);
        self.image.array::<4>(start)?;
        let [size, table, length] = [8, 16, 24].map(|field| self.image.u32(at + field));
        let table = start + table?;
        sites::mark(&mut self.image, self.base, sites::ALTERNATIVES, table..table + length?)?;
        Ok(self.image.pages(start..start + size?, Mode::User).collect())
    }

    /// Further CPUs start in a relocated copy of it. Its header says where its text is.
    fn trampoline(&self) -> Result<Vec<Page>> {
        let blob = self.between("real_mode_blob", "real_mode_blob_end").context(MALFORMED)?;
        let (mut copy, mut at) =
            (Image::default(), self.place("real_mode_relocs").context(MALFORMED)?);
        copy.load(0, self.image.slice(blob)?)?;
        for width in [2, 4] {
            let count = self.image.u32(at)?;
            for index in 1..=count {
                copy.let_vary(self.image.u32(at + 4 * index)?, width);
            }
            at += 4 + 4 * count;
        }
        Ok(copy.pages(copy.u32(0)?..copy.u32(4)?, Mode::Kernel).collect())
    }
}
