//! Left alone, each stack is a plain disk.

use ssc_volume::is_zero;
use ssc_volume::vault::Vault;

use crate::*;

#[test]
fn random_reads_and_writes_match_a_model() {
    const SIZE: usize = 300 * BLOCK + 3 * SECTOR;
    for kinds in STACKS {
        let (mut stack, mut random, mut model) = (Stack::new(kinds, 1), Random(1), vec![0; SIZE]);
        let (disk, mut volume) = stack.format(SIZE as u64);
        for step in 0..400 {
            let (offset, length) = random.span(SIZE, if step % 25 == 0 { SIZE } else { 5 * BLOCK });
            match random.below(16) {
                0 => {
                    volume.flush().unwrap();
                    stack.record(&volume.anchors());
                    let access = [Access::Journalled, Access::Direct][random.below(2)];
                    volume = stack.open(&disk, access).unwrap();
                }
                1..8 => assert!(
                    read(&mut volume, offset as u64, length).unwrap() == model[offset..][..length]
                ),
                _ => {
                    model[offset..][..length].copy_from_slice(&random.bytes(length));
                    volume.write(offset as u64, &model[offset..][..length]).unwrap();
                }
            }
        }
        assert_eq!(volume.size(), SIZE as u64);
        assert!(read(&mut volume, 0, SIZE).unwrap() == model, "{kinds:?}");
        let is_plain =
            |sector: &[u8; SECTOR]| sector[..4] != [0; 4] && sector[4..] == sector[..SECTOR - 4];
        assert!(!disk.0.borrow().sectors.values().any(is_plain));
    }
}

#[test]
fn holes_are_neither_stored_nor_visited() {
    for kinds in STACKS {
        let stack = Stack::new(kinds, 1);
        let (disk, mut volume) = stack.format(1 << 40);
        volume.write(at(5), &[1; BLOCK]).unwrap();
        volume.flush().unwrap();
        volume.write(1 << 39, &[2; BLOCK]).unwrap();
        assert_eq!(volume.next_data(at(6)).unwrap(), Some(1 << 39));
        volume.flush().unwrap();
        let mut volume = stack.open(&disk, Access::Journalled).unwrap();
        volume.write(1 << 30, &[3; BLOCK]).unwrap();
        let found = [0, at(5) + 512, at(6), 1 << 31, 3 << 38, 1 << 40]
            .map(|from| volume.next_data(from).unwrap());
        assert_eq!(
            found,
            [Some(at(5)), Some(at(5) + 512), Some(1 << 30), Some(1 << 39), None, None]
        );
        assert!(is_zero(&read(&mut volume, at(6), BLOCK).unwrap()));
        assert!(disk.0.borrow().sectors.len() * SECTOR < 32 * BLOCK);
    }
}

#[test]
fn a_volume_grows_with_zeroes_over_its_old_journal() {
    const OLD: usize = 139 * BLOCK + SECTOR;
    for (kinds, new) in
        STACKS.into_iter().flat_map(|kinds| [(kinds, OLD + SECTOR), (kinds, OLD + 30 * BLOCK)])
    {
        let (mut stack, mut random) = (Stack::new(kinds, 1), Random(2));
        let (disk, _) = stack.format(OLD as u64);
        let (from, mut model) = (OLD - 3 * BLOCK, random.bytes(3 * BLOCK));
        let mut volume = stack.open(&disk, Access::Journalled).unwrap();
        volume.write(from as u64, &model).unwrap();
        volume.flush().unwrap();
        stack.record(&volume.anchors());
        alarm(volume.grow(OLD as u64 + at(30)));

        disk.0.borrow_mut().size = stack.size_at(0, new as u64);
        let start = disk.time();
        volume.grow(new as u64).unwrap();
        model.resize(new - from, 0);
        for time in start..=disk.time() {
            let disk = disk.crashed(time, disk::Loss::SomeSectors, &mut random);
            let mut volume = stack.open(&disk, Access::Journalled).unwrap();
            volume.grow(new as u64).unwrap();
            assert!(read(&mut volume, from as u64, model.len()).unwrap() == model);
        }

        let model = random.bytes(model.len());
        volume.write(from as u64, &model).unwrap();
        let mut volume = stack.open(&disk, Access::Journalled).unwrap();
        assert_eq!(volume.size(), new as u64);
        assert!(read(&mut volume, from as u64, model.len()).unwrap() == model);
    }
}

#[test]
fn a_vault_keeps_within_its_size_and_its_tree() {
    let disk = Disk::new(u64::MAX);
    for size in [0, 1000, vault::MAX_SIZE + 512, u64::MAX - 511] {
        assert!(Vault::format(disk.clone(), &KEY, size).is_err());
    }
    assert_eq!(disk.time(), 0);
    let mut vault = Vault::format(disk.clone(), &KEY, 512).unwrap();
    assert!(vault.write(0, &[1; 1024]).is_err() && vault.grow(vault::MAX_SIZE + 512).is_err());
    vault.grow(vault::MAX_SIZE).unwrap();
    vault.write(vault::MAX_SIZE - 512, &[1; 512]).unwrap();
    vault.close().unwrap();
    let mut vault = Vault::open(disk, &KEY, None, Access::Direct).unwrap();
    assert_eq!(read(&mut vault, vault::MAX_SIZE - 512, 512).unwrap(), [1; 512]);
}

#[test]
fn formatting_again_gives_an_empty_vault() {
    let disk = Disk::new(1 << 20);
    Vault::format(disk.clone(), &KEY, at(1)).unwrap().write(0, &[1; BLOCK]).unwrap();
    assert_eq!(Vault::format(disk, &KEY, at(2)).unwrap().size(), at(2));
}

#[test]
fn the_same_block_is_never_stored_alike_even_after_a_rollback() {
    let stack = Stack::new(&[Kind::Vault], 1);
    let (blank, _) = stack.format(at(2));
    let mut stored = std::collections::BTreeSet::new();
    for mut disk in [blank.copy(), blank.copy()] {
        stack.open(&disk, Access::Direct).unwrap().write(0, &[0; 2 * BLOCK]).unwrap();
        stored.extend([12, 13].map(|block| read(&mut disk, at(block), BLOCK).unwrap()));
    }
    assert_eq!(stored.len(), 4);
}
