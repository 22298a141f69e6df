//! What keeps one tenant from taking all of domB, however many VMs and requests it has.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use ssc_init::lock;
use ssc_proto::migrate::MAX_TRANSFERS;
use ssc_proto::{Cause, Fault};

/// A tenant gets 100 turns a second, and can save up two seconds' worth.
const TURN: Duration = Duration::from_millis(10);
const SAVINGS: Duration = Duration::from_secs(2);

pub struct Share {
    /// Held during a build, so that another tenant's waits behind one at most.
    pub building: Mutex<()>,
    /// Each holds a few megabytes.
    pub transfers: Slots,
    /// When the turns taken so far will have been earned.
    paid_until: Mutex<Option<Instant>>,
}

impl Default for Share {
    fn default() -> Self {
        let transfers = Slots::new(MAX_TRANSFERS, "saves, restores and moves of one tenant's");
        Self { building: Mutex::default(), transfers, paid_until: Mutex::default() }
    }
}

pub struct Slots {
    taken: Mutex<usize>,
    most: usize,
    what: &'static str,
}

pub struct Slot<'s>(&'s Slots);

impl Slots {
    pub fn new(most: usize, what: &'static str) -> Self {
        Self { taken: Mutex::new(0), most, what }
    }

    pub fn take(&self) -> Result<Slot<'_>, Fault> {
        let mut taken = lock(&self.taken);
        if *taken >= self.most {
            return Err(Fault::new(
                Cause::Save,
                format!("there may be {} {} at once", self.most, self.what),
            ));
        }
        *taken += 1;
        Ok(Slot(self))
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *lock(&self.0.taken) -= 1;
    }
}

impl Share {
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
