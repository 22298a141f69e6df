//! Where each block is stored. Only the journal's place depends on the size, so a vault can grow.
//!
//! ```text
//! 2 superblocks | L5 L4 L3 L2 L1 | 141 blocks | L1 | 141 blocks | ... | journal
//! ```
//!
//! A node of the tree has two slots, just before the first block that it covers.

use crate::BLOCK;

/// How many seals a node holds.
pub const FANOUT: u64 = (BLOCK / super::seal::Seal::SIZE) as u64;
/// Data is at level 0.
pub const HEIGHT: u32 = 5;
/// What the tree covers: 207 TiB.
pub const MAX_SIZE: u64 = FANOUT.pow(HEIGHT) * BLOCK as u64;
pub const SUPERBLOCKS: u64 = 2;

pub fn blocks(size: u64) -> u64 {
    size.div_ceil(BLOCK as u64)
}

/// In bytes, as are the others.
pub fn data_at(block: u64) -> u64 {
    let nodes: u64 = (1..=HEIGHT).map(|level| block / FANOUT.pow(level) + 1).sum();
    (SUPERBLOCKS + block + 2 * nodes) * BLOCK as u64
}

pub fn node_at(level: u32, index: u64, slot: bool) -> u64 {
    data_at(index * FANOUT.pow(level)) - (2 * u64::from(level) - u64::from(slot)) * BLOCK as u64
}

pub fn journal_at(size: u64) -> u64 {
    data_at(blocks(size).saturating_sub(1)) + BLOCK as u64
}

/// What the tree leaves of 2%, up to 8 MiB.
pub fn journal_blocks(size: u64) -> u64 {
    (blocks(size) / 180).saturating_sub(SUPERBLOCKS + 2 * u64::from(HEIGHT)).clamp(16, 2048)
}

pub fn stored_size(size: u64) -> u64 {
    journal_at(size) + journal_blocks(size) * BLOCK as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_place_is_used_once() {
        let count = 2 * FANOUT * FANOUT + 5;
        let mut places: Vec<_> = (0..count).map(data_at).collect();
        for level in 1..=HEIGHT {
            for index in 0..count.div_ceil(FANOUT.pow(level)) {
                places.extend([false, true].map(|slot| node_at(level, index, slot)));
            }
        }
        places.sort();
        let end = journal_at(count * BLOCK as u64);
        assert!(places.into_iter().eq((SUPERBLOCKS * BLOCK as u64..end).step_by(BLOCK)));
    }

    #[test]
    fn metadata_is_at_most_two_percent_from_20_mib() {
        for size in (20..4096).chain([1 << 20, 62 << 20]).map(|mib: u64| mib << 20) {
            assert!(stored_size(size) - size <= size / 50, "{size}");
        }
    }
}
