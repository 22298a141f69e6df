//! What the operator did that affects a tenant, kept for that tenant to read.
//!
//! Each tenant has a log of its own. Only the operator's actions go in, at any rate, so nobody else
//! can push one out or drown it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use ssc_proto::node::Action;
use ssc_proto::tenant::Audited;
use ssc_proto::{Cause, TenantId};

use crate::agent::Agent;
use crate::events::Attempt;
use crate::journal::Journal;
use crate::stored::sync_name;
use crate::sync::lock;

/// One file holds 2,000 entries or more, and two fit in a message.
const MAX_FILE: u64 = 256 << 10;

impl Agent {
    /// Only for what the operator or domB reports.
    pub(crate) fn tell_tenants(&self, attempt: Attempt, cause: Option<Cause>) {
        use Action::*;
        let affected: BTreeSet<TenantId> = match attempt.action {
            OperatorPause | OperatorUnpause | Evict | Park | Resume | Sched | TenantAdd
            | TenantSet | TenantRemove | MtsdOffer | MtsdRelease | Drain | Rebalance => {
                attempt.tenant.into_iter().collect()
            }
            // A refusal changes nothing, and its cause may be another tenant's doing.
            HostInit | HostTrust | HostUnenrol | HostShutdown if cause.is_none() => {
                let ledger = lock(&self.ledger);
                let owners = ledger.domains().iter().map(|domain| domain.admission.tenant);
                ledger.config().tenants.keys().copied().chain(owners).collect()
            }
            _ => return,
        };
        for tenant in affected {
            if let Err(error) = self.audit.record(tenant, attempt, cause) {
                eprintln!("cannot write to the audit log of {tenant}: {error}");
            }
        }
    }
}

pub struct Audit {
    folder: PathBuf,
    turn: Mutex<()>,
}

impl Audit {
    pub fn new(state: &Path) -> Self {
        Self { folder: state.join("audit"), turn: Mutex::default() }
    }

    /// The entry is durable when this returns.
    fn record(&self, of: TenantId, attempt: Attempt, cause: Option<Cause>) -> io::Result<()> {
        let Attempt { request, action, domid, .. } = attempt;
        let action = action.to_string().parse().map_err(io::Error::other)?;
        let (log, _turn) = (self.log_of(of), lock(&self.turn));
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        log.append(Audited { time, request, action, domid, cause })?.sync_all()?;
        sync_name(&log.current).and_then(|()| sync_name(&self.folder))
    }

    /// Oldest first.
    pub fn read(&self, of: TenantId) -> io::Result<Vec<Audited>> {
        let pages = {
            let _turn = lock(&self.turn);
            self.log_of(of).read()?
        };
        Ok(pages.entries().collect())
    }

    fn log_of(&self, tenant: TenantId) -> Journal {
        Journal { current: self.folder.join(format!("{tenant}.jsonl")), limit: MAX_FILE }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use ssc_proto::{DomId, RequestId, wire};

    use super::*;
    use crate::events::Source;

    /// As the first release to have this log wrote it, and as long as an entry gets.
    const SAMPLE: &str = concat!(
        "\n",
        r#"{"version":1,"time":1798585861,"request":"3f9a0c1d22b7","action":"operator-unpause","#,
        r#""domid":32751,"cause":"out-of-addresses"}"#
    );

    #[test]
    fn a_full_log_keeps_the_latest_and_fits_in_a_reply() {
        let (state, alice) = (tempfile::tempdir().unwrap(), TenantId([1; 32]));
        let audit = Audit::new(state.path());
        let (source, request, domid) = (Source::Operator, RequestId::fresh(), Some(DomId(7)));
        let attempt = Attempt { source, request, tenant: None, action: Action::Evict, domid };
        let full = MAX_FILE as usize / SAMPLE.len() + 1;
        assert!(full >= 2000);
        for _ in 0..3 {
            audit.record(alice, attempt, None).unwrap();
            fs::write(audit.log_of(alice).current, SAMPLE.repeat(full)).unwrap();
        }
        let kept = audit.read(alice).unwrap();
        assert_eq!((kept.len(), kept[0].action.as_str()), (2 * full, "operator-unpause"));
        wire::reply(&mut Vec::new(), &kept).unwrap();

        audit.record(alice, attempt, None).unwrap();
        let kept = audit.read(alice).unwrap();
        assert_eq!((kept.len(), kept[full].request), (full + 1, request));
    }
}
