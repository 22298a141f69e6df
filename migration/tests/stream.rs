//! The format, and all that can be done to a stream without its key.

use ssc_crypto::{Nonce, SecretKey, TAG};
use ssc_migration::{
    Baseline, CHUNK, Chunks, Error, Frames, Header, Manifest, PAGE, Reader, State, Writer,
};
use ssc_proto::save::SaveKey;

const HEADER: usize = 76;
const STORED: usize = 4 + CHUNK + TAG;
const MANIFEST: &str = r#"{
    "time": 1, "features": [3], "baseline": [{"start": 0, "end": 8192}, {"start": 9000, "end": 9001}],
    "spec": {
        "name": "web", "role": "udomu", "memory_mib": 32, "vcpus": 1, "boot": "grub", "vifs": [],
        "disks": [{"vdev": "xvda", "volume": "root", "writable": true, "cdrom": false}],
        "on_poweroff": "destroy", "on_reboot": "restart", "on_crash": "destroy", "on_watchdog": "destroy"
    },
    "addresses": [], "stamps": [], "traps": [2], "rights": [{"sd": "scan", "vm": "web", "rights": ["VCPU"]}]
}"#;

type Machine = (Manifest, State);
type Window = (u64, u64, u64, Vec<u8>);

/// Its seed is all zero.
fn tenant() -> SecretKey {
    let text = format!("MC4CAQAwBQYDK2VwBCIEI{}", "A".repeat(43));
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{text}\n-----END PRIVATE KEY-----\n");
    SecretKey::from_pem(pem.as_bytes()).unwrap()
}

fn machine() -> Machine {
    let manifest: Manifest = serde_json::from_str(MANIFEST).unwrap();
    assert_eq!(manifest.baseline, Baseline(vec![0..8192, 9000..9001]));
    (manifest, State { vcpus: b"vcpus".into(), vtpm: b"vtpm".into() })
}

fn with_vcpus(size: usize) -> Machine {
    let (manifest, state) = machine();
    (manifest, State { vcpus: vec![9; size], ..state })
}

fn write((manifest, state): &Machine, windows: &[Window]) -> Vec<u8> {
    let (key, mut bytes) = (SaveKey::derive(&tenant(), Nonce([1; 32])), Vec::new());
    let header = Header::fresh(&key);
    let mut writer = Writer::new(&mut bytes, &header, &header.key(&key), manifest).unwrap();
    for &(first, ram, data, ref pages) in windows {
        writer.put(&Frames { first, ram, zero: 0, data, pages }).unwrap();
    }
    writer.finish(state).unwrap();
    bytes
}

fn read_as(tenant: &SecretKey, bytes: &[u8]) -> Result<(Machine, Vec<Window>), Error> {
    let chunks = Chunks::new(bytes)?;
    let key = chunks.header.key(&SaveKey::derive(tenant, chunks.header.label));
    let ((manifest, mut reader), mut windows) = (Reader::new(chunks, &key, false)?, Vec::new());
    while let Some(Frames { first, ram, data, pages, .. }) = reader.frames()? {
        windows.push((first, ram, data, pages.to_vec()));
    }
    Ok(((manifest, reader.finish()?.0), windows))
}

fn error(bytes: &[u8]) -> String {
    read_as(&tenant(), bytes).map(drop).unwrap_err().to_string()
}

fn small() -> [Window; 2] {
    [(0, !0, 4, vec![7; PAGE]), (128, 1, 0, vec![])]
}

fn large() -> Vec<Window> {
    (0..3).map(|n| (64 * n, !0, !0, vec![n as u8 + 1; 64 * PAGE])).collect()
}

#[test]
fn the_first_format_opens_and_only_with_its_tenants_key() {
    let stored = include_bytes!("version-1.save");
    assert_eq!(read_as(&tenant(), stored).unwrap(), (machine(), small().into()));
    assert!(matches!(read_as(&SecretKey::generate(), stored), Err(Error::WrongKey)));
}

#[test]
fn a_stream_of_any_length_comes_back_whole() {
    let fixed = write(&machine(), &[]).len() - HEADER - 4 - TAG;
    for spare in [0, 1, 2] {
        let machine = with_vcpus(CHUNK - fixed + 4 + spare);
        for windows in [vec![], large()] {
            assert_eq!(
                read_as(&tenant(), &write(&machine, &windows)).unwrap(),
                (machine.clone(), windows)
            );
        }
    }
}

#[test]
fn every_flipped_bit_and_every_cut_is_refused() {
    let (bytes, tenant) = (write(&machine(), &small()), tenant());
    for at in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(read_as(&tenant, &flipped).is_err(), "{at}");
        assert!(matches!(read_as(&tenant, &bytes[..at]), Err(Error::CutShort)), "{at}");
    }
}

#[test]
fn a_chunk_fits_only_its_own_place_in_its_own_stream() {
    let (one, other) = (write(&machine(), &large()), write(&machine(), &large()));
    let [ours, theirs] = [&one, &other].map(|all| all[HEADER..].chunks(STORED).collect::<Vec<_>>());
    let of = |chunks: &[&[u8]]| [&one[..HEADER], &chunks.concat()].concat();
    assert_eq!(of(&[ours[0], ours[1], ours[2], ours[3]]), one);
    assert!(error(&of(&[ours[0], ours[2], ours[1], ours[3]])).contains("chunk 1 is"));
    assert!(error(&of(&[ours[0], ours[1], theirs[2], ours[3]])).contains("chunk 2 is"));
    assert!(error(&of(&[ours[0], ours[1], ours[3]])).contains("chunk 2 is"));
    assert!(error(&of(&ours[..3])).contains("cut short"));
    let mut called_last = of(&ours[..2]);
    called_last[HEADER + STORED] |= 0x80;
    assert!(error(&called_last).contains("chunk 1 is"));
}

#[test]
fn what_its_own_tenant_could_forge_is_bounded() {
    let hole = |first| (first, 0, 0, vec![]);
    for windows in [
        vec![hole(1)],
        vec![hole(64), hole(64)],
        vec![hole(1 << 36)],
        vec![(0, 2, 1, vec![0; PAGE])],
    ] {
        assert!(error(&write(&machine(), &windows)).contains("its memory"));
    }
    assert!(error(&write(&machine(), &[(0, 3, 3, vec![0; PAGE])])).contains("its end"));
    let vast = with_vcpus(3 << 20);
    assert!(error(&write(&vast, &[])).contains("its vCPU state"));
    assert!(error(b"SSCSAVE\0\0\0\0\x02").contains("format 2"));
    assert!(error(b"ELF").contains("not an SSC save"));
}
