//! A module, laid out as the kernel's loader does it.

use anyhow::{Context, Result};
use elf::abi::{R_X86_64_64, R_X86_64_PC64, SHF_ALLOC, SHF_EXECINSTR, SHT_NOBITS, SHT_RELA};
use elf::section::SectionHeader;

use crate::image::{Elf, Image, MALFORMED, has_section, sections};
use crate::page::{Mode, PAGE, Page};
use crate::sites;

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Text,
    InitText,
    Data,
}

pub fn is_module(elf: &Elf) -> bool {
    has_section(elf, ".gnu.linkonce.this_module")
}

fn part(name: &str, section: &SectionHeader) -> Option<Part> {
    let has = |flag| section.sh_flags & u64::from(flag) != 0;
    (has(SHF_ALLOC) && section.sh_type != SHT_NOBITS).then_some(match has(SHF_EXECINSTR) {
        true if name.starts_with(".init") => Part::InitText,
        true => Part::Text,
        false => Part::Data,
    })
}

pub fn pages(elf: &Elf) -> Result<Vec<Page>> {
    let (sections, mut image) = (sections(elf)?, Image::default());
    let (mut places, mut end, mut code_end) = (vec![None; sections.len()], 0u64, 0);
    // Each part starts a page, and has its sections in order.
    for wanted in [Part::Text, Part::InitText, Part::Data] {
        end = end.next_multiple_of(PAGE as u64);
        code_end = end;
        for ((name, section), place) in sections.iter().zip(&mut places) {
            if part(name, section) == Some(wanted) {
                let start = end.checked_next_multiple_of(section.sh_addralign.max(1));
                let (start, (bytes, _)) = (start.context(MALFORMED)?, elf.section_data(section)?);
                image.load(start, bytes)?;
                end = start + bytes.len() as u64;
                *place = Some(start..end);
            }
        }
    }

    let (symbols, _) = elf.symbol_table()?.context("this module has no symbols")?;
    let start = |index: usize| Some(places.get(index)?.as_ref()?.start);
    for (_, section) in sections.iter().filter(|(_, section)| section.sh_type == SHT_RELA) {
        let Some(target) = start(section.sh_info as usize) else { continue };
        for relocation in elf.section_data_as_relas(section)? {
            let (at, kind) = (target.saturating_add(relocation.r_offset), relocation.r_type);
            let width = if [R_X86_64_64, R_X86_64_PC64].contains(&kind) { 8 } else { 4 };
            let symbol = symbols.get(relocation.r_sym as usize)?;
            // Only the tables of sites need true values, and those point into the module.
            let value =
                start(symbol.st_shndx.into()).unwrap_or(1 << 30).wrapping_add(symbol.st_value);
            let value = value.wrapping_add_signed(relocation.r_addend);
            let value = if kind == R_X86_64_64 { value } else { value.wrapping_sub(at) };
            image.load(at, &value.to_le_bytes()[..width])?;
            image.let_vary(at, width as u64);
        }
    }
    for ((name, _), place) in sections.iter().zip(&places) {
        if let Some(table) = place {
            sites::mark(&mut image, 0, name, table.clone())?;
        }
    }
    Ok(image.pages(0..code_end, Mode::Kernel).collect())
}
