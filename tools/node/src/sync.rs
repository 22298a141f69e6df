//! Ways to share, bound and wait.

use std::thread;
use std::time::{Duration, Instant};

pub use ssc_serving::{Slot, Slots, lock};

/// Polls for a change in the kernel that has no event worth subscribing to.
pub fn comes_true(patience: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(20));
    }
    true
}
