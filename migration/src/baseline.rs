//! A stream holds only how a VM's memory differs from a new domain's, which is all zero.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Frames, WINDOW};

/// The frames that a new domain has, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline(pub Vec<Range<u64>>);

impl Baseline {
    /// Its RAM in the window that starts at `first`.
    pub fn ram(&self, first: u64) -> u64 {
        let below = |frame: u64| ((1u128 << frame.saturating_sub(first).min(WINDOW)) - 1) as u64;
        self.0.iter().fold(0, |ram, range| ram | (below(range.end) & !below(range.start)))
    }

    pub fn differs(&self, frames: &Frames) -> bool {
        frames.data != 0 || frames.ram != self.ram(frames.first)
    }

    /// The next window in which either has RAM. The VM's next is no lower than `ram`.
    pub fn window_after(&self, first: u64, ram: u64) -> Option<u64> {
        let least = first + WINDOW;
        let own = self.0.iter().filter(|range| range.end > least).map(|range| range.start);
        let frame = own.fold(ram, u64::min).max(least);
        (frame < Frames::LIMIT).then_some(frame - frame % WINDOW)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_walk_meets_all_ram_and_skips_the_rest() {
        let baseline = Baseline(vec![0..70, 1030..1032]);
        assert_eq!([0, 64, 128, 1024].map(|first| baseline.ram(first)), [!0, 63, 0, 0xc0]);
        assert_eq!(baseline.window_after(0, u64::MAX), Some(64));
        assert_eq!(baseline.window_after(64, 700), Some(640));
        assert_eq!(baseline.window_after(64, u64::MAX), Some(1024));
        assert_eq!(baseline.window_after(1024, 1 << 30), Some(1 << 30));
        assert_eq!(baseline.window_after(1024, u64::MAX), None);
    }
}
