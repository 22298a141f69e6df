//! The kernel's text, compared with what it was at first sight.
//!
//! We keep a keyed hash of each block, not a copy. The kernel rewrites some instructions in normal
//! work, and says in its own tables which, so those are put in one form before hashing.

use std::hash::{BuildHasher, DefaultHasher, Hasher, RandomState};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::kallsyms::Symbols;
use crate::space::{Address, Space};
use crate::{Error, Finding, Kind, Result};

const BLOCK: usize = 256;
const CHUNK: usize = 1 << 20;
const MAX_TEXT: u64 = 64 << 20;
const MAX_SITES: usize = 1 << 17;
/// The longest instruction that the kernel patches.
const SITE: usize = 5;

pub const NOP2: [u8; 2] = [0x66, 0x90];
pub const NOP5: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x00];
const ENDBR: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const JMP8: u8 = 0xeb;
const JMP32: u8 = 0xe9;
/// The first byte of an instruction while the rest is being patched.
const INT3: u8 = 0xcc;

#[derive(Serialize, Deserialize)]
pub struct Text {
    start: Address,
    length: usize,
    /// In order of offset.
    sites: Vec<(u32, Site)>,
    /// Unknown to the guest, which therefore cannot aim at a collision.
    key: [u64; 2],
    hashes: Vec<u32>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Site {
    /// A static key: a no-op, or a jump this far from its start.
    Branch(i32),
    /// In effect a function pointer, so any value is honest.
    Call,
}

impl Text {
    pub fn learn(space: &mut Space, symbols: &Symbols) -> Result<Self> {
        let Range { start, end } = symbols.between("_stext", "_etext")?;
        let length = end.since(start);
        if length > MAX_TEXT {
            return Err(Error::TooMany("bytes of text"));
        }
        // The tables also list sites in code that was freed after the boot.
        let mut sites: Vec<_> = (sites(space, symbols)?.into_iter())
            .filter(|(address, _)| address.since(start) < length)
            .map(|(address, site)| (address.since(start) as u32, site))
            .collect();
        sites.sort_by_key(|(offset, _)| *offset);
        let key = [0, 1].map(|half| RandomState::new().hash_one(half));
        let mut text = Self { start, length: length as usize, sites, key, hashes: Vec::new() };
        text.hashes = text.hash(space)?;
        Ok(text)
    }

    pub fn check(&self, space: &mut Space) -> Result<Vec<Finding>> {
        let now = self.hash(space)?;
        let changed: Vec<_> =
            (0..now.len()).filter(|&n| now.get(n) != self.hashes.get(n)).collect();
        let finding = |run: &[usize]| {
            let start = self.start + (run[0] * BLOCK) as u64;
            let text = format!("kernel text has changed within the {} bytes at", run.len() * BLOCK);
            Finding::new(Kind::TextChanged, start.0, text).at(start)
        };
        Ok(changed.chunk_by(|a, b| a + 1 == *b).map(finding).collect())
    }

    fn hash(&self, space: &mut Space) -> Result<Vec<u32>> {
        let mut keyed = DefaultHasher::new();
        self.key.iter().for_each(|half| keyed.write_u64(*half));
        let mut hashes = Vec::with_capacity(self.length.div_ceil(BLOCK));
        for start in (0..self.length).step_by(CHUNK) {
            // With margins, so that a site on the chunk's edge is seen whole.
            let end = self.length.min(start + CHUNK);
            let (from, to) = (start.saturating_sub(SITE), self.length.min(end + SITE));
            let mut bytes = space.bulk(self.start + from as u64, to - from)?;
            let first = self.sites.partition_point(|(offset, _)| (*offset as usize) < from);
            for &(offset, site) in self.sites[first..].iter().take_while(|s| (s.0 as usize) < end) {
                if let Some(code) = bytes[offset as usize - from..].first_chunk_mut() {
                    site.normalise(code);
                }
            }
            hashes.extend(bytes[start - from..end - from].chunks(BLOCK).map(|block| {
                let mut hasher = keyed.clone();
                hasher.write(block);
                hasher.finish() as u32
            }));
        }
        Ok(hashes)
    }
}

impl Site {
    /// Turns any honest form of the instruction into a no-op, and leaves other bytes to be noticed.
    fn normalise(self, code: &mut [u8; SITE]) {
        let Self::Branch(distance) = self else {
            *code = NOP5;
            return;
        };
        let is =
            |form: &[u8]| [form[0], INT3].contains(&code[0]) && code[1..].starts_with(&form[1..]);
        let [a, b, c, d] = distance.wrapping_sub(5).to_le_bytes();
        let short = i8::try_from(distance.wrapping_sub(2));
        if is(&NOP5) || is(&[JMP32, a, b, c, d]) {
            *code = NOP5;
        } else if is(&NOP2) || short.is_ok_and(|short| is(&[JMP8, short as u8])) {
            code[..2].copy_from_slice(&NOP2);
        }
    }
}

fn sites(space: &mut Space, symbols: &Symbols) -> Result<Vec<(Address, Site)>> {
    let mut sites = Vec::new();
    for entry in entries(symbols.between("__start___jump_table", "__stop___jump_table")?, 16)? {
        let (code, target) = (relative(space, entry)?, relative(space, entry + 4)?);
        sites.push((code, Site::Branch(target.since(code) as i32)));
    }
    let calls = symbols.between("__start_static_call_sites", "__stop_static_call_sites")?;
    for entry in entries(calls, 8)? {
        sites.push((relative(space, entry)?, Site::Call));
    }
    // The trampolines of static calls; and the empty functions that exist for BPF security
    // programs to attach to, as systemd's does some way into every boot.
    for start in symbols.starting("__SCT__").chain(symbols.starting("bpf_lsm_")).take(MAX_SITES) {
        let skip = match space.array(start) {
            Ok(ENDBR) => ENDBR.len() as u64,
            Ok(_) | Err(Error::Unmapped(_)) => 0,
            Err(error) => return Err(error),
        };
        sites.push((start + skip, Site::Call));
    }
    Ok(sites)
}

fn entries(table: Range<Address>, size: u64) -> Result<impl Iterator<Item = Address>> {
    match table.end.since(table.start) / size {
        count if count > MAX_SITES as u64 => Err(Error::TooMany("patch sites")),
        count => Ok((0..count).map(move |index| table.start + index * size)),
    }
}

/// Follows a 32-bit offset from its own address.
fn relative(space: &mut Space, field: Address) -> Result<Address> {
    Ok(field + space.u32(field)? as i32 as u64)
}
