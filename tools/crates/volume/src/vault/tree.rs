//! The Merkle tree. A node holds its children's seals, and its own is in its parent.

use std::collections::{BTreeMap, HashMap};
use std::io;

use super::layout::{FANOUT, HEIGHT, node_at};
use super::seal::{Place, Seal, Sealer};
use crate::{BLOCK, Device, tampered};

/// 4 MiB, which cover 560 MiB of data.
const MAX_CACHED: usize = 1024;

pub struct Tree<D> {
    pub below: D,
    pub sealer: Sealer,
    pub root: Seal,
    cache: HashMap<(u32, u64), Vec<u8>>,
}

impl<D: Device> Tree<D> {
    pub fn new(below: D, sealer: Sealer, root: Seal) -> Self {
        Self { below, sealer, root, cache: HashMap::new() }
    }

    pub fn seal_of(&mut self, level: u32, index: u64) -> io::Result<Seal> {
        if level == HEIGHT {
            return Ok(self.root);
        }
        let parent = self.node(level + 1, index / FANOUT)?;
        Ok(Seal::from_bytes(&parent[(index % FANOUT) as usize * Seal::SIZE..]))
    }

    fn node(&mut self, level: u32, index: u64) -> io::Result<&[u8]> {
        if !self.cache.contains_key(&(level, index)) {
            let (seal, mut node) = (self.seal_of(level, index)?, vec![0; BLOCK]);
            if !seal.is_hole() {
                self.below.read(node_at(level, index, seal.slot), &mut node)?;
                if !self.sealer.open(Place::Tree { level, index }, &seal, &mut node) {
                    let first = index * FANOUT.pow(level);
                    return Err(tampered(format!(
                        "the tree above block {first} has been altered, moved or replayed"
                    )));
                }
            }
            self.keep(level, index, node);
        }
        Ok(&self.cache[&(level, index)])
    }

    fn keep(&mut self, level: u32, index: u64, node: Vec<u8>) {
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        self.cache.insert((level, index), node);
    }

    /// Gives blocks new seals. Each changed node goes to its other slot, so the old tree stays whole
    /// on the disk. After a failure, each of these blocks may have either seal.
    pub fn update(&mut self, mut changes: BTreeMap<u64, Seal>) -> io::Result<()> {
        for level in 1..=HEIGHT {
            let children: Vec<_> = std::mem::take(&mut changes).into_iter().collect();
            for family in children.chunk_by(|a, b| a.0 / FANOUT == b.0 / FANOUT) {
                let index = family[0].0 / FANOUT;
                let (slot, mut node) =
                    (!self.seal_of(level, index)?.slot, self.node(level, index)?.to_vec());
                for (child, seal) in family {
                    node[(child % FANOUT) as usize * Seal::SIZE..][..Seal::SIZE]
                        .copy_from_slice(&seal.to_bytes());
                }
                let mut sealed = node.clone();
                let mut seal = self.sealer.seal(Place::Tree { level, index }, &mut sealed)?;
                seal.slot = slot;
                self.below.write(node_at(level, index, slot), &sealed)?;
                changes.insert(index, seal);
                self.keep(level, index, node);
            }
        }
        self.root = changes.remove(&0).unwrap_or(self.root);
        Ok(())
    }

    /// The first block from `from` on, under this node, that is no hole.
    pub fn next_block(&mut self, level: u32, index: u64, from: u64) -> io::Result<Option<u64>> {
        if self.seal_of(level, index)?.is_hole() {
            return Ok(None);
        } else if level == 0 {
            return Ok(Some(index));
        }
        for child in (index * FANOUT).max(from / FANOUT.pow(level - 1))..(index + 1) * FANOUT {
            if let Some(found) = self.next_block(level - 1, child, from)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}
