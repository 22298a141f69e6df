//! Copies a VM's memory into a stream.

use std::ops::Range;
use std::os::unix::net::UnixStream;

use ssc_migration::{Baseline, Frames, WINDOW, Writer};
use ssc_proto::Fault;
use ssc_xen::{Gathered, GuestMemory};

use super::baseline;
use super::departure::Leaving;

/// Called with each window's first frame. An error stops the copy.
pub trait Tick: FnMut(u64) -> Result<(), Fault> {}
impl<F: FnMut(u64) -> Result<(), Fault>> Tick for F {}

pub struct Pump<'l> {
    pub writer: Writer<&'l UnixStream>,
    pub baseline: Baseline,
    leaving: &'l Leaving<'l>,
    memory: GuestMemory<'l>,
}

impl<'l> Pump<'l> {
    pub fn new(leaving: &'l Leaving, writer: Writer<&'l UnixStream>) -> Result<Self, Fault> {
        let memory = leaving.host.xen.memory_of(leaving.domid)?;
        Ok(Self { writer, baseline: baseline(leaving.vm.plan.memory_mib), leaving, memory })
    }

    /// For frames that have not been sent before. Returns whether any was not as in a new domain.
    pub fn send_all(&mut self, frames: Range<u64>, mut tick: impl Tick) -> Result<bool, Fault> {
        let (mut window, mut sent_any) = (Some(frames.start), false);
        while let Some(first) = window.filter(|first| *first < frames.end) {
            tick(first)?;
            let (sent, next) = self.send(first, None)?;
            (window, sent_any) = (self.baseline.window_after(first, next), sent_any || sent);
        }
        Ok(sent_any)
    }

    /// `dirty` has a word for each window.
    pub fn send_again(&mut self, dirty: &[u64], mut tick: impl Tick) -> Result<(), Fault> {
        for (mask, first) in dirty.iter().zip((0..).step_by(WINDOW as usize)) {
            if *mask != 0 {
                tick(first)?;
                self.send(first, Some(*mask))?;
            }
        }
        Ok(())
    }

    fn send(&mut self, first: u64, dirty: Option<u64>) -> Result<(bool, u64), Fault> {
        let (memory, skip) = (&mut self.memory, dirty.map_or(0, |dirty| !dirty));
        let Gathered { ram, copied, pages, next } =
            self.leaving.with(move || memory.gather(first, skip))?;
        let frames =
            Frames { first, ram, zero: dirty.unwrap_or(0) & ram & !copied, data: copied, pages };
        let is_news = dirty.is_some() || self.baseline.differs(&frames);
        if is_news {
            self.writer.put(&frames)?;
        }
        Ok((is_news, next))
    }
}
