//! What release 0.1 stored must open in every later one, so the fixtures are never made again.

use ssc_volume::guard::Manifest;

use crate::*;

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The vault has had two sessions. Its first two writes are under the tree, and its last is in the
/// journal.
#[test]
fn stored_volumes_open() {
    const SIZE: usize = 142 * BLOCK + SECTOR;
    let mut expected = vec![0; SIZE];
    for (offset, byte) in [(SECTOR, 1), (SIZE - SECTOR, 2), (7 * BLOCK, 3)] {
        expected[offset..][..SECTOR].fill(byte);
    }
    for (name, stored_size) in [("crypt", 586_240), ("vault", 708_608)] {
        let stack = Stack(vec![serde_json::from_slice(&fixture(&format!("{name}.json"))).unwrap()]);
        // Each sector that is not a hole, after its offset.
        let sector = |entry: &[u8]| {
            (u64::from_be_bytes(entry[..8].try_into().unwrap()), entry[8..].try_into().unwrap())
        };
        let disk = Disk::holding(
            stored_size,
            fixture(&format!("{name}.sectors")).chunks(8 + SECTOR).map(sector).collect(),
        );
        let mut volume = stack.open(&disk, Access::Journalled).unwrap();
        assert_eq!((volume.size(), stack.size_at(0, SIZE as u64)), (SIZE as u64, stored_size));
        assert!(read(&mut volume, 0, SIZE).unwrap() == expected, "{name}");
        assert!(stack.0[0].anchor().is_none_or(|anchor| anchor.vault == stack.0[0].id()));
    }
}

#[test]
fn a_stored_manifest_guards() {
    let (mut guard, image) = guard::guarded();
    guard.manifest = Manifest::decode(&fixture("guard.manifest")).unwrap();
    assert!(read(&mut guard, 0, image.len()).unwrap() == image);
    for (block, file) in [(1, "/etc/passwd"), (3, "/bin/sh"), (5, "/etc/passwd")] {
        assert!(alarm(guard.write(at(block), &[0; BLOCK])).starts_with(file));
    }
}

/// Both ends of vector 10, which is sector 255 after the header.
#[test]
fn sectors_are_those_of_ieee_1619() {
    let key = "2718281828459045235360287471352662497757247093699959574966967627\
               3141592653589793238462643383279502884197169399375105820974944592";
    let (key, mut disk) = (crypt::Key(hex::FromHex::from_hex(key).unwrap()), Disk::new(1 << 20));
    let plain: Vec<u8> = (0..=255).cycle().take(2 * SECTOR).collect();
    crypt::Crypt::format(disk.clone(), &key).unwrap().write(254 * 512, &plain).unwrap();
    let stored = hex::encode(read(&mut disk, crypt::HEADER + 255 * 512, SECTOR).unwrap());
    assert!(stored.starts_with("1c3b3a102f770386e4836c99e370cf9bea00803f5e482357a4ae12d414a3e63b"));
    assert!(stored.ends_with("c4f36ffda9fcea70b9c6e693e148c151"));
}
