//! Looks each page up in databases of code.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ssc_code::{Database, MAGIC, Mode, PAGE};
use ssc_sd_monitor::policy::{self, Reactions};
use ssc_sd_monitor::{Guest, Service, Violation};
use ssc_xen::{Event, Post};

const UNKNOWN: &str = "(unknown)";

/// How many times a page of each file has been identified.
type Seen = BTreeMap<String, u64>;

#[derive(Default)]
pub struct Identifier(Database);

impl Service for Identifier {
    const TRAPS: u16 = Post::EXECUTE;
    const RIGHTS: &str = "MONITOR KERN_MEM";
    const ALERT: &str = "unknown-code";
    type Question = ();
    type Notes = Seen;

    fn configure(&mut self, folder: &Path) -> Result<Reactions> {
        let mut reactions = Reactions { pauses_on_violation: true, runs_on_failure: false };
        let mut database = Database::default();
        policy::read(folder, |file| {
            if file.bytes.starts_with(MAGIC) {
                return database.add(&file.bytes).context(file.name.clone());
            }
            file.lines(|keyword, rest| {
                let is_known = reactions.take(keyword, rest)?;
                ensure!(is_known, "{keyword:?} starts no line: use on-violation or on-failure");
                Ok(())
            })
        })?;
        ensure!(!database.is_empty(), "no file is a database: make one with `ssc sd hash`");
        self.0 = database;
        Ok(reactions)
    }

    fn examine(
        &mut self,
        guest: &mut Guest,
        seen: &mut Seen,
        event: &Event,
    ) -> io::Result<Option<Violation>> {
        let (frame, mut page) = (event.data[0], [0; PAGE]);
        guest.memory.read(frame * PAGE as u64, &mut page)?;
        let mode = if event.is_from_user() { Mode::User } else { Mode::Kernel };
        let file = self.0.identify(&page, mode);
        *seen.entry(file.unwrap_or(UNKNOWN).into()).or_default() += 1;
        if file.is_some() {
            return Ok(None);
        }
        let process = guest.process(event).map(|it| format!("{} {}", it.pid, it.program));
        let process = process.unwrap_or_else(|_| "? ?".into());
        Ok(Some(Violation {
            subject: format!("{process} {mode} {}", event.rip / PAGE as u64),
            text: format!(
                "{process} reached unknown {mode} code at {:#x}, in frame {frame:#x}",
                event.rip
            ),
        }))
    }

    fn answer(&mut self, _: &Guest, seen: &Seen, (): (), mut caller: UnixStream) -> io::Result<()> {
        caller.write_all(&serde_json::to_vec(seen)?)
    }
}
