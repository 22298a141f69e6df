//! The inside of a stream. Its tenant can write anything here, so the reader bounds all of it.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use ssc_crypto::{Digest, Nonce, SymmetricKey};
use ssc_proto::checkpoint::Place;
use ssc_proto::spec::Spec;
use ssc_proto::tenant::{Delegation, Lease};
use ssc_proto::vtpm;

use crate::sealing::{Opener, Sealer};
use crate::{Baseline, Chunks, Error, Header, PAGE, WINDOW};

const MAX_MANIFEST: usize = 64 << 10;
const MAX_VCPUS: usize = 2 << 20;
/// In the place of a window's first frame.
const END_OF_MEMORY: u64 = u64::MAX;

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Place>,
}

/// What can be read only once the VM has suspended itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub vcpus: Vec<u8>,
    /// Empty if it has none.
    pub vtpm: Vec<u8>,
}

/// One window of memory. Bit n of a mask is frame `first + n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frames<'p> {
    pub first: u64,
    pub ram: u64,
    /// The RAM that has become all zero.
    pub zero: u64,
    /// The RAM that is in `pages`. The rest stays as it is.
    pub data: u64,
    pub pages: &'p [u8],
}

impl Frames<'_> {
    /// As far as four levels of page tables reach.
    pub const LIMIT: u64 = 1 << 36;
}

pub struct Writer<W>(Sealer<W>);

impl<W: Write> Writer<W> {
    pub fn new(
        to: W,
        header: &Header,
        key: &SymmetricKey,
        manifest: &Manifest,
    ) -> io::Result<Self> {
        let mut writer = Self(Sealer::new(to, header, key)?);
        writer.0.part(&serde_json::to_vec(manifest)?).map(|()| writer)
    }

    pub fn put(&mut self, &Frames { first, ram, zero, data, pages }: &Frames) -> io::Result<()> {
        self.0.put([first, ram, zero, data].map(u64::to_be_bytes).as_flattened())?;
        self.0.put(pages)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    pub fn finish(mut self, State { vcpus, vtpm }: &State) -> io::Result<Digest> {
        self.0.put(&END_OF_MEMORY.to_be_bytes())?;
        self.0.part(vcpus).and_then(|()| self.0.part(vtpm)).and_then(|()| self.0.finish())
    }
}

pub struct Reader<R> {
    opener: Opener<R>,
    buffer: Vec<u8>,
    is_live: bool,
    /// The lowest window that may still come.
    least: u64,
}

impl<R: Read> Reader<R> {
    /// Unless it `is_live` or is a checkpoint, its windows must rise.
    pub fn new(
        chunks: Chunks<R>,
        key: &SymmetricKey,
        is_live: bool,
    ) -> Result<(Manifest, Self), Error> {
        let mut opener = Opener::new(chunks, key);
        let manifest: Manifest = serde_json::from_slice(&opener.part("manifest", MAX_MANIFEST)?)
            .or(Err(Error::Malformed("manifest")))?;
        let is_live = is_live || manifest.checkpoint.is_some();
        Ok((manifest, Self { opener, buffer: Vec::new(), is_live, least: 0 }))
    }

    /// After None comes `finish`.
    pub fn frames(&mut self) -> Result<Option<Frames<'_>>, Error> {
        let first = self.opener.number(8)?;
        if first == END_OF_MEMORY {
            return Ok(None);
        }
        let (ram, zero, data) =
            (self.opener.number(8)?, self.opener.number(8)?, self.opener.number(8)?);
        if !(self.least..Frames::LIMIT).contains(&first)
            || first % WINDOW != 0
            || (zero | data) & !ram != 0
        {
            return Err(Error::Malformed("memory"));
        }
        self.least = if self.is_live { 0 } else { first + WINDOW };
        self.opener.take(data.count_ones() as usize * PAGE, &mut self.buffer)?;
        Ok(Some(Frames { first, ram, zero, data, pages: &self.buffer }))
    }

    /// Only now is the stream known to be whole.
    pub fn finish(mut self) -> Result<(State, Digest), Error> {
        let state = State {
            vcpus: self.opener.part("vCPU state", MAX_VCPUS)?,
            vtpm: self.opener.part("vTPM state", vtpm::MAX_STATE)?,
        };
        Ok((state, self.opener.finish()?))
    }
}
