//! A vault's stored blocks. The input is a list of what Sdom0 does to them, five bytes for each.

use std::io;
use std::sync::LazyLock;

use ssc_volume::vault::{Access, Anchor, Key, Vault, stored_size};
use ssc_volume::{BLOCK, Device};

const KEY: Key = Key([9; 32]);
/// Enough for two leaves of the tree.
const SIZE: usize = 150 * BLOCK;

struct Disk<'b>(&'b mut Vec<u8>);

impl Device for Disk<'_> {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct History {
    /// After each session. The last one's writes are still in the journal.
    stored: Vec<Vec<u8>>,
    contents: Vec<u8>,
    anchor: Anchor,
}

static HISTORY: LazyLock<History> = LazyLock::new(|| {
    let (mut disk, mut contents) = (vec![0; stored_size(SIZE as u64) as usize], vec![0; SIZE]);
    let anchor = Vault::format(Disk(&mut disk), &KEY, SIZE as u64).unwrap().anchors()[0];
    let mut history = History { stored: Vec::new(), contents: Vec::new(), anchor };
    for (session, blocks) in (1..).zip([[0, 1, 149], [1, 2, 145], [2, 3, 149]]) {
        let mut vault = Vault::open(Disk(&mut disk), &KEY, None, Access::Journalled).unwrap();
        for at in blocks.map(|block| block * BLOCK) {
            contents[at..][..BLOCK].fill(session);
            vault.write(at as u64, &contents[at..][..BLOCK]).unwrap();
        }
        vault.flush().unwrap();
        history.anchor = vault.anchors()[0];
        history.stored.push(disk.clone());
    }
    History { contents, ..history }
});

fn tamper(disk: &mut Vec<u8>, edit: &[u8]) {
    let &[kind, target, source, high, low] = edit else { return };
    let blocks = HISTORY.stored[0].len() / BLOCK;
    let [to, from] = [target, source].map(|block| usize::from(block) % blocks * BLOCK);
    let old = &HISTORY.stored[usize::from(low) % HISTORY.stored.len()];
    let Some(block) = disk.get_mut(to..to + BLOCK) else { return };
    match kind % 6 {
        0 => block[usize::from(u16::from_be_bytes([high, low])) % BLOCK] ^= source,
        1 => block.fill(0),
        2 => block.copy_from_slice(&old[to..][..BLOCK]),
        3 => block.copy_from_slice(&old[from..][..BLOCK]),
        4 => disk.clone_from(old),
        _ => disk.truncate(to),
    }
}

/// No read gives anything but what was last written, before a further write or after it.
pub fn run(edits: &[u8]) -> bool {
    let (mut disk, mut contents) = (HISTORY.stored[2].clone(), HISTORY.contents.clone());
    edits.chunks(5).take(64).for_each(|edit| tamper(&mut disk, edit));
    let opened = Vault::open(Disk(&mut disk), &KEY, Some(HISTORY.anchor), Access::Journalled);
    let Ok(mut vault) = opened else { return false };
    let mut is_whole = true;
    for written in [4 * BLOCK, 146 * BLOCK] {
        for (expected, at) in contents.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
            let mut block = [0; BLOCK];
            match vault.read(at, &mut block) {
                Ok(()) => assert!(block == expected, "at {at}"),
                Err(_) => is_whole = false,
            }
        }
        if vault.write(written as u64, &[8; BLOCK]).and_then(|()| vault.close()).is_err() {
            return false;
        }
        contents[written..][..BLOCK].fill(8);
    }
    is_whole
}

/// Harmless ones.
pub fn seeds() -> Vec<Vec<u8>> {
    vec![vec![0, 12, 0, 0, 0], vec![2, 0, 0, 0, 2, 1, 100, 0, 0, 0, 4, 0, 0, 0, 2]]
}
