//! The operator's log of who did what. Nothing in it is text from a peer.
//!
//! Two files take turns, which bounds its size. Each source has a rate of its own, so that one's
//! flood cannot quickly push out the history of the others.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Instant, SystemTime};

use ssc_proto::node::Action;
use ssc_proto::{Cause, DomId, RequestId, TenantId, admin};

use crate::stored::{VERSION, Versioned};
use crate::sync::lock;

const MAX_FILE: u64 = 4 << 20;
const BURST: f64 = 300.0;
const PER_SECOND: f64 = 1.0;

pub type Entry = admin::Event<TenantId>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    Operator,
    /// The front port, where a caller may give any tenant's id.
    Network,
    Tenant(TenantId),
}

/// An event but for its outcome.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub source: Source,
    pub request: RequestId,
    pub tenant: Option<TenantId>,
    pub action: Action,
    pub domid: Option<DomId>,
}

fn changes_nothing(action: Action) -> bool {
    use Action::*;
    matches!(action, Quote | Relay | List | Attest | Console | Account | VolumeList | VolumeExport)
}

struct Allowance {
    left: f64,
    at: Instant,
    dropped: u64,
}

impl Allowance {
    /// How many were dropped since the last one kept, or None if this one is dropped too.
    fn spend(&mut self, now: Instant) -> Option<u64> {
        self.left = BURST.min(self.left + (now - self.at).as_secs_f64() * PER_SECOND);
        self.at = now;
        if self.left < 1.0 {
            self.dropped += 1;
            return None;
        }
        self.left -= 1.0;
        Some(std::mem::take(&mut self.dropped))
    }
}

pub struct Events {
    current: PathBuf,
    previous: PathBuf,
    /// Guards the files too.
    allowances: Mutex<HashMap<Source, Allowance>>,
}

impl Events {
    pub fn new(state: &Path) -> Self {
        let (current, previous) = (state.join("events.jsonl"), state.join("events.1.jsonl"));
        Self { current, previous, allowances: Mutex::default() }
    }

    pub fn record(&self, attempt: Attempt, cause: Option<Cause>) {
        self.record_at(Instant::now, attempt, cause);
    }

    fn record_at(&self, now: impl Fn() -> Instant, attempt: Attempt, cause: Option<Cause>) {
        let Attempt { source, request, tenant, action, domid } = attempt;
        if cause.is_none() && changes_nothing(action) {
            return;
        }
        let mut allowances = lock(&self.allowances);
        let fresh = Allowance { left: BURST, at: now(), dropped: 0 };
        let kept = match source {
            Source::Operator => Some(0),
            _ => allowances.entry(source).or_insert(fresh).spend(now()),
        };
        let Some(dropped) = kept else { return };
        let time = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs());
        let action = action.to_string();
        let entry = Entry { time, request, tenant, action, domid, cause, dropped };
        if let Err(error) = self.append(entry) {
            eprintln!("cannot write to {}: {error}", self.current.display());
        }
    }

    fn append(&self, body: Entry) -> io::Result<()> {
        if fs::metadata(&self.current).is_ok_and(|file| file.len() >= MAX_FILE) {
            fs::rename(&self.current, &self.previous)?;
        }
        // The line break comes first, so an entry that a power cut tore spoils only itself.
        let line = format!("\n{}", serde_json::to_string(&Versioned { version: VERSION, body })?);
        File::options().create(true).append(true).open(&self.current)?.write_all(line.as_bytes())
    }

    /// Oldest first.
    pub fn read(&self) -> io::Result<Vec<Entry>> {
        let read = |path| match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            other => other,
        };
        let files = {
            let _turn = lock(&self.allowances);
            [read(&self.previous)?, read(&self.current)?]
        };
        Ok((files.iter().flat_map(|file| file.split(|byte| *byte == b'\n')))
            .filter_map(|line| serde_json::from_slice::<Versioned<Entry>>(line).ok())
            .filter_map(|line| (line.version == VERSION).then_some(line.body))
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    fn attempt(source: Source, action: Action) -> Attempt {
        let request = RequestId::fresh();
        Attempt { source, request, tenant: Some(TenantId([1; 32])), action, domid: None }
    }

    #[test]
    fn keeps_changes_and_failures_through_a_restart_and_a_torn_line() {
        let state = tempfile::tempdir().unwrap();
        let events = Events::new(state.path());
        events.record(attempt(Source::Network, Action::Quote), None);
        events.record(attempt(Source::Network, Action::Quote), Some(Cause::NotEnrolled));
        File::options().append(true).open(&events.current).unwrap().write_all(b"\n{\"ver").unwrap();

        let events = Events::new(state.path());
        events.record(attempt(Source::Operator, Action::Evict), None);
        let kept: Vec<_> =
            events.read().unwrap().into_iter().map(|e| (e.action, e.cause)).collect();
        assert_eq!(kept, [("quote".into(), Some(Cause::NotEnrolled)), ("evict".into(), None)]);
    }

    #[test]
    fn a_flood_is_counted_and_silences_no_other_source() {
        let state = tempfile::tempdir().unwrap();
        let (events, start) = (Events::new(state.path()), Instant::now());
        for _ in 0..1000 {
            events.record_at(|| start, attempt(Source::Network, Action::Login), None);
        }
        let alice = Source::Tenant(TenantId([1; 32]));
        events.record_at(|| start, attempt(alice, Action::Create), None);
        let later = start + Duration::from_secs(1);
        events.record_at(|| later, attempt(Source::Network, Action::Login), None);

        let kept = events.read().unwrap();
        assert_eq!(kept.len(), 302);
        assert_eq!(kept[300].action, "create");
        assert_eq!(kept[301].dropped, 700);
    }

    #[test]
    fn the_oldest_entries_make_way() {
        let state = tempfile::tempdir().unwrap();
        let events = Events::new(state.path());
        let attempts = [(); 3].map(|()| attempt(Source::Operator, Action::Evict));
        for attempt in attempts {
            events.record(attempt, None);
            let mut file = File::options().append(true).open(&events.current).unwrap();
            file.write_all(b"\n").and_then(|()| file.set_len(MAX_FILE)).unwrap();
        }
        let kept: Vec<_> = events.read().unwrap().iter().map(|entry| entry.request).collect();
        assert_eq!(kept, [attempts[1].request, attempts[2].request]);
    }
}
