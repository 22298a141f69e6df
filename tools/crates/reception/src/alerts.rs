//! The latest alerts. domB numbers them, so a reader sees a gap where a Udom0 took some with it.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use ssc_init::lock;
use ssc_proto::alerts::{Alert, Record};
use ssc_proto::{Fault, Name, wire};

const CAPACITY: usize = 1024;
const HEARTBEAT: Duration = Duration::from_secs(20);

struct Held {
    seq: u64,
    time: u64,
    sd: Name,
    alert: Alert,
}

struct Buffer {
    latest: u64,
    held: VecDeque<Held>,
}

impl Buffer {
    /// Room is made at the cost of the SD that has most, so none can flush out another's alerts.
    fn push(&mut self, new: Held) {
        self.latest = new.seq;
        self.held.push_back(new);
        if self.held.len() > CAPACITY {
            let mut counts = BTreeMap::new();
            self.held.iter().for_each(|held| *counts.entry(&held.sd).or_insert(0) += 1);
            let most = counts.values().max();
            let oldest = self.held.iter().position(|held| counts.get(&held.sd) == most);
            oldest.map(|index| self.held.remove(index));
        }
    }

    fn after(&self, mut seen: u64) -> Vec<Record> {
        let gap =
            |seen, next| (seen + 1 < next).then(|| Record::Gap { first: seen + 1, last: next - 1 });
        let (since, mut records) = (seen, Vec::new());
        for Held { seq, time, sd, alert } in self.held.iter().filter(|held| held.seq > since) {
            records.extend(gap(seen, *seq));
            records.push(Record::Alert {
                seq: *seq,
                time: *time,
                sd: sd.clone(),
                alert: alert.clone(),
            });
            seen = *seq;
        }
        records.extend(gap(seen, self.latest + 1));
        records
    }
}

pub struct Alerts {
    buffer: Mutex<Buffer>,
    added: Condvar,
    /// Held from numbering an alert to storing it, so that they are stored in order.
    numbering: Mutex<()>,
}

impl Alerts {
    pub(crate) fn new(latest: u64) -> Self {
        let buffer = Mutex::new(Buffer { latest, held: VecDeque::new() });
        Self { buffer, added: Condvar::new(), numbering: Mutex::default() }
    }

    pub(crate) fn add(
        &self,
        alert: Option<(u64, &Name, Alert)>,
        number: impl FnOnce() -> Result<u64, Fault>,
    ) -> Result<(), Fault> {
        let _turn = lock(&self.numbering);
        let (seq, mut buffer) = (number()?, lock(&self.buffer));
        buffer.latest = seq;
        if let Some((time, sd, alert)) = alert {
            buffer.push(Held { seq, time, sd: sd.clone(), alert: alert.bounded() });
        }
        self.added.notify_all();
        Ok(())
    }

    pub fn serve(&self, reader: &mut impl Write, since: u64, follow: bool) -> Result<(), Fault> {
        let latest = lock(&self.buffer).latest;
        wire::reply(reader, &latest)?;
        let (mut seen, mut patience) = (if since > latest { 0 } else { since }, Duration::ZERO);
        loop {
            let waited =
                self.added.wait_timeout_while(lock(&self.buffer), patience, |b| b.latest == seen);
            let buffer = waited.unwrap_or_else(PoisonError::into_inner).0;
            let records = buffer.after(std::mem::replace(&mut seen, buffer.latest));
            drop(buffer);
            for record in records.iter().map(Some).chain([None]) {
                wire::send(reader, &record)?;
            }
            if !follow {
                return Ok(());
            }
            patience = HEARTBEAT;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(records: &[Record]) -> Vec<(u64, u64)> {
        let span = |record: &Record| match *record {
            Record::Alert { seq, .. } => (seq, 0),
            Record::Gap { first, last } => (first, last),
        };
        records.iter().map(span).collect()
    }

    #[test]
    fn what_is_lost_shows_as_a_gap_and_a_noisy_sd_loses_only_its_own() {
        let mut buffer = Buffer { latest: 3, held: VecDeque::new() };
        assert_eq!(summary(&buffer.after(1)), [(2, 3)]);
        assert_eq!(summary(&buffer.after(3)), []);
        for seq in 4..CAPACITY as u64 + 14 {
            let sd = if seq == 4 { "quiet" } else { "noisy" }.parse().unwrap();
            buffer.push(Held { seq, time: 0, sd, alert: Alert::new("test", "") });
        }
        assert_eq!(summary(&buffer.after(0))[..4], [(1, 3), (4, 0), (5, 14), (15, 0)]);
        assert_eq!(summary(&buffer.after(buffer.latest - 1)), [(buffer.latest, 0)]);
    }
}
