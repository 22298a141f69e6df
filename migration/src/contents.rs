//! The inside of a stream. Its tenant can write anything here, so the reader bounds all of it.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use ssc_crypto::{Nonce, SymmetricKey};
use ssc_proto::spec::Spec;
use ssc_proto::tenant::{Delegation, Lease};
use ssc_proto::vtpm;

use crate::sealing::{Opener, Sealer};
use crate::{Baseline, Chunks, Error, Header, PAGE, WINDOW};

const MAX_MANIFEST: usize = 64 << 10;
const MAX_VCPUS: usize = 2 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// Seconds since 1970.
    pub time: u64,
    pub spec: Spec,
    /// What its CPUs offered, as bits of Xen's `cpufeatureset.h`.
    pub features: Vec<u32>,
    pub baseline: Baseline,
    pub addresses: Vec<Lease>,
    /// Sdom0's stamp on each disk's volume.
    pub stamps: Vec<Nonce>,
    pub rights: Vec<Delegation>,
    /// Those of each monitor without which it may not run.
    pub traps: Vec<u16>,
}

/// All of a VM but its memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub manifest: Manifest,
    pub vcpus: Vec<u8>,
    /// Empty if it has none.
    pub vtpm: Vec<u8>,
}

/// One window of memory. Bit n of a mask is frame `first + n`.
#[derive(Debug, PartialEq, Eq)]
pub struct Frames<'p> {
    pub first: u64,
    pub ram: u64,
    /// The RAM that is not all zero, which is in `pages`.
    pub data: u64,
    pub pages: &'p [u8],
}

impl Frames<'_> {
    /// As far as four levels of page tables reach.
    pub const LIMIT: u64 = 1 << 36;
}

pub struct Writer<W>(Sealer<W>);

impl<W: Write> Writer<W> {
    pub fn new(to: W, header: &Header, key: &SymmetricKey, machine: &Machine) -> io::Result<Self> {
        let mut sealer = Sealer::new(to, header, key)?;
        for part in [&serde_json::to_vec(&machine.manifest)?, &machine.vcpus, &machine.vtpm] {
            sealer.put(&(part.len() as u32).to_be_bytes())?;
            sealer.put(part)?;
        }
        Ok(Self(sealer))
    }

    /// In rising order.
    pub fn put(&mut self, &Frames { first, ram, data, pages }: &Frames) -> io::Result<()> {
        self.0.put([first, ram, data].map(u64::to_be_bytes).as_flattened())?;
        self.0.put(pages)
    }

    pub fn finish(self) -> io::Result<()> {
        self.0.finish()
    }
}

pub struct Reader<R> {
    opener: Opener<R>,
    buffer: Vec<u8>,
    /// The lowest window that may still come.
    least: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(chunks: Chunks<R>, key: &SymmetricKey) -> Result<(Machine, Self), Error> {
        let mut reader = Self { opener: Opener::new(chunks, key), buffer: Vec::new(), least: 0 };
        let manifest = serde_json::from_slice(&reader.part("manifest", MAX_MANIFEST)?);
        let machine = Machine {
            manifest: manifest.or(Err(Error::Malformed("manifest")))?,
            vcpus: reader.part("vCPU state", MAX_VCPUS)?,
            vtpm: reader.part("vTPM state", vtpm::MAX_STATE)?,
        };
        Ok((machine, reader))
    }

    fn number(&mut self, size: usize) -> Result<u64, Error> {
        self.opener.take(size, &mut self.buffer)?;
        Ok(self.buffer.iter().fold(0, |number, byte| (number << 8) | u64::from(*byte)))
    }

    fn part(&mut self, what: &'static str, most: usize) -> Result<Vec<u8>, Error> {
        let (length, mut part) = (self.number(4)? as usize, Vec::new());
        if length > most {
            return Err(Error::Malformed(what));
        }
        self.opener.take(length, &mut part).map(|()| part)
    }

    /// None once the stream is known to be whole. No window comes twice.
    pub fn frames(&mut self) -> Result<Option<Frames<'_>>, Error> {
        if !self.opener.has_more()? {
            return Ok(None);
        }
        let (first, ram, data) = (self.number(8)?, self.number(8)?, self.number(8)?);
        if !(self.least..Frames::LIMIT).contains(&first) || first % WINDOW != 0 || data & !ram != 0
        {
            return Err(Error::Malformed("memory"));
        }
        self.least = first + WINDOW;
        self.opener.take(data.count_ones() as usize * PAGE, &mut self.buffer)?;
        Ok(Some(Frames { first, ram, data, pages: &self.buffer }))
    }
}
