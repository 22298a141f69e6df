//! A vault's memory does not follow its size. This is a process of its own, so that nothing else
//! counts towards the peak.

use std::collections::HashMap;
use std::io;

use ssc_volume::vault::{Access, Key, Vault};
use ssc_volume::{BLOCK, Device};

const SIZE: u64 = 1 << 40;
const WRITES: u64 = 8000;

/// A sparse disk whose blocks are all resident before the measurement starts.
struct Pool {
    blocks: Vec<u8>,
    places: HashMap<u64, usize>,
}

impl Device for &mut Pool {
    fn size(&self) -> u64 {
        2 * SIZE
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        for (block, index) in buffer.chunks_mut(BLOCK).zip(offset / BLOCK as u64..) {
            block.copy_from_slice(
                self.places
                    .get(&index)
                    .map_or(&[0; BLOCK], |&place| &self.blocks[place..][..BLOCK]),
            );
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        for (block, index) in bytes.chunks(BLOCK).zip(offset / BLOCK as u64..) {
            let free = self.places.len() * BLOCK;
            let place = *self.places.entry(index).or_insert(free);
            self.blocks[place..][..BLOCK].copy_from_slice(block);
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn peak_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).unwrap().parse().unwrap()
}

#[test]
fn scattered_writes_to_a_tebibyte_take_bounded_memory() {
    let (key, mut pool) =
        (Key([7; 32]), Pool { blocks: vec![1; 112 << 20], places: HashMap::new() });
    // The cipher's code is paged in first.
    Vault::format(&mut pool, &key, SIZE).unwrap();
    let before = peak_kib();
    // Each write has two nodes to itself, which come to 62 MiB.
    let writes = || {
        (0..WRITES).map(|index| {
            (index * (SIZE / WRITES / BLOCK as u64) * BLOCK as u64, [index as u8; BLOCK])
        })
    };
    for (name, access) in [("direct", Access::Direct), ("journalled", Access::Journalled)] {
        pool.places.clear();
        Vault::format(&mut pool, &key, SIZE).unwrap();
        let (mut vault, mut found) =
            (Vault::open(&mut pool, &key, None, access).unwrap(), [0; BLOCK]);
        writes().for_each(|(offset, block)| vault.write(offset, &block).unwrap());
        vault.close().unwrap();
        assert!(
            writes()
                .all(|(offset, block)| vault.read(offset, &mut found).is_ok() && found == block)
        );
        let used = peak_kib() - before;
        println!("{name}: {used} KiB");
        assert!(used < 16 << 10);
    }
}
