//! `struct hvm_start_info`, version 1, followed by its module list and memory map.

use std::ops::Range;

use ssc_xen::Region;

use crate::layout::{ACPI, CMDLINE, START_INFO};

const MAGIC: u64 = 0x336e_c578;
const VERSION: u64 = 1;
const MODULES: u64 = START_INFO + 7 * 8;
const MEMORY_MAP: u64 = MODULES + 4 * 8;

/// Every structure is a whole number of 64-bit words, so pairs of 32-bit fields share one here.
pub fn encode(map: &[Region], ramdisk: Option<&Range<u64>>) -> Vec<u8> {
    let modules = u64::from(ramdisk.is_some());
    let Range { start, end } = ramdisk.cloned().unwrap_or_default();
    let mut words = vec![
        MAGIC | (VERSION << 32),
        modules << 32,
        MODULES,
        CMDLINE,
        ACPI.start,
        MEMORY_MAP,
        map.len() as u64,
    ];
    words.extend([start, end - start, 0, 0]);
    for Region { addresses, kind } in map {
        words.extend([addresses.start, addresses.end - addresses.start, *kind as u64]);
    }
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}
