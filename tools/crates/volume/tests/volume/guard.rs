//! Protected parts are read only as they were hashed, and are never changed.

use ssc_volume::guard::{Guard, INODE, Manifest};

use crate::*;

const INODE_AT: usize = BLOCK + 256;

/// `/etc/passwd` has an inode and block 5, and `/bin/sh` has block 3. They are added out of order.
pub fn guarded() -> (Guard<Disk>, Vec<u8>) {
    let (mut below, mut manifest, image) =
        (Disk::new(at(8)), Manifest::default(), Random(6).bytes(8 * BLOCK));
    below.write(0, &image).unwrap();
    for (file, offset, length) in [
        ("/etc/passwd", 5 * BLOCK, BLOCK),
        ("/etc/passwd", INODE_AT, INODE),
        ("/bin/sh", 3 * BLOCK, BLOCK),
    ] {
        manifest.add(file, offset as u64, &image[offset..][..length]);
    }
    (Guard { below, manifest }, image)
}

#[test]
fn a_changed_block_is_not_read_even_in_part() {
    let (mut guard, image) = guarded();
    guard.manifest.add("/nested", at(3) + 512, &image[3 * BLOCK + 512..][..512]);
    let sectors = || (0..image.len()).step_by(SECTOR);
    assert!(sectors().all(
        |offset| read(&mut guard, offset as u64, SECTOR).unwrap() == image[offset..][..SECTOR]
    ));
    guard.below.flip(at(4) - 1);
    for offset in sectors() {
        match read(&mut guard, offset as u64, SECTOR) {
            outcome if offset / BLOCK == 3 => {
                assert!(alarm(outcome).starts_with("/bin/sh has been changed"))
            }
            outcome => assert!(outcome.is_ok()),
        }
    }
    alarm(read(&mut guard, 0, image.len()));
}

#[test]
fn a_write_passes_only_if_it_changes_nothing_protected() {
    let (mut guard, mut image) = guarded();
    image[4 * BLOCK] ^= 1;
    guard.write(0, &image).unwrap();
    guard.write(at(6), &[1; BLOCK]).unwrap();
    let time = guard.below.time();
    image[5 * BLOCK] ^= 1;
    assert!(alarm(guard.write(0, &image)).starts_with("/etc/passwd is protected"));
    alarm(guard.write(at(6) - 512, &[1; 1024]));
    assert_eq!(guard.below.time(), time);
}

#[test]
fn an_inodes_times_may_change_but_not_its_owner_or_blocks() {
    let (times_links_and_checksum, rest) =
        ([8, 12, 16, 26, 124], [0, 2, 4, 24, 32, 40, 99, 108, 120, 122]);
    for field in times_links_and_checksum.into_iter().chain(rest) {
        let (mut guard, mut image) = guarded();
        image[INODE_AT + field] ^= 1;
        assert_eq!(guard.write(at(1), &image[BLOCK..][..BLOCK]).is_err(), rest.contains(&field));
        guard.below.write(0, &image).unwrap();
        assert_eq!(read(&mut guard, at(1), SECTOR).is_err(), rest.contains(&field));
    }
}

#[test]
fn a_malformed_manifest_is_refused() {
    const PART: usize = 48;
    let (mut guard, image) = guarded();
    let good = guard.manifest.encode().unwrap();
    assert_eq!(Manifest::decode(&good).unwrap().files(), 2);
    let parts = good.len() - 3 * PART;
    for length in (0..good.len()).filter(|length| *length < parts || (length - parts) % PART != 0) {
        assert!(Manifest::decode(&good[..length]).is_err(), "{length}");
    }
    for index in 0..good.len() {
        let mut bad = good.clone();
        bad[index] ^= 0x80;
        let Ok(manifest) = Manifest::decode(&bad) else { continue };
        // The names, and the top of a part's offset, length and file, have no other valid value.
        assert!(
            index > parts && ![0, 8, 10, 12, 15].contains(&((index - parts) % PART)),
            "{index}"
        );
        guard.manifest = manifest;
        assert!(guard.write(0, &image).err().is_none_or(|error| is_tampering(&error)));
    }
}
