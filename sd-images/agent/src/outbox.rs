//! Alerts that no Udom0 has yet taken.

use std::collections::VecDeque;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use ssc_init::lock;
use ssc_proto::alerts::Alert;
use ssc_proto::{Fault, wire};

const CAPACITY: usize = 256;
const PATIENCE: Duration = Duration::from_secs(5);

/// When full it keeps the oldest, which show how the trouble began.
#[derive(Default)]
struct Queue {
    alerts: VecDeque<Alert>,
    lost: u64,
}

impl Queue {
    fn push(&mut self, alert: Alert) {
        if self.alerts.len() < CAPACITY {
            self.alerts.push_back(alert.bounded());
        } else {
            self.lost += 1;
        }
    }

    fn pop(&mut self) -> Option<Alert> {
        let alert = self.alerts.pop_front();
        // Counted once a burst, or the counts would crowd out the alerts.
        if self.lost > 0 && self.alerts.len() < CAPACITY / 2 {
            let lost = std::mem::take(&mut self.lost);
            self.push(Alert::new(
                "alerts-lost",
                format!("{lost} alerts found the SD's queue full"),
            ));
        }
        alert
    }
}

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    filled: Condvar,
}

impl Outbox {
    pub fn push(&self, alert: Alert) {
        lock(&self.queue).push(alert);
        self.filled.notify_all();
    }

    pub fn take_from(&self, services: &UnixListener) {
        for mut service in services.incoming().flatten() {
            let _ = service.set_read_timeout(Some(PATIENCE));
            if let Ok(call) = wire::accept(&mut service) {
                self.push(call.op);
                let _ = wire::reply(&mut service, &());
            }
        }
    }

    /// An alert that is not acknowledged goes to the next Udom0 too.
    pub fn deliver(&self, mut udom0: UnixStream) -> Result<(), Fault> {
        wire::reply(&mut udom0, &())?;
        while poll(&mut [PollFd::new(&udom0, PollFlags::IN)], Some(&Timespec::default())) == Ok(0) {
            let waited = self
                .filled
                .wait_timeout_while(lock(&self.queue), PATIENCE, |q| q.alerts.is_empty());
            let next = waited.unwrap_or_else(PoisonError::into_inner).0.pop();
            let Some(alert) = next else { continue };
            if wire::send(&mut udom0, &alert)
                .and_then(|()| wire::receive::<()>(&mut udom0))
                .is_err()
            {
                lock(&self.queue).alerts.push_front(alert);
                self.filled.notify_all();
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overflow_keeps_the_oldest_and_counts_the_rest() {
        let mut queue = Queue::default();
        (0..CAPACITY + 7).for_each(|n| queue.push(Alert::new("test", n.to_string())));
        let texts: Vec<_> = std::iter::from_fn(|| queue.pop()).map(|alert| alert.text).collect();
        assert_eq!(texts[..CAPACITY], (0..CAPACITY).map(|n| n.to_string()).collect::<Vec<_>>());
        assert_eq!(texts[CAPACITY..], ["7 alerts found the SD's queue full"]);
    }

    #[test]
    fn an_alert_that_is_not_acknowledged_is_kept() {
        let outbox = Outbox::default();
        outbox.push(Alert::new("test", "one"));
        let (mut udom0, agent) = UnixStream::pair().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| outbox.deliver(agent));
            wire::outcome::<()>(&mut udom0).unwrap();
            assert_eq!(wire::receive::<Alert>(&mut udom0).unwrap().text, "one");
            drop(udom0);
        });
        assert_eq!(lock(&outbox.queue).pop().unwrap().text, "one");
    }
}
