//! Numbers all hosts' alerts as one sequence. Each stays in its Udom0 until it is asked for.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ssc_crypto::PublicKey;
use ssc_init::lock;
use ssc_proto::alerts::{Alert, Record};
use ssc_proto::tenant::Request;
use ssc_proto::{Fault, Name, transit, wire};
use ssc_reception::Connection;

use crate::cloud::Job;
use crate::mesh;

const POLL: Duration = Duration::from_secs(3);

/// The number of the last that was taken from each boot of a host, by its domB's key.
#[derive(Default)]
pub struct Cursors(Mutex<BTreeMap<PublicKey, Arc<Mutex<u64>>>>);

impl Job {
    pub fn show_alerts(&self, caller: &mut Connection, since: u64, follow: bool) {
        let (gather, is_read) =
            (|| self.everywhere(|it| self.gather_alerts(it)), AtomicBool::new(follow));
        gather();
        thread::scope(|scope| {
            scope.spawn(|| {
                while is_read.load(Ordering::Relaxed) {
                    thread::sleep(POLL);
                    gather();
                }
            });
            // It fails only when the reader leaves, which is how following ends.
            let _ = self.reception.alerts.serve(caller, since, follow);
            is_read.store(false, Ordering::Relaxed);
        });
    }

    /// In the name of `ssc`, as a move's own alerts are on a single host.
    pub fn raise(&self, alert: Alert) -> Result<(), Fault> {
        self.reception.alert(self.id, &"ssc".parse().expect("it is a name"), alert)
    }

    pub fn gather_alerts(&self, host: &Name) -> Result<(), Fault> {
        let boot = self.login(host)?.attested.domb_key;
        let cursor = Arc::clone(lock(&self.cursors.0).entry(boot).or_default());
        let mut seen = lock(&cursor);
        let (_, mut stream): (u64, _) =
            self.open(host, Request::Alerts { since: *seen, follow: false })?;
        while let Some(record) = wire::receive(&mut stream)? {
            let (seq, alert) = match record {
                Record::Gap { last, .. } => (last, None),
                Record::Alert { seq, time, sd, alert } => (seq, Some((time, sd, alert))),
            };
            let named = |sd: Name| if sd == mesh::hub() { transit::image() } else { sd };
            let alert = alert.map(|(time, sd, alert)| (time, named(sd), alert));
            let alert = alert.as_ref().map(|(time, sd, alert)| (*time, sd, alert.clone()));
            self.reception.number_alert(self.id, alert)?;
            *seen = seq;
        }
        Ok(())
    }
}
