//! One page of code: its hash, and which of its bytes are left out of that.

use std::fmt;

use ssc_crypto::Digest;

pub const PAGE: usize = 4096;
const WORD: usize = 8;
/// The key of a page in which every word varies, such as one full of static calls' trampolines.
const ANY: u64 = 0;

/// The privilege with which a page may first run. Each is also the tag of its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    User = 1,
    Kernel = 2,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::User { "user" } else { "kernel" })
    }
}

pub struct Page {
    pub mode: Mode,
    /// One of its [`keys`], from bytes that never change.
    pub key: u64,
    pub digest: Digest,
    /// Pairs of counts: bytes that are hashed, and then bytes that are not.
    pub runs: Vec<u8>,
}

impl Page {
    /// What `bytes` lacks of a page is zero, and what `varies` lacks is false. None if too little
    /// of the page is fixed for it to be told from another.
    pub fn new(mode: Mode, bytes: &[u8], varies: &[bool]) -> Option<Self> {
        let mut page = [0; PAGE];
        page[..bytes.len()].copy_from_slice(bytes);
        let is_fixed = |index| !varies.iter().skip(index * WORD).take(WORD).any(|byte| *byte);
        // The most varied word is the least likely to be in the same place in another page.
        let variety = |word: &[u8]| (0..WORD).filter(|&at| !word[..at].contains(&word[at])).count();
        let words = page.chunks(WORD).zip(keys(&page)).enumerate();
        let fixed = words.filter(|(index, _)| is_fixed(*index)).map(|(_, word)| word);
        let best = fixed.max_by_key(|(word, key)| (variety(word), key.reverse_bits()));
        let is_telling = varies.iter().filter(|byte| **byte).count() <= PAGE * 3 / 4;
        let key = best.map(|(_, key)| key).or(is_telling.then_some(ANY))?;
        let runs = runs(varies);
        Some(Self { mode, key, digest: digest(&page, &runs)?, runs })
    }
}

fn runs(mut varies: &[bool]) -> Vec<u8> {
    let mut runs = Vec::new();
    while varies.contains(&true) {
        for wanted in [false, true] {
            let count = varies.iter().take(255).take_while(|byte| **byte == wanted).count();
            runs.push(count as u8);
            varies = &varies[count..];
        }
    }
    runs
}

/// One for each aligned word, then [`ANY`]. They only narrow a search: the hash decides.
pub fn keys(page: &[u8; PAGE]) -> impl Iterator<Item = u64> {
    let words = page.chunks_exact(WORD).zip(0u64..).map(|(word, index)| {
        let word = u64::from_le_bytes(word.try_into().expect("the chunks are exact"));
        (word ^ index).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    });
    words.chain([ANY])
}

/// With the bytes that vary taken as zero. None if the runs overshoot.
pub fn digest(page: &[u8; PAGE], runs: &[u8]) -> Option<Digest> {
    let (mut page, mut at) = (*page, 0);
    for run in runs.chunks_exact(2) {
        let start = at + usize::from(run[0]);
        at = start + usize::from(run[1]);
        page.get_mut(start..at)?.fill(0);
    }
    Some(Digest::of(&page))
}
