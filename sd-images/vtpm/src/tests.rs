//! Against the real swtpm.

use std::io;

use ssc_crypto::Digest;
use ssc_proto::vtpm::{Endorsement, events};
use ssc_volume::Device;

use crate::shelf::Shelf;
use crate::swtpm::{self, Swtpm, code, encode};
use crate::tpm::{Tpm, bytes, manufacture, sized};

const INDEX: u32 = 0x0100_0001;

/// It fails each write after its first `writes`.
#[derive(Clone)]
struct Disk {
    bytes: Vec<u8>,
    writes: usize,
}

impl Device for Disk {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        buffer.copy_from_slice(&self.bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.writes = self.writes.checked_sub(1).ok_or(io::ErrorKind::BrokenPipe)?;
        self.bytes[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn reopen(disk: &Disk) -> anyhow::Result<Shelf<Disk>> {
    Shelf::open(disk.clone(), || panic!("a second TPM was made"))
}

#[test]
fn a_crash_leaves_the_old_state_or_the_new() {
    for (writes, kept) in [(2, b"old"), (3, b"old"), (4, b"new")] {
        let made = || Ok((Endorsement { rsa: vec![1], ecc: vec![2] }, b"old".into()));
        let mut shelf = Shelf::open(Disk { bytes: vec![0; 1 << 20], writes }, made).unwrap();
        assert_eq!(shelf.store(b"new".into()).is_ok(), kept == b"new");
        let Shelf { state, is_new, .. } = reopen(&shelf.device).unwrap();
        assert_eq!((&state[..], is_new), (&kept[..], kept == b"old"));
    }
}

#[test]
fn the_first_format_opens_and_no_other_is_overwritten() {
    let mut disk = Disk { bytes: vec![0; 1 << 20], writes: 3 };
    disk.write(0, b"SSCVTPM1\x01").unwrap();
    disk.write(0x41000, b"\0\0\0\x01r\0\0\0\x01e\0\0\0\x05state").unwrap();
    let Shelf { endorsement: Endorsement { rsa, ecc }, state, .. } = reopen(&disk).unwrap();
    assert_eq!([rsa, ecc, state], [&b"r"[..], b"e", b"state"]);
    disk.write(0, b"SSCVTPM2").unwrap();
    assert!(reopen(&disk).is_err());
}

#[test]
fn only_whole_commands_at_locality_0_pass() {
    let command = encode(0x17b, &[], &[0, 8]);
    assert_eq!(swtpm::message(&[&command[..], b"stale"].concat()), Some(&command[..]));
    for bad in ["8001 00000009 0000017b", "8001 0000000b 0000017b", "0000 00080400 0000000a"] {
        assert_eq!(swtpm::message(&bytes(bad)), None, "{bad}");
    }
}

#[test]
fn a_guest_finds_its_measurement_and_no_lockout_but_by_wrong_guesses() {
    let temporary = tempfile::tempdir().unwrap();
    let (folder, events) = (temporary.path(), events(Digest([1; 32]), None, "quiet"));
    let (_, state) = manufacture(folder).unwrap();
    let mut tpm = Tpm::power_on(folder, &state, &events).unwrap();
    let mut ask = |command: &[u8]| tpm.execute(command).unwrap();
    let pcr_4 = |bank| encode(0x17e, &[], &bytes(&format!("00000001 {bank} 03100000")));
    assert!(ask(&pcr_4("000b")).ends_with(&Digest::of(&[[0; 32], [1; 32]].concat()).0));
    assert!(ask(&pcr_4("0004")).ends_with(&bytes("03000000 00000000")));
    assert_ne!(code(&ask(&encode(0x124, &[0x4000_000c], &[]))), 0, "the EK's seed was changed");

    // Two indices whose passwords are guarded against guessing. Only the first has the empty one.
    for (index, password) in [(INDEX, &b""[..]), (INDEX + 1, b"secret")] {
        let public = sized(&bytes(&format!("{index:08x} 000b 00040004 0000 0001")));
        let define = encode(0x12a, &[0x4000_0001], &[sized(password), public].concat());
        assert_eq!(code(&ask(&define)), 0);
    }
    let write = |index| encode(0x137, &[index, index], &bytes("0001 07 0000"));
    let failures = |state: &[u8]| {
        let counter = bytes("00000006 0000020e 00000001");
        let mut tpm = Swtpm::start(&folder.join("next"), Some(state)).unwrap();
        *tpm.run(0x17a, &[], &counter).unwrap().last().unwrap()
    };
    let mut bare = Swtpm::start(&folder.join("bare"), Some(&tpm.state().unwrap())).unwrap();
    let codes = [(); 2].map(|()| code(&bare.exchange(&write(INDEX)).unwrap()));
    assert_eq!((codes[1], failures(&bare.state().unwrap())), (0, 1), "swtpm counts a cut");

    for _ in 0..2 {
        assert_eq!(code(&tpm.execute(&write(INDEX)).unwrap()), 0);
        assert_eq!(failures(&tpm.state().unwrap()), 0);
    }
    assert_ne!(code(&tpm.execute(&write(INDEX + 1)).unwrap()), 0);
    assert_eq!(failures(&tpm.state().unwrap()), 1);
}

#[test]
fn a_resumed_tpm_keeps_its_pcrs_and_a_damaged_one_is_refused() {
    let temporary = tempfile::tempdir().unwrap();
    let (folder, events) = (temporary.path(), events(Digest([1; 32]), None, ""));
    let mut tpm = Tpm::power_on(folder, &manufacture(folder).unwrap().1, &events).unwrap();
    let (volatile, state) = (tpm.volatile_state().unwrap(), tpm.state().unwrap());
    drop(tpm);
    let pcr_4 = encode(0x17e, &[], &bytes("00000001 000b 03100000"));
    let read = Tpm::resume(folder, &state, &volatile).unwrap().execute(&pcr_4).unwrap();
    assert!(read.ends_with(&Digest::of(&[[0; 32], [1; 32]].concat()).0));
    assert!(Tpm::resume(folder, &state, &volatile[..100]).is_err());
}
