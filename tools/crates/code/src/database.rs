//! Reads databases, and finds a page in them.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use ssc_kallsyms::array_at;

use crate::page::{self, Mode, PAGE};
use crate::{FILE, MAGIC, MAX_RECORDS, VERSION};

const DAMAGED: &str = "it is damaged or cut short: make it again with `ssc sd hash`";
/// A page's record has its key and its hash, and then its runs.
const RUNS: usize = 40;

struct Entry {
    key: u64,
    /// Where its record starts.
    at: u32,
    file: u32,
}

#[derive(Default)]
pub struct Database {
    records: Vec<u8>,
    /// In order of key.
    entries: Vec<Entry>,
    files: Vec<String>,
}

impl Database {
    /// After an error, it is good only for checking further files.
    pub fn add(&mut self, file: &[u8]) -> Result<()> {
        let rest = file.strip_prefix(MAGIC).and_then(<[u8]>::split_first);
        let (version, packed) = rest.context(DAMAGED)?;
        ensure!(
            *version == VERSION,
            "its format, {version}, is of a later release than the host's"
        );
        let mut at = self.records.len();
        let room = (MAX_RECORDS + 1 - at) as u64;
        zstd::Decoder::new(packed)?
            .take(room)
            .read_to_end(&mut self.records)
            .ok()
            .context(DAMAGED)?;
        ensure!(
            self.records.len() <= MAX_RECORDS,
            "the databases unpack to over {} MiB: hash fewer kernels",
            MAX_RECORDS >> 20
        );
        while at < self.records.len() {
            let (tag, body) = record(&self.records, at).context(DAMAGED)?;
            if tag == FILE {
                self.files.push(body.escape_ascii().to_string());
            } else {
                let key = array_at(body, 0).filter(|_| body.len() >= RUNS).context(DAMAGED)?;
                let file = self.files.len().checked_sub(1).context(DAMAGED)? as u32;
                self.entries.push(Entry { key: u64::from_le_bytes(key), at: at as u32, file });
            }
            at += 3 + body.len();
        }
        self.entries.sort_by_key(|entry| entry.key);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The name of a file that has this page.
    pub fn identify(&self, page: &[u8; PAGE], mode: Mode) -> Option<&str> {
        let with_key = |key| {
            let first = self.entries.partition_point(|entry| entry.key < key);
            self.entries[first..].iter().take_while(move |entry| entry.key == key)
        };
        let entry = page::keys(page).flat_map(with_key).find(|entry| {
            record(&self.records, entry.at as usize).is_some_and(|(tag, body)| {
                tag == mode as u8
                    && page::digest(page, &body[RUNS..]).is_some_and(|it| it.0 == body[8..RUNS])
            })
        })?;
        Some(&self.files[entry.file as usize])
    }
}

/// A tag, a 16-bit length, and a body.
fn record(records: &[u8], at: usize) -> Option<(u8, &[u8])> {
    let [tag, low, high] = array_at(records, at)?;
    Some((tag, records[at + 3..].get(..u16::from_le_bytes([low, high]).into())?))
}
