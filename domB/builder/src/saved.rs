//! A guest that has run before. After `populate` and `connect` come `rearrange` and `load_pages` for
//! each 64 frames, `load_vcpus`, and `seal_as_it_is`. Bit n of a mask is frame `first + n`.

use std::io;
use std::ops::Range;

use ssc_xen::PAGE_SIZE;

use crate::layout::{self, CONSOLE_RING, STORE_RING};
use crate::{Builder, Error};

/// Each run of frames in a mask.
fn runs(first: u64, mut mask: u64) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        let start = (mask != 0).then(|| mask.trailing_zeros())?;
        let end = start + (mask >> start).trailing_ones();
        mask &= u64::MAX.checked_shl(end).unwrap_or(0);
        Some(first + u64::from(start)..first + u64::from(end))
    })
}

impl Builder<'_> {
    /// Those that `populate` backs.
    pub fn frames(memory_mib: u32) -> Vec<Range<u64>> {
        let map = layout::memory_map(u64::from(memory_mib) << 20);
        map.iter().map(|r| r.addresses.start / PAGE_SIZE..r.addresses.end / PAGE_SIZE).collect()
    }

    /// From the RAM that it `has` to the RAM that it is to have.
    pub fn rearrange(&mut self, first: u64, has: u64, wanted: u64) -> Result<(), Error> {
        if has & !wanted != 0 {
            self.domain.depopulate(runs(first, has & !wanted).flatten().collect())?;
        }
        Ok(runs(first, wanted & !has).try_for_each(|run| self.domain.populate_frames(run))?)
    }

    pub fn clear_pages(&mut self, first: u64, mask: u64) -> Result<(), Error> {
        let clear = |frame| self.domain.load(frame * PAGE_SIZE, &[0; PAGE_SIZE as usize]);
        Ok(runs(first, mask).flatten().try_for_each(clear)?)
    }

    /// `pages` has one for each bit.
    pub fn load_pages(&mut self, first: u64, mask: u64, mut pages: &[u8]) -> Result<(), Error> {
        for run in runs(first, mask) {
            let addresses = run.start * PAGE_SIZE..run.end * PAGE_SIZE;
            let bytes;
            (bytes, pages) = pages.split_at((addresses.end - addresses.start) as usize);
            self.domain.load(addresses.start, bytes)?;
            // Their far ends are new, and start from nothing.
            for ring in [CONSOLE_RING, STORE_RING].into_iter().filter(|at| addresses.contains(at)) {
                self.domain.load(ring, &[0; PAGE_SIZE as usize])?;
            }
        }
        Ok(())
    }

    pub fn load_vcpus(&mut self, features: &[u32], context: &[u8]) -> io::Result<()> {
        self.domain.set_features(features).and_then(|()| self.domain.set_vcpus(context))
    }
}

#[test]
fn a_mask_is_cut_into_its_runs() {
    let all = |mask| runs(64, mask).map(|run| (run.start, run.end)).collect::<Vec<_>>();
    assert_eq!(all(0), []);
    assert_eq!(all(!0), [(64, 128)]);
    assert_eq!(all((1 << 63) | 0b1101), [(64, 65), (66, 68), (127, 128)]);
}
