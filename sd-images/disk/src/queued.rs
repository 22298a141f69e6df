//! The disk beyond, for an SD that makes many small writes: it waits for them together.
//! Each layer above it must pass `settle` on.

use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use io_uring::types::Fd;
use io_uring::{IoUring, opcode};
use ssc_volume::{BLOCK, Device};

use crate::{Outer, uring};

/// What blkfront's ring holds.
const DEPTH: usize = 32;
const ROOM: usize = 1 << 20;

struct Write {
    offset: u64,
    /// In the buffer.
    bytes: Range<usize>,
}

impl Write {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

pub struct Queued {
    outer: Outer,
    ring: IoUring,
    buffer: Vec<u8>,
    /// No two overlap, since the disk may take them in any order.
    writes: Vec<Write>,
    /// Later writes may build on one that was lost, so they all fail too. The lost ones stay in
    /// `writes`, so that reading their places is an error and not taken for tampering.
    failure: Option<io::ErrorKind>,
}

impl Queued {
    pub fn new(outer: Outer) -> io::Result<Self> {
        let (ring, buffer) = (IoUring::new(DEPTH as u32)?, vec![0; BLOCK + ROOM]);
        Ok(Self { outer, ring, buffer, writes: Vec::new(), failure: None })
    }

    fn overlaps(&self, offset: u64, length: usize) -> bool {
        self.writes.iter().any(|it| it.offset < offset + length as u64 && offset < it.end())
    }

    /// Direct I/O needs it aligned.
    fn start(&self) -> usize {
        self.buffer.as_ptr().align_offset(BLOCK)
    }

    fn used(&self) -> usize {
        self.writes.last().map_or(self.start(), |last| last.bytes.end)
    }

    fn store(&mut self) -> io::Result<()> {
        let (writes, disk) = (&self.writes, Fd(self.outer.as_raw_fd()));
        for (Write { offset, bytes }, number) in writes.iter().zip(0..) {
            let bytes = &self.buffer[bytes.clone()];
            let entry = opcode::Write::new(disk, bytes.as_ptr(), bytes.len() as u32);
            // SAFETY: the buffer is not touched until every entry has completed, just below.
            unsafe {
                self.ring.submission().push(&entry.offset(*offset).build().user_data(number))
            }
            .expect("the ring has room for them all");
        }
        uring::complete(&mut self.ring, writes.len()).expect("io_uring may still hold the buffer");
        for done in self.ring.completion().collect::<Vec<_>>() {
            let Write { offset, bytes } = &writes[done.user_data() as usize];
            let stored = usize::try_from(done.result())
                .map_err(|_| io::Error::from_raw_os_error(-done.result()))?;
            if stored < bytes.len() {
                self.outer.write(*offset, &self.buffer[bytes.clone()])?;
            }
        }
        self.writes.clear();
        Ok(())
    }
}

impl Device for Queued {
    fn size(&self) -> u64 {
        self.outer.size()
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        if self.overlaps(offset, buffer.len()) {
            self.settle()?;
        }
        self.outer.read(offset, buffer)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        for (part, offset) in bytes.chunks(ROOM).zip((offset..).step_by(ROOM)) {
            if self.failure.is_some()
                || self.writes.len() == DEPTH
                || self.used() + part.len() > self.start() + ROOM
                || self.overlaps(offset, part.len())
            {
                self.settle()?;
            }
            let bytes = self.used()..self.used() + part.len();
            self.buffer[bytes.clone()].copy_from_slice(part);
            match self.writes.last_mut() {
                Some(last) if last.end() == offset => last.bytes.end = bytes.end,
                _ => self.writes.push(Write { offset, bytes }),
            }
        }
        Ok(())
    }

    fn settle(&mut self) -> io::Result<()> {
        match self.failure {
            Some(kind) => Err(io::Error::new(kind, "an earlier write failed")),
            None => self.store().inspect_err(|error| self.failure = Some(error.kind())),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.settle().and_then(|()| self.outer.flush())
    }
}
