//! The root of the tree, and the history by which a rollback is told from progress.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::layout::SUPERBLOCKS;
use super::seal::{Place, Seal, Sealer};
use crate::{BLOCK, Device, tampered};

const MAGIC: &[u8] = b"SSCVAULT\0\0\0\x01";
pub const MAX_HISTORY: usize = 240;

/// A state that was durable. A count alone would not do: after a rollback, another line of states
/// reaches the same counts. So each run of writes is a *session*, with a random name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Anchor {
    pub vault: u64,
    pub session: u64,
    pub sequence: u64,
}

impl fmt::Display for Anchor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{:016x}-{:x}", self.vault, self.session, self.sequence)
    }
}

impl From<Anchor> for String {
    fn from(anchor: Anchor) -> Self {
        anchor.to_string()
    }
}

impl TryFrom<String> for Anchor {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.split('-').map(|part| u64::from_str_radix(part, 16)).collect::<Vec<_>>()[..] {
            [Ok(vault), Ok(session), Ok(sequence)] => Ok(Self { vault, session, sequence }),
            _ => Err("an anchor is three hexadecimal numbers"),
        }
    }
}

#[derive(Clone, Default)]
pub struct Superblock {
    /// Counts superblocks, which take turns in their two places.
    pub generation: u64,
    /// Counts them and the journal's records.
    pub sequence: u64,
    pub size: u64,
    pub session: u64,
    pub root: Seal,
    /// Each earlier session, and the sequence at which it ended.
    pub history: Vec<(u64, u64)>,
}

impl Superblock {
    /// The later of the two. The other may be half written.
    pub fn read(below: &mut impl Device, sealer: &mut Sealer) -> io::Result<(Seal, Self)> {
        let mut both = vec![0; SUPERBLOCKS as usize * BLOCK];
        if below.size() > both.len() as u64 {
            below.read(0, &mut both)?;
        }
        let sound =
            both.chunks(BLOCK).filter_map(|block| sealer.unwrap(Place::Superblock, MAGIC, block));
        let latest = sound
            .map(|(seal, body)| (seal, Self::parse(&body)))
            .max_by_key(|(_, it)| it.generation);
        latest.ok_or_else(|| match both.chunks(BLOCK).any(|block| block.starts_with(MAGIC)) {
            true => tampered("the key is not this volume's, or its header has been altered"),
            false => tampered("the volume has no header of sd:vault's"),
        })
    }

    fn parse(body: &[u8]) -> Self {
        let (root, numbers) = body.split_at(Seal::SIZE);
        let mut numbers = numbers.chunks_exact(8).map(super::number);
        let [generation, sequence, size, session, count] =
            [(); 5].map(|()| numbers.next().unwrap_or(0));
        let history =
            std::iter::from_fn(|| numbers.next().zip(numbers.next())).take(count as usize);
        Self {
            generation,
            sequence,
            size,
            session,
            root: Seal::from_bytes(root),
            history: history.collect(),
        }
    }

    pub fn write(&self, below: &mut impl Device, sealer: &mut Sealer) -> io::Result<Seal> {
        let fields =
            [self.generation, self.sequence, self.size, self.session, self.history.len() as u64];
        let numbers = fields.into_iter().chain(self.history.iter().flat_map(|&(a, b)| [a, b]));
        let body = self.root.to_bytes().into_iter().chain(numbers.flat_map(u64::to_be_bytes));
        let (seal, block) = sealer.wrap(Place::Superblock, MAGIC, body.collect())?;
        below.write(self.generation % SUPERBLOCKS * BLOCK as u64, &block)?;
        Ok(seal)
    }

    pub fn begin_session(&mut self) {
        self.history.push((self.session, self.sequence));
        self.history.drain(..self.history.len().saturating_sub(MAX_HISTORY));
        self.session = u64::from_be_bytes(ssc_crypto::random());
    }

    pub fn descends_from(&self, anchor: Anchor) -> bool {
        let mut sessions = self.history.iter().copied().chain([(self.session, self.sequence)]);
        // Every state follows from the blank one, however long ago that was.
        anchor.sequence == 0
            || sessions.any(|(session, end)| session == anchor.session && end >= anchor.sequence)
    }

    pub fn has_forgotten(&self, anchor: Anchor) -> bool {
        self.history.len() == MAX_HISTORY && anchor.sequence < self.history[0].1
    }
}
