//! The alerts on the page.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use ssc_attest::statements::Time;
use ssc_proto::alerts::{Alert, Record};
use ssc_proto::{Name, printable};

use crate::commands::alerts::news;
use crate::host::Udom0;

const MAX_HELD: usize = 500;

#[derive(Default)]
pub struct Alerts {
    last: u64,
    /// By number, for each SD. Gaps have none.
    held: BTreeMap<Option<Name>, BTreeMap<u64, Value>>,
    dropped: u64,
}

impl Alerts {
    pub fn read(&mut self, udom0: &Udom0) -> Result<()> {
        news(udom0, &mut self.last)?.into_iter().for_each(|record| self.add(record));
        Ok(())
    }

    fn add(&mut self, record: Record) {
        let (source, number, row) = match record {
            Record::Gap { first, last } => {
                let text = format!("Alerts {first} to {last} are no longer held.");
                (None, last, json!({ "seq": last, "kind": "gap", "text": text }))
            }
            Record::Alert { seq, time, sd, alert: Alert { kind, vm, text } } => {
                let (time, text) = (Time(time).to_string(), printable(&text));
                let row = json!({ "seq": seq, "time": time, "sd": sd, "kind": kind, "vm": vm, "text": text });
                (Some(sd), seq, row)
            }
        };
        self.held.entry(source).or_default().insert(number, row);
        if self.held.values().map(BTreeMap::len).sum::<usize>() > MAX_HELD {
            // From the SD that has most, so that a flood hides no other's.
            self.held.values_mut().max_by_key(|rows| rows.len()).and_then(BTreeMap::pop_first);
            self.held.retain(|_, rows| !rows.is_empty());
            self.dropped += 1;
        }
    }

    /// The newest first.
    pub fn describe(&self) -> Value {
        let rows: BTreeMap<_, _> = self.held.values().flatten().collect();
        json!({ "rows": rows.values().rev().collect::<Vec<_>>(), "dropped": self.dropped })
    }
}
