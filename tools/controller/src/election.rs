//! Which controller leads.
//!
//! ```text
//! following --/ssc/leader is free--> loading --> leading --+
//!     ^                                                    | its lease ends, or
//!     +----------------------------------------------------+ a write's outcome is unknown
//! ```
//!
//! Each term reads its books afresh, so one in doubt of a write ends, and the next finds out.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use ssc_crypto::PublicKey;
use ssc_serving::lock;

use crate::etcd::Lease;
use crate::leader::Leader;
use crate::store::Store;

const TERM_SECONDS: u32 = 6;
const TICK: Duration = Duration::from_millis(500);

/// This controller's leader, while it leads.
pub type Office = Mutex<Option<Arc<Leader>>>;

pub struct Term {
    pub store: Arc<Store>,
    pub lease: Lease,
    /// No later than the end of the lease. None once the term is over, which is for good.
    until: Mutex<Option<Instant>>,
}

impl Term {
    pub fn lasts(&self) -> bool {
        let mut until = lock(&self.until);
        until.take_if(|until| Instant::now() >= *until);
        until.is_some()
    }

    pub fn end(&self) {
        *lock(&self.until) = None;
    }

    fn keep(&self) {
        while self.lasts() {
            let until = term_from_now();
            match self.store.0.renew(self.lease) {
                Ok(1..) if self.lasts() => lock(&self.until).iter_mut().for_each(|it| *it = until),
                Ok(_) => self.end(),
                Err(error) => eprintln!("cannot renew the lead: {error:#}"),
            }
            thread::sleep(TICK);
        }
    }
}

fn term_from_now() -> Instant {
    Instant::now() + Duration::from_secs(TERM_SECONDS.into())
}

pub fn run(store: &Arc<Store>, key: PublicKey, office: &Office) -> ! {
    let mut last = String::new();
    loop {
        let news = match stand(store, key, office) {
            Ok(()) => "following".into(),
            Err(error) => format!("{error:#}"),
        };
        if news != last {
            eprintln!("{news}");
        }
        last = news;
        thread::sleep(TICK);
    }
}

/// Returns at once if another leads, and otherwise at the end of a term.
fn stand(store: &Arc<Store>, key: PublicKey, office: &Office) -> Result<()> {
    // A controller that cannot serve this cloud must not keep the others from it.
    store.cloud_of(key)?;
    let until = Mutex::new(Some(term_from_now()));
    let Some(lease) = store.stand(TERM_SECONDS)? else { return Ok(()) };
    let term = Arc::new(Term { store: store.clone(), lease, until });
    let keeper = term.clone();
    let outcome = (thread::Builder::new().spawn(move || keeper.keep()).map_err(Into::into))
        .and_then(|_| lead(&term, key, office));
    term.end();
    // If this fails, the lease runs out by itself.
    let _ = store.0.revoke(lease);
    outcome
}

fn lead(term: &Arc<Term>, key: PublicKey, office: &Office) -> Result<()> {
    let leader = Arc::new(Leader::load(term.clone(), key)?);
    *lock(office) = Some(leader.clone());
    eprintln!("leading");
    while term.lasts() {
        thread::sleep(TICK);
        if let Err(error) = leader.refresh(key) {
            eprintln!("cannot look for new members: {error:#}");
        }
    }
    *lock(office) = None;
    eprintln!("no longer leading");
    Ok(())
}
