//! Finds the running kernel in physical memory, with no register to start from.
//!
//! Linux's `.data` starts on a 2 MiB boundary, with the first task's stack. Early in its boot the
//! kernel marks the end of that stack, and its page tables lie just beyond. So one word in every
//! 2 MiB is enough to look at. A candidate counts only if those tables map the mark's own frame
//! into the kernel's image, which no copy of a kernel file and no VMCOREINFO text does.
//!
//! A process that guessed its own physical address could forge all that. Memory alone cannot tell
//! which of two kernels the CPU runs, so we search it all, and refuse to choose.

use std::ops::Range;

use crate::memory::{self, Memory, u64_at};
use crate::space::{Address, FRAME_MASK, PAGE, PRESENT, Paging, Space};
use crate::{Error, Result};

pub const STACK_END_MAGIC: u64 = 0x57ac_6e9d;
pub const ALIGNMENT: u64 = 2 << 20;
pub const IMAGE_REGION: Address = Address(ssc_kallsyms::IMAGE_REGION);
/// How far into `.data` the page tables may be.
const WINDOW: u64 = 512 << 10;
const MAX_RAM: u64 = 4 << 40;
const MAX_RODATA: u64 = 32 << 20;

pub struct Image {
    pub paging: Paging,
    /// The start of `.data`.
    data: Address,
}

pub fn image(memory: &mut dyn Memory) -> Result<Image> {
    let mut found: Option<(u64, Image)> = None;
    for range in memory.ram().map_err(Error::Access)? {
        let boundaries =
            range.start.min(MAX_RAM).next_multiple_of(ALIGNMENT)..range.end.min(MAX_RAM);
        for boundary in boundaries.step_by(ALIGNMENT as usize) {
            match (candidate(memory, boundary), &found) {
                (Ok(Some(_)), Some((first, _))) => return Err(Error::TwoKernels(*first, boundary)),
                (Ok(Some(image)), None) => found = Some((boundary, image)),
                (Ok(None) | Err(Error::NoRam(_)), _) => {}
                (Err(error), _) => return Err(error),
            }
        }
    }
    found.map(|(_, image)| image).ok_or(Error::NoKernel)
}

fn candidate(memory: &mut dyn Memory, boundary: u64) -> Result<Option<Image>> {
    let mut mark = [0; 8];
    memory::read(memory, boundary, &mut mark)?;
    if u64::from_le_bytes(mark) != STACK_END_MAGIC {
        return Ok(None);
    }
    let mut window = vec![0; WINDOW as usize];
    memory::read(memory, boundary, &mut window)?;
    // All of the image's upper tables are in the window. That rules out a process's top table that
    // happens to follow some other task's stack.
    let entry = |table: u64, index: u64| {
        let entry = u64_at(&window, (table.checked_sub(boundary)? + 8 * index) as usize)?;
        (entry & PRESENT != 0).then_some(entry & FRAME_MASK)
    };
    // With five levels, the second table is a good root for four. The true root comes before it.
    let tables = (boundary..boundary + WINDOW).step_by(PAGE as usize).find_map(|root| {
        [5, 4].into_iter().find_map(|levels| {
            let upper = (3..levels).try_fold(root, |table, _| entry(table, 511))?;
            let directory = entry(upper, 510)?;
            (0..512)
                .any(|index| entry(directory, index).is_some())
                .then_some(Paging { root, levels })
        })
    });
    let Some(paging) = tables else { return Ok(None) };
    let mut space = Space::new(memory, paging);
    for data in (0..512).map(|index| IMAGE_REGION + index * ALIGNMENT) {
        if space.translate(data)?.is_some_and(|mapping| mapping.physical == boundary) {
            return Ok(Some(Image { paging, data }));
        }
    }
    Ok(None)
}

impl Image {
    /// The read-only pages around the last 2 MiB boundary before `.data`. The gap after them has
    /// been freed: a process may have filled it, and a page of it that holds a module is read-only.
    pub fn rodata(&self, space: &mut Space) -> Result<Range<Address>> {
        // Whether a read-only page is executable tells text from data.
        let mut read_only = |page| -> Result<_> {
            Ok(space.translate(page)?.filter(|m| !m.writable).map(|m| m.executable))
        };
        let (mut start, mut end) = (self.data - ALIGNMENT, self.data - ALIGNMENT);
        let kind = Some(read_only(start)?.ok_or(Error::Booting)?);
        while end < self.data && read_only(end)? == kind {
            end = end + PAGE;
        }
        while end.since(start) < MAX_RODATA && read_only(start - PAGE)? == kind {
            start = start - PAGE;
        }
        Ok(start..end)
    }
}
