//! Where an image may have file systems. Whether it has is for their own magic numbers to say.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

use super::number;
use crate::local::disk::SECTOR;

const MAX_ENTRIES: u64 = 256;

/// In bytes: the image's own start, and that of each GPT or primary MBR partition.
pub fn starts(image: &File) -> BTreeSet<u64> {
    let field = |at: u64, width: usize| {
        let mut bytes = [0; 8];
        image.read_exact_at(&mut bytes[..width], at).map_or(0, |()| number(&bytes))
    };
    let sectors: Vec<_> = if field(SECTOR, 8) == number(b"EFI PART") {
        let (table, count, size) =
            (field(SECTOR + 72, 4), field(SECTOR + 80, 4), field(SECTOR + 84, 4));
        (0..count.min(MAX_ENTRIES))
            .map(|index| field(table * SECTOR + index * size + 32, 6))
            .collect()
    } else if field(510, 2) == 0xaa55 {
        (0..4).map(|index| field(454 + 16 * index, 4)).collect()
    } else {
        Vec::new()
    };
    sectors.into_iter().chain([0]).map(|sector| sector * SECTOR).collect()
}
