//! What a TPM's maker and a machine's firmware would do, and a guest's commands after them.

use std::path::Path;

use anyhow::{Context, Result};
use ssc_proto::vtpm::{Endorsement, Events};

use crate::swtpm::{self, Swtpm};

const EVICT_CONTROL: u32 = 0x120;
const HIERARCHY_CONTROL: u32 = 0x121;
const PCR_ALLOCATE: u32 = 0x12b;
const CREATE_PRIMARY: u32 = 0x131;
const PCR_EXTEND: u32 = 0x182;
const OWNER: u32 = 0x4000_0001;
const ENDORSEMENT: u32 = 0x4000_000b;
const PLATFORM: u32 = 0x4000_000c;
const BAD_TAG: u32 = 0x1e;
const RETRY: u32 = 0x922;

/// Of SHA-1, SHA-256, SHA-384 and SHA-512. A bank that is left unextended could be made to say anything.
const ONLY_SHA256: &str = "00000004 000403000000 000b03ffffff 000c03000000 000d03000000";
/// The middle of the TCG's templates L-1 and L-2: SHA-256, attributes, policy, AES-128-CFB, no scheme.
const EK: &str = "000b 000300b2 0020 \
    837197674484b3f81a90cc8d46a5d724fd52d76e06520b64f2a1da1b331469aa 000600800043 0010";

pub fn bytes(spaced_hex: &str) -> Vec<u8> {
    hex::decode(spaced_hex.replace(' ', "")).expect("it is a constant")
}

pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// Returns the keys and the state of a new TPM.
pub fn manufacture(folder: &Path) -> Result<(Endorsement, Vec<u8>)> {
    let mut tpm = Swtpm::start(folder, None)?;
    tpm.run(PCR_ALLOCATE, &[PLATFORM], &bytes(ONLY_SHA256))?;
    let rsa = [bytes(&format!("0001 {EK} 0800 00000000")), sized(&[0; 256])];
    let ecc = [bytes(&format!("0023 {EK} 0003 0010")), sized(&[0; 32]), sized(&[0; 32])];
    let rsa = make_key(&mut tpm, &rsa.concat(), 0x8101_0001)?;
    let ecc = make_key(&mut tpm, &ecc.concat(), 0x8101_0002)?;
    tpm.shut_down()?;
    Ok((Endorsement { rsa, ecc }, tpm.state()?))
}

fn make_key(tpm: &mut Swtpm, template: &[u8], persistent: u32) -> Result<Vec<u8>> {
    let parameters = [sized(&[0; 4]), sized(template), vec![0; 6]].concat();
    let response = tpm.run(CREATE_PRIMARY, &[ENDORSEMENT], &parameters)?;
    let (&[a, b, c, d, .., high, low], public) =
        response.split_first_chunk::<10>().context("the new key is cut short")?;
    tpm.run(EVICT_CONTROL, &[OWNER, u32::from_be_bytes([a, b, c, d])], &persistent.to_be_bytes())?;
    let public = public.get(..u16::from_be_bytes([high, low]).into());
    Ok(sized(public.context("the new key is cut short")?))
}

pub struct Tpm(Swtpm);

impl Tpm {
    pub fn power_on(folder: &Path, state: &[u8], events: &Events) -> Result<Self> {
        let mut tpm = Swtpm::start(folder, Some(state))?;
        for (pcr, digest) in events {
            let one_sha256 = [&bytes("00000001 000b")[..], &digest.0].concat();
            tpm.run(PCR_EXTEND, &[(*pcr).into()], &one_sha256)?;
        }
        // With it a guest could change the EK, or the banks.
        tpm.run(HIERARCHY_CONTROL, &[PLATFORM], &[&PLATFORM.to_be_bytes()[..], &[0]].concat())?;
        Ok(Self(tpm))
    }

    /// As it was, with its PCRs, sessions and loaded keys.
    pub fn resume(folder: &Path, state: &[u8], volatile: &[u8]) -> Result<Self> {
        Swtpm::resume(folder, state, volatile).map(Self)
    }

    pub fn volatile_state(&mut self) -> Result<Vec<u8>> {
        self.0.volatile_state()
    }

    /// Store the state before the guest has the response.
    pub fn execute(&mut self, buffer: &[u8]) -> Result<Vec<u8>> {
        let Some(command) = swtpm::message(buffer) else {
            return Ok(swtpm::encode(BAD_TAG, &[], &[]));
        };
        let response = self.0.exchange(command)?;
        if swtpm::code(&response) != RETRY {
            return Ok(response);
        }
        // The TPM has noted that it is about to check a password, so that it can count a cut in
        // its power as a wrong guess. Here no guess is answered before it is stored, and that rule
        // would only lock out a guest that is destroyed a few times. So the note is cleared.
        let response = self.0.exchange(command)?;
        self.0.shut_down().map(|()| response)
    }

    pub fn state(&self) -> Result<Vec<u8>> {
        Ok(self.0.state()?)
    }
}
