//! Saves and checkpoints. Sdom0 could give the input as a stream, and a tenant could seal it in one.

use ssc_crypto::{Nonce, SymmetricKey};
use ssc_migration::{Chunks, Error, Frames, Header, PAGE, Reader, WINDOW, disks};
use ssc_xen::loadable_vcpus;

const KEY: SymmetricKey = SymmetricKey([7; 32]);
const HEADER: Header = Header { label: Nonce([1; 32]), id: Nonce([2; 32]) };
const LAST_CHUNK: u32 = 1 << 31;
const MANIFEST: &str = r#"{"time":1,"features":[3],"baseline":[{"start":0,"end":8192}],
"spec":{"name":"web","memory_mib":32,"vcpus":1,"boot":"grub","vifs":[{"mac":"00:16:3e:00:00:01"}],
"disks":[{"vdev":"xvda","volume":"root","writable":true,"cdrom":false,"through":["vault"]}],
"on_poweroff":"destroy","on_reboot":"restart","on_crash":"destroy","on_watchdog":"destroy"},
"addresses":[],"stamps":[],"traps":[2],"rights":[{"sd":"scan","vm":"web","rights":["VCPU"]}]}"#;

fn sealed(plain: &[u8]) -> Vec<u8> {
    let start = [HEADER.encode(), (LAST_CHUNK | plain.len() as u32).to_be_bytes().into()].concat();
    let mut text = plain.to_vec();
    let tag = KEY.sealer().seal(0, &start, &mut text);
    [start, text, tag.into()].concat()
}

fn machine(stream: &[u8]) -> Result<bool, Error> {
    let (manifest, mut reader) = Reader::new(Chunks::new(stream)?, &KEY, false)?;
    while let Some(frames) = reader.frames()? {
        assert!(frames.first < Frames::LIMIT && frames.first % WINDOW == 0);
        assert_eq!(frames.pages.len(), frames.data.count_ones() as usize * PAGE);
        assert_eq!((frames.data | frames.zero) & !frames.ram, 0);
        manifest.baseline.differs(&frames);
        let next = manifest.baseline.window_after(frames.first, u64::MAX);
        assert!(next.is_none_or(|next| next > frames.first));
    }
    let Ok(vcpus) = loadable_vcpus(&reader.finish()?.0.vcpus) else { return Ok(false) };
    assert_eq!(loadable_vcpus(&vcpus).unwrap(), vcpus);
    Ok(manifest.spec.check().is_ok())
}

fn blocks(stream: &[u8]) -> Result<(), Error> {
    let put = |(): &mut (), disk: &disks::Disk, block: disks::Block| {
        assert!(block.bytes.len() as u64 <= disk.size - block.number * disks::BLOCK);
        Ok(())
    };
    disks::read(Chunks::new(stream)?, &KEY, |_| Ok(()), put)
}

pub fn run(input: &[u8]) -> bool {
    let unkeyed = [&HEADER.encode(), input].concat();
    assert!(machine(input).is_err() && machine(&unkeyed).is_err() && blocks(&unkeyed).is_err());
    let stream = sealed(input);
    machine(&stream).unwrap_or(false) | blocks(&stream).is_ok()
}

fn part(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// Xen's header, a CPU, its APIC and that one's registers, MTRRs, and the end.
fn vcpus() -> Vec<u8> {
    let record = |kind: u8, length: usize, fields: &[(usize, u64)]| {
        let mut body = vec![0; length];
        for (at, value) in fields {
            body[*at..][..8].copy_from_slice(&value.to_le_bytes());
        }
        [&[kind, 0, 0, 0][..], &(length as u32).to_le_bytes(), &body].concat()
    };
    [
        record(1, 24, &[]),
        record(2, 1032, &[(888, 0xa9b), (912, 0x8b)]),
        record(5, 24, &[(0, 0xfee0_0900), (8, 16 << 32)]),
        record(6, 1024, &[]),
        record(14, 240, &[(224, 0x508)]),
        record(0, 0, &[]),
    ]
    .concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let words = |words: &[u64]| words.iter().flat_map(|word| word.to_be_bytes()).collect();
    let machine = |memory: Vec<u8>| {
        [part(MANIFEST.as_bytes()), memory, words(&[u64::MAX]), part(&vcpus()), part(b"")].concat()
    };
    let list = part(br#"[{"vdev":"xvda","size":65540}]"#);
    vec![
        machine(words(&[0, 3, 1, 0, 128, 1, 0, 0])),
        machine([words(&[64, 1, 0, 1]), vec![7; PAGE]].concat()),
        [list, vec![0], words(&[1]), part(b"tail"), vec![u8::MAX]].concat(),
    ]
}
