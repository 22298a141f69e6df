//! A program or a library, whose code is mapped straight from its file.

use elf::abi::{PF_X, PT_LOAD};

use crate::image::Elf;
use crate::page::{Mode, PAGE, Page};

pub fn pages(elf: &Elf, file: &[u8]) -> Vec<Page> {
    let segments = elf.segments().into_iter().flatten();
    let code = segments.filter(|segment| segment.p_type == PT_LOAD && segment.p_flags & PF_X != 0);
    let chunks = code.flat_map(|segment| {
        let end = segment.p_offset.saturating_add(segment.p_filesz) as usize;
        file.chunks(PAGE).take(end.div_ceil(PAGE)).skip(segment.p_offset as usize / PAGE)
    });
    chunks.filter_map(|bytes| Page::new(Mode::User, bytes, &[])).collect()
}
