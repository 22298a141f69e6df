//! A dashboard that its tenant has unlocked.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use ssc_attest::Trust;
use ssc_crypto::{Signed, SymmetricKey};
use ssc_init::lock;
use ssc_proto::dashboard::Unlock;
use ssc_proto::front::Mandate;
use ssc_proto::{Cause, Fault, Name, RequestId};
use ssc_reception::Reception;

use crate::books::Books;
use crate::hosts::Presence;
use crate::{Dashboard, alerts, mesh, parcels, placing, sdom0};

/// Within the time for which `ssc` waits.
const QUEUEING: Duration = Duration::from_secs(200);

pub struct Cloud {
    pub reception: &'static Reception,
    pub secret: SymmetricKey,
    pub terms: Mutex<Terms>,
    /// Never held across a call to another domain.
    books: Mutex<Books>,
    storing: Mutex<()>,
    /// Whether the books have a change that must be stored before anything is destroyed.
    unstored: AtomicBool,
    pub logins: Mutex<BTreeMap<Name, Presence>>,
    /// Held for a login, so that no older quote is taken for a newer.
    pub entering: Mutex<BTreeMap<Name, std::sync::Arc<Mutex<()>>>>,
    pub parcels: parcels::Held,
    pub cursors: alerts::Cursors,
    pub places: placing::Places,
    /// What the tunnels were last made to be, unless that is in doubt.
    pub woven: Mutex<Option<mesh::Plan>>,
    busy: Mutex<bool>,
    freed: Condvar,
}

/// What the tenant last handed over.
pub struct Terms {
    pub mandate: Signed<Mandate>,
    pub trust: Trust,
    now: (SystemTime, Instant),
}

impl Terms {
    /// The tenant's clock, carried on by Xen's, which the operator cannot set.
    pub fn now(&self) -> SystemTime {
        self.now.0 + self.now.1.elapsed()
    }
}

/// The work on one request, which hosts know by its id.
#[derive(Clone, Copy)]
pub struct Job {
    cloud: &'static Cloud,
    pub id: RequestId,
}

impl Deref for Job {
    type Target = Cloud;

    fn deref(&self) -> &Cloud {
        self.cloud
    }
}

/// The right to change what runs where.
pub struct Turn(&'static Cloud);

impl Drop for Turn {
    fn drop(&mut self) {
        *lock(&self.0.busy) = false;
        self.0.freed.notify_one();
    }
}

impl Dashboard {
    pub fn job(&'static self, id: RequestId) -> Result<Job, Fault> {
        let locked = || Fault::new(Cause::Locked, "your dashboard is locked");
        Ok(Job { cloud: self.cloud.get().ok_or_else(locked)?, id })
    }

    pub fn unlock(&'static self, id: RequestId, unlock: Unlock) -> Result<Job, Fault> {
        let (Unlock { key, mandate, trust, now, serial }, reception) = (unlock, &self.reception);
        let unreadable = |what| Fault::new(Cause::BadRequest, format!("the {what} cannot be read"));
        let trust = serde_json::from_value(trust).map_err(|_| unreadable("trust file"))?;
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(now.min(u64::from(u32::MAX) << 8));
        let mut terms = Terms { mandate, trust, now: (now, Instant::now()) };

        let _alone = lock(&self.unlocking);
        if let Some(cloud) = self.cloud.get() {
            let mut old = lock(&cloud.terms);
            terms.trust.catch_up(&old.trust);
            *old = terms;
            return self.job(id);
        }
        let books = Books::open(&sdom0::load_books(reception, id)?, &key, serial)?;
        self.cloud.get_or_init(|| Cloud {
            reception,
            secret: key,
            terms: Mutex::new(terms),
            books: Mutex::new(books),
            storing: Mutex::default(),
            unstored: AtomicBool::default(),
            logins: Mutex::default(),
            entering: Mutex::default(),
            parcels: parcels::Held::default(),
            cursors: alerts::Cursors::default(),
            places: placing::Places::default(),
            woven: Mutex::default(),
            busy: Mutex::default(),
            freed: Condvar::new(),
        });
        let job = self.job(id)?;
        std::thread::spawn(move || job.keep_up());
        Ok(job)
    }
}

impl Job {
    pub fn books(&self) -> MutexGuard<'static, Books> {
        lock(&self.cloud.books)
    }

    /// The change stands even if it cannot be stored just now.
    pub fn change<T>(&self, change: impl FnOnce(&mut Books) -> T) -> Result<T, Fault> {
        let changed = change(&mut self.books());
        self.touch();
        self.store().map(|()| changed)
    }

    /// For a change that can wait for the next to be stored.
    pub fn touch(&self) {
        self.unstored.store(true, Ordering::SeqCst);
    }

    pub fn store(&self) -> Result<(), Fault> {
        let _in_order = lock(&self.storing);
        if !self.unstored.swap(false, Ordering::SeqCst) {
            return Ok(());
        }
        let sealed = {
            let mut books = self.books();
            books.serial += 1;
            books.seal(&self.secret)
        };
        sdom0::store_books(self.reception, self.id, &sealed).map_err(|fault| {
            self.touch();
            Fault::new(fault.cause, format!("your dashboard cannot store its books: {fault}"))
        })
    }

    /// One that the stored books have reached.
    pub fn serial(&self) -> Result<u64, Fault> {
        let serial = self.books().serial;
        self.store().map(|()| serial)
    }

    pub fn turn(&self) -> Result<Turn, Fault> {
        self.turn_within(QUEUEING).ok_or_else(|| {
            let detail = "your dashboard is busy, as with moving VMs: try again later";
            Fault::new(Cause::WrongState, detail)
        })
    }

    pub fn turn_within(&self, patience: Duration) -> Option<Turn> {
        let waited = self.freed.wait_timeout_while(lock(&self.busy), patience, |busy| *busy);
        let mut busy = waited.unwrap_or_else(PoisonError::into_inner).0;
        (!std::mem::replace(&mut *busy, true)).then(|| Turn(self.cloud))
    }

    pub fn with_new_id(self) -> Self {
        Self { id: RequestId::fresh(), ..self }
    }
}
