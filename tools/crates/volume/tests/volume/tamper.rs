//! Whatever is done to the stored bytes, a vault gives the latest data or an alarm.

use ssc_volume::vault::{MAX_HISTORY, Vault};

use crate::*;

const SIZE: usize = 150 * BLOCK;
/// After three sessions: stored blocks that are in use, each with another of its kind.
const DATA: [(usize, usize); 3] = [(12, 13), (13, 12), (155, 12)];
const NODES: [(usize, usize); 7] = [(3, 2), (5, 3), (7, 5), (9, 7), (11, 10), (11, 154), (154, 11)];
const JOURNAL: [(usize, usize); 4] = [(164, 166), (165, 167), (166, 164), (167, 165)];
const SUPERBLOCK: [(usize, usize); 1] = [(0, 1)];

fn open(disk: &Disk, anchor: Option<Anchor>) -> io::Result<Vault<Disk>> {
    Vault::open(disk.clone(), &KEY, anchor, Access::Journalled)
}

fn contents(disk: &Disk, anchor: Anchor) -> io::Result<Vec<u8>> {
    read(&mut open(disk, Some(anchor))?, 0, SIZE)
}

fn blank() -> Disk {
    let disk = Disk::new(vault::stored_size(SIZE as u64));
    Vault::format(disk.clone(), &KEY, SIZE as u64).unwrap();
    disk
}

/// Leaves three blocks under the tree, and two in the journal.
fn session(disk: &Disk, byte: u8) -> Anchor {
    let mut vault = open(disk, None).unwrap();
    for block in [0, 1, 141, 2, 3] {
        if block == 2 {
            vault.close().unwrap();
        }
        vault.write(at(block), &[byte; BLOCK]).unwrap();
    }
    vault.flush().unwrap();
    vault.anchors()[0]
}

/// The disk after two sessions, and after a third, with its anchor.
fn used() -> (Disk, Disk, Anchor) {
    let disk = blank();
    session(&disk, 1);
    session(&disk, 2);
    let (old, anchor) = (disk.copy(), session(&disk, 3));
    (old, disk, anchor)
}

fn with_block(disk: &Disk, block: usize, source: &Disk, from: usize) -> Disk {
    let mut disk = disk.copy();
    disk.write(at(block), &read(&mut source.clone(), at(from), BLOCK).unwrap()).unwrap();
    disk
}

#[test]
fn each_flipped_moved_replayed_or_zeroed_block_is_caught() {
    let (old, disk, anchor) = used();
    let cases = [
        (&DATA[..], "block "),
        (&NODES, "the tree "),
        (&JOURNAL, "the volume has been rolled back"),
        (&SUPERBLOCK, "the volume has been rolled back"),
    ];
    for (places, text) in cases {
        for &(block, other) in places {
            let control = contents(&with_block(&disk, block, &disk, block), anchor).unwrap();
            assert!(
                [0, 1, 2, 3, 141]
                    .iter()
                    .all(|block| control[block * BLOCK..][..BLOCK] == [3; BLOCK])
            );
            let flipped = [0, 20, 2000, 4095].map(|byte| {
                let mut disk = disk.copy();
                disk.flip(at(block) + byte);
                disk
            });
            let replaced = [(&disk, other), (&old, block), (&disk, 100)]
                .map(|(source, from)| with_block(&disk, block, source, from));
            for disk in flipped.iter().chain(&replaced) {
                assert!(alarm(contents(disk, anchor)).starts_with(text), "{block}");
            }
        }
    }
}

#[test]
fn no_mixture_of_old_new_and_noise_gives_wrong_data() {
    let ((old, disk, anchor), mut random) = (used(), Random(5));
    let latest = contents(&disk, anchor).unwrap();
    let stored: Vec<_> = (0..16).chain(153..156).chain(164..172).collect();
    let mut unharmed = 0;
    for _ in 0..300 {
        let mut disk = disk.copy();
        for _ in 0..=random.below(3) {
            let [block, other] = [(); 2].map(|()| stored[random.below(stored.len())]);
            match random.below(4) {
                0 => disk = with_block(&disk, block, &old, block),
                1 => disk = with_block(&disk, block, &disk, other),
                2 => disk.write(at(block), &random.bytes(BLOCK)).unwrap(),
                _ => disk.flip(at(block) + random.below(64) as u64),
            }
        }
        match contents(&disk, anchor) {
            Ok(found) if found == latest => unharmed += 1,
            outcome => drop(alarm(outcome)),
        }
    }
    assert!((30..270).contains(&unharmed), "{unharmed}");
}

#[test]
fn a_running_vault_needs_no_anchor_and_damage_stays_local() {
    let (old, mut disk, _) = used();
    let mut vault = open(&disk, None).unwrap();
    for block in [12, 154, 165] {
        disk.write(at(block), &read(&mut old.clone(), at(block), BLOCK).unwrap()).unwrap();
    }
    alarm(read(&mut vault, 0, SECTOR));
    alarm(vault.write(0, &[4; SECTOR]));
    alarm(vault.write(at(141), &[4; BLOCK]));
    vault.write(0, &[3; BLOCK]).unwrap();
    vault.close().unwrap();
    assert!(read(&mut vault, 0, 4 * BLOCK).unwrap() == [3; 4 * BLOCK]);
}

#[test]
fn a_rollback_is_refused_behind_the_anchor_and_only_there() {
    let disk = blank();
    let mut states = vec![(disk.copy(), open(&disk, None).unwrap().anchors()[0])];
    for _ in 0..3 {
        let mut vault = open(&disk, None).unwrap();
        for block in 0..10 {
            vault.write(at(block), &[1; BLOCK]).unwrap();
            if block % 3 == 0 {
                vault.flush().unwrap();
                states.push((disk.copy(), vault.anchors()[0]));
            }
        }
    }
    for (recorded, (_, anchor)) in states.iter().enumerate() {
        states[..recorded].iter().for_each(|(disk, _)| {
            assert!(alarm(open(disk, Some(*anchor))).contains("rolled back"))
        });
        states[recorded..].iter().for_each(|(disk, _)| assert!(open(disk, Some(*anchor)).is_ok()));
    }
}

#[test]
fn a_fork_is_refused_however_far_it_has_run() {
    let disk = blank();
    let common = session(&disk, 1);
    // One fork leaves after that session, and one within it.
    let mut forks = [disk.copy(), disk.copy()];
    forks[1].flip(at(167));
    let anchor = session(&disk, 2);
    for fork in &forks {
        session(fork, 3);
        assert!(session(fork, 3).sequence > anchor.sequence);
        assert!(alarm(open(fork, Some(anchor))).contains("rolled back"));
    }
    assert!(open(&disk, Some(anchor)).is_ok() && open(&forks[0], Some(common)).is_ok());
    alarm(open(&forks[1], Some(common)));
}

#[test]
fn an_anchor_lasts_as_long_as_the_history() {
    let disk = blank();
    let anchor = session(&disk, 1);
    for _ in 0..=MAX_HISTORY {
        open(&disk, Some(anchor)).unwrap().grow(SIZE as u64).unwrap();
    }
    assert!(alarm(open(&disk, Some(anchor))).contains("over 240 times"));
    let unflushed = open(&disk, None).unwrap().anchors()[0];
    assert!(open(&disk, Some(unflushed)).is_ok());
}

#[test]
fn a_layer_takes_only_its_own_later_anchors() {
    let mut layer = Layer::Vault { key: KEY, anchor: None };
    let anchor = Anchor { vault: layer.id(), session: 1, sequence: 5 };
    for new in
        [anchor, Anchor { sequence: 4, ..anchor }, Anchor { vault: 1, sequence: 6, ..anchor }]
    {
        layer.advance(new);
        assert_eq!(layer.anchor(), Some(anchor));
    }
}

#[test]
fn a_wrong_key_or_a_wrong_disk_is_refused_and_nothing_is_written() {
    for kinds in STACKS {
        let stack = Stack::new(kinds, 1);
        let disk = stack.format(at(4)).0.copy();
        for depth in 0..kinds.len() {
            let mut wrong = stack.clone();
            wrong.0[depth] = Stack::new(kinds, 2).0.remove(depth);
            assert!(alarm(wrong.open(&disk, Access::Direct)).contains("key"));
        }
        assert!(stack.open(&disk, Access::Direct).is_ok());
        assert_eq!(disk.time(), 0);
        for size in [0, 512, at(1), at(2), disk.size()] {
            let blank = Disk::new(size);
            assert!(alarm(stack.open(&blank, Access::Direct)).contains("no header"));
            assert_eq!(blank.time(), 0);
        }
        disk.0.borrow_mut().size -= 512;
        if kinds.contains(&Kind::Vault) {
            assert!(alarm(stack.open(&disk, Access::Direct)).contains("cut short"));
        }
    }
}
