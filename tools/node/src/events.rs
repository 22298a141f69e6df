//! The operator's log of who did what. Nothing in it is text from a peer.
//!
//! Each source has a rate of its own, and two files of its own that take turns. So the log's size
//! is bounded, and a flood pushes out no history but its source's.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Instant, SystemTime};

use serde::{Deserialize, Serialize};
use ssc_proto::node::Action;
use ssc_proto::{Cause, DomId, RequestId, TenantId, admin};

use crate::journal::Journal;
use crate::sync::lock;

const MAX_OPERATORS_FILE: u64 = 4 << 20;
const MAX_FILE: u64 = 512 << 10;
const BURST: f64 = 300.0;
const PER_SECOND: f64 = 1.0;

pub type Entry = admin::Event<TenantId>;

#[derive(Serialize, Deserialize)]
pub struct Line {
    #[serde(flatten)]
    entry: Entry,
    /// Orders the entries of one second across files.
    #[serde(default)]
    nanoseconds: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    Operator,
    /// The front port, where a caller may give any tenant's id.
    Network(Option<TenantId>),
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
    operators: PathBuf,
    /// The folder of the other sources' files.
    others: PathBuf,
    /// Guards the files too.
    allowances: Mutex<HashMap<Source, Allowance>>,
}

impl Events {
    pub fn new(state: &Path) -> Self {
        let (operators, others) = (state.join("events.jsonl"), state.join("events"));
        Self { operators, others, allowances: Mutex::default() }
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
        let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (time, nanoseconds) = (since.as_secs(), since.subsec_nanos());
        let action = action.to_string();
        let entry = Entry { time, request, tenant, action, domid, cause, dropped };
        let log = self.log_of(source);
        if let Err(error) = log.append(Line { entry, nanoseconds }) {
            eprintln!("cannot write to {}: {error}", log.current.display());
        }
    }

    /// Oldest first.
    pub fn read(&self) -> io::Result<Vec<Entry>> {
        let mut lines = Vec::new();
        for current in self.logs()? {
            let pages = {
                let _turn = lock(&self.allowances);
                self.journal(current).read()?
            };
            lines.extend(pages.entries::<Line>());
        }
        lines.sort_by_key(|line| (line.entry.time, line.nanoseconds));
        Ok(lines.into_iter().map(|line| line.entry).collect())
    }

    fn journal(&self, current: PathBuf) -> Journal {
        let limit = if current == self.operators { MAX_OPERATORS_FILE } else { MAX_FILE };
        Journal { current, limit }
    }

    fn log_of(&self, source: Source) -> Journal {
        let name = match source {
            Source::Operator => return self.journal(self.operators.clone()),
            Source::Network(None) => "port.jsonl".into(),
            Source::Network(Some(tenant)) => format!("port-{tenant}.jsonl"),
            Source::Tenant(tenant) => format!("{tenant}.jsonl"),
        };
        self.journal(self.others.join(name))
    }

    /// The current file of every source that has, or has had, one.
    fn logs(&self) -> io::Result<BTreeSet<PathBuf>> {
        let mut logs = BTreeSet::from([self.operators.clone()]);
        if self.others.try_exists()? {
            for file in fs::read_dir(&self.others)? {
                logs.insert(file?.path().with_extension("").with_extension("jsonl"));
            }
        }
        Ok(logs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs::File;
    use std::io::Write;
    use std::time::Duration;

    fn attempt(source: Source, action: Action) -> Attempt {
        let request = RequestId::fresh();
        Attempt { source, request, tenant: Some(TenantId([1; 32])), action, domid: None }
    }

    #[test]
    fn keeps_changes_and_failures_through_a_restart_and_a_torn_line() {
        let state = tempfile::tempdir().unwrap();
        let events = Events::new(state.path());
        events.record(attempt(Source::Network(None), Action::Quote), None);
        events.record(attempt(Source::Network(None), Action::Quote), Some(Cause::NotEnrolled));
        let log = events.log_of(Source::Network(None)).current;
        File::options().append(true).open(log).unwrap().write_all(b"\n{\"ver").unwrap();

        let events = Events::new(state.path());
        events.record(attempt(Source::Network(None), Action::Login), None);
        let kept: Vec<_> =
            events.read().unwrap().into_iter().map(|e| (e.action, e.cause)).collect();
        assert_eq!(kept, [("quote".into(), Some(Cause::NotEnrolled)), ("login".into(), None)]);
    }

    #[test]
    fn a_flood_is_counted_and_silences_no_other_source() {
        let state = tempfile::tempdir().unwrap();
        let (events, start) = (Events::new(state.path()), Instant::now());
        for _ in 0..1000 {
            events.record_at(|| start, attempt(Source::Network(None), Action::Login), None);
        }
        let alice = Source::Tenant(TenantId([1; 32]));
        events.record_at(|| start, attempt(alice, Action::Create), None);
        let later = start + Duration::from_secs(1);
        events.record_at(|| later, attempt(Source::Network(None), Action::Login), None);

        let kept = events.read().unwrap();
        assert_eq!(kept.len(), 302);
        assert_eq!(kept[300].action, "create");
        assert_eq!(kept[301].dropped, 700);
    }

    #[test]
    fn a_sources_oldest_entries_make_way_and_no_others() {
        let state = tempfile::tempdir().unwrap();
        let events = Events::new(state.path());
        let [alice, bob] = [1, 2].map(|byte| TenantId([byte; 32]));
        let others = [Source::Tenant(bob), Source::Operator, Source::Network(Some(alice))];
        let others = others.map(|source| attempt(source, Action::Login));
        others.iter().for_each(|attempt| events.record(*attempt, None));

        let flood = [(); 3].map(|()| attempt(Source::Tenant(alice), Action::Create));
        for attempt in flood {
            events.record(attempt, None);
            let Journal { current, limit } = events.log_of(attempt.source);
            let mut file = File::options().append(true).open(current).unwrap();
            file.write_all(b"\n").and_then(|()| file.set_len(limit)).unwrap();
        }
        let kept: Vec<_> = events.read().unwrap().iter().map(|entry| entry.request).collect();
        let expected: Vec<_> = others.iter().chain(&flood[1..]).map(|one| one.request).collect();
        assert_eq!(kept, expected);
    }
}
