//! One boot of one VM: its memory, its kernel, and what the tenant has been told of it.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use ssc_memscan::{Caller, Calls, Error};
use ssc_proto::alerts::Alert;
use ssc_sd::Target;
use ssc_xen::{Event, GuestMemory, Xen};

/// Between searches for a kernel that cannot be read, which take seconds.
const SEARCH_REST: Duration = Duration::from_secs(30);
/// Between alerts that say the same.
const ALERT_REST: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 1024;

/// Why a process is not known.
pub enum Unknown {
    /// Only the kernel's own helpers run so early.
    Booting,
    Unreadable,
}

pub struct Guest<'x> {
    pub target: Target,
    pub memory: GuestMemory<'x>,
    /// Once [`Guest::inspect`] has found it.
    pub kernel: Option<Calls>,
    search_after: Instant,
    said: (Instant, BTreeSet<(&'static str, String)>),
}

impl<'x> Guest<'x> {
    pub fn new(xen: &'x Xen, target: Target) -> io::Result<Self> {
        let (memory, now) = (xen.memory_of(target.domid)?, Instant::now());
        Ok(Self { target, memory, kernel: None, search_after: now, said: (now, BTreeSet::new()) })
    }

    pub fn process(&mut self, event: &Event) -> Result<Caller, Unknown> {
        self.inspect(|kernel, memory| kernel.caller(memory, event.kernel_gs()))
    }

    /// Tells the tenant if it fails.
    pub fn inspect<T>(
        &mut self,
        look: impl FnOnce(&Calls, &mut GuestMemory) -> Result<T, Error>,
    ) -> Result<T, Unknown> {
        if self.kernel.is_none() && Instant::now() < self.search_after {
            return Err(Unknown::Unreadable);
        }
        let found = self.kernel.take().map_or_else(|| Calls::find(&mut self.memory), Ok);
        let found = found.and_then(|kernel| look(self.kernel.insert(kernel), &mut self.memory));
        found.map_err(|error| {
            match error {
                Error::Booting => return Unknown::Booting,
                Error::Access(_) => {}
                _ => self.search_after = Instant::now() + SEARCH_REST,
            }
            let hint = if matches!(error, Error::Access(_)) { "; grant KERN_MEM" } else { "" };
            let text = format!("cannot identify its processes: {error}{hint}");
            self.alert_if_news("unreadable", String::new(), text);
            Unknown::Unreadable
        })
    }

    pub fn alert_if_news(&mut self, kind: &'static str, subject: String, text: String) {
        let (since, subjects) = &mut self.said;
        if since.elapsed() > ALERT_REST || subjects.len() == MAX_REMEMBERED {
            *since = Instant::now();
            subjects.clear();
        }
        if subjects.insert((kind, subject)) {
            self.alert(kind, text);
        }
    }

    pub fn alert(&self, kind: &'static str, text: String) {
        let alert = Alert { vm: Some(self.target.name.clone()), ..Alert::new(kind, text) };
        if let Err(error) = ssc_sd::alert(&alert.bounded()) {
            eprintln!("cannot raise an alert: {error}");
        }
    }
}
