//! A guest's physical address space.

use std::ops::Range;

use ssc_xen::{MemoryKind, Region};

/// Linux reads these through page tables that cover only the first gigabyte.
pub const START_INFO: u64 = 0x6000;
pub const CMDLINE: u64 = 0x7000;
pub const KERNEL_FLOOR: u64 = 1 << 20;

/// RAM stops here, and goes on at 4 GiB.
const LOW_MEMORY_END: u64 = 0xf000_0000;
const HIGH_MEMORY: u64 = 1 << 32;
pub const HOLE: u64 = 0xfb00_0000;
pub const ACPI: Range<u64> = 0xfc00_0000..0xfc00_4000;
pub const CONSOLE_RING: u64 = 0xfeff_c000;
pub const STORE_RING: u64 = 0xfeff_d000;
pub const IDENTITY_PAGE_TABLE: u64 = 0xfeff_e000;
const SPECIAL_PAGES: Range<u64> = CONSOLE_RING..0xfeff_f000;

pub fn low_memory(memory: u64) -> u64 {
    memory.min(LOW_MEMORY_END)
}

pub fn memory_map(memory: u64) -> Vec<Region> {
    let low = low_memory(memory);
    [
        (0..low, MemoryKind::Ram),
        (ACPI, MemoryKind::Acpi),
        (SPECIAL_PAGES, MemoryKind::Reserved),
        (HIGH_MEMORY..HIGH_MEMORY + (memory - low), MemoryKind::Ram),
    ]
    .into_iter()
    .filter(|(addresses, _)| !addresses.is_empty())
    .map(|(addresses, kind)| Region { addresses, kind })
    .collect()
}

/// Older Intel CPUs cannot run a guest unpaged, so Xen runs it on this table of 4 MiB pages.
pub fn identity_page_table() -> Vec<u8> {
    const PRESENT_WRITABLE_USER_ACCESSED_DIRTY_LARGE: u32 = 0xe7;
    let entry = |index: u32| (index << 22) | PRESENT_WRITABLE_USER_ACCESSED_DIRTY_LARGE;
    (0..1024).map(entry).flat_map(u32::to_le_bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_memory_is_placed_and_nothing_overlaps() {
        for memory in [32 << 20, LOW_MEMORY_END, 5 << 30] {
            let map = memory_map(memory);
            let ram = map.iter().filter(|region| region.kind == MemoryKind::Ram);
            assert_eq!(ram.map(|r| r.addresses.end - r.addresses.start).sum::<u64>(), memory);
            assert!(map.windows(2).all(|pair| pair[0].addresses.end <= pair[1].addresses.start));
            assert!(map.iter().all(|region| !region.addresses.contains(&HOLE)));
        }
    }
}
