//! The boot stage's part. It has no TPM tools, so it speaks to the device itself.

use std::io::{self, Read, Write};

use ssc_crypto::{Digest, PublicKey};

use crate::{pcr, tpm};

const NO_SESSIONS: u16 = 0x8001;
const SESSIONS: u16 = 0x8002;
const PCR_EXTEND: u32 = 0x182;
const PCR_READ: u32 = 0x17e;
/// `TPM_RS_PW`, with no nonce, attributes or password.
const EMPTY_PASSWORD: [u8; 9] = [0x40, 0, 0, 9, 0, 0, 0, 0, 0];
const HEADER_SIZE: usize = 10;

/// Binds domB's key to this boot. `tpm` is `/dev/tpm0` or `/dev/tpmrm0`, open to read and write.
pub fn record_domb_key(tpm: &mut (impl Read + Write), key: &PublicKey) -> io::Result<()> {
    for event in pcr::key_events(key) {
        extend(tpm, pcr::DOMB_KEY, &event)?;
    }
    // A TPM ignores an extension of a bank that is switched off, and reports success.
    let reply = run(tpm, NO_SESSIONS, PCR_READ, &pcr::selection(&[pcr::DOMB_KEY]))?;
    if !reply.ends_with(&pcr::after_recording(key).0) {
        return Err(io::Error::other(format!(
            "PCR {} did not take domB's key: enable the TPM's SHA-256 bank, and have the firmware \
             start this image with no boot loader in between",
            pcr::DOMB_KEY
        )));
    }
    Ok(())
}

fn extend(tpm: &mut (impl Read + Write), pcr: u8, event: &Digest) -> io::Result<()> {
    let body = [
        &u32::from(pcr).to_be_bytes()[..],
        &(EMPTY_PASSWORD.len() as u32).to_be_bytes(),
        &EMPTY_PASSWORD,
        &1u32.to_be_bytes(),
        &tpm::SHA256.to_be_bytes(),
        &event.0,
    ];
    run(tpm, SESSIONS, PCR_EXTEND, &body.concat()).map(drop)
}

fn run(tpm: &mut (impl Read + Write), tag: u16, code: u32, body: &[u8]) -> io::Result<Vec<u8>> {
    let size = (HEADER_SIZE + body.len()) as u32;
    let command = [&tag.to_be_bytes()[..], &size.to_be_bytes(), &code.to_be_bytes(), body];
    // The device takes a command in one write, and gives the reply in one read.
    tpm.write_all(&command.concat())?;
    let mut reply = [0; 4096];
    let length = tpm.read(&mut reply)?;
    match reply[..length].split_first_chunk::<HEADER_SIZE>() {
        Some(([.., 0, 0, 0, 0], body)) => Ok(body.to_vec()),
        Some((&[.., a, b, c, d], _)) => Err(io::Error::other(format!(
            "the TPM refused command {code:#x} with code {:#x}",
            u32::from_be_bytes([a, b, c, d])
        ))),
        None => Err(io::Error::other(format!("the TPM's reply to command {code:#x} is cut short"))),
    }
}
