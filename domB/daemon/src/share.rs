//! What keeps one tenant from taking all of domB, however many VMs and requests it has.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use ssc_init::lock;
use ssc_proto::{Cause, Fault};

/// A tenant gets 100 turns a second, and can save up two seconds' worth.
const TURN: Duration = Duration::from_millis(10);
const SAVINGS: Duration = Duration::from_secs(2);
/// Each save or restore holds a few megabytes at most.
const MAX_TRANSFERS: u32 = 4;

#[derive(Default)]
pub struct Share {
    /// Held during a build, so that another tenant's waits behind one at most.
    pub building: Mutex<()>,
    /// When the turns taken so far will have been earned.
    paid_until: Mutex<Option<Instant>>,
    transfers: Mutex<u32>,
}

pub struct Transfer<'s>(&'s Share);

impl Drop for Transfer<'_> {
    fn drop(&mut self) {
        *lock(&self.0.transfers) -= 1;
    }
}

impl Share {
    pub fn begin_transfer(&self) -> Result<Transfer<'_>, Fault> {
        let mut transfers = lock(&self.transfers);
        if *transfers >= MAX_TRANSFERS {
            let detail = format!("a tenant may have {MAX_TRANSFERS} saves and restores under way");
            return Err(Fault::new(Cause::Save, detail));
        }
        *transfers += 1;
        Ok(Transfer(self))
    }

    /// Each request, and each ringful of a console, takes one. They are given in order.
    pub fn take_turn(&self) {
        std::thread::sleep(self.book(Instant::now()));
    }

    fn book(&self, now: Instant) -> Duration {
        let mut paid_until = lock(&self.paid_until);
        let due = paid_until.map_or(now, |time| time.max(now)) + TURN;
        *paid_until = Some(due);
        due.saturating_duration_since(now + SAVINGS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_a_flood_is_paced() {
        let (share, now) = (Share::default(), Instant::now());
        let waits: Vec<_> = (0..300).map(|_| share.book(now)).collect();
        assert_eq!((waits[199], waits[200]), (Duration::ZERO, TURN));
        assert_eq!(waits[299], Duration::from_secs(1));
        assert_eq!(share.book(now + Duration::from_secs(2)), Duration::ZERO);
    }
}
