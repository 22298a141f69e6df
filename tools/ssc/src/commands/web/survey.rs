//! What the page shows. Nothing is asked of a host, or sent to it, without a recent good quote.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use serde_json::{Value, json};
use ssc_crypto::{Nonce, PublicKey};
use ssc_proto::domb::Role;
use ssc_proto::tenant::{Account, Request, StoreOp, Vm};
use ssc_proto::{Cause, DomId, Name};

use super::alerts::Alerts;
use super::graph;
use crate::commands::top::Sample;
use crate::commands::{attest, list, rights};
use crate::failure::Failure;
use crate::home::{Home, Logins};
use crate::host::Udom0;
use crate::output::{self, warning};

const QUOTE_LIFE: Duration = Duration::from_secs(60);

/// A name is used again, and so in time is a domid. An instance outlasts a reboot.
type Boot = (Name, Option<Nonce>, Option<DomId>);

pub struct Survey {
    home: Home,
    address: String,
    seen: Seen,
    /// Why the login was ended.
    refusal: Option<Error>,
}

/// What has been learnt from one Udom0.
#[derive(Default)]
struct Seen {
    udom0: Option<PublicKey>,
    quoted: Option<Instant>,
    sample: Option<Sample>,
    measured: BTreeMap<Boot, Value>,
    alerts: Alerts,
}

impl Survey {
    pub fn new(home: Home, address: String) -> Self {
        Self { home, address, seen: Seen::default(), refusal: None }
    }

    /// All of it or, in its place, what went wrong. It reads the login afresh, so that `ssc login`,
    /// `logout` and `trust add` take effect.
    pub fn state(&mut self) -> Value {
        let udom0 = match Udom0::resume_unless_revoked(&self.home, Some(&self.address)) {
            Ok(udom0) => udom0,
            Err(error) => return trouble(self.refusal.as_ref().unwrap_or(&error)),
        };
        let key = udom0.session.tls_key;
        if self.seen.udom0 != Some(key) {
            self.seen = Seen { udom0: Some(key), ..Seen::default() };
        }
        self.refusal = None;
        self.seen.look(&udom0).unwrap_or_else(|error| {
            self.seen.quoted = None;
            let state = trouble(&error);
            if is_refusal(&error) {
                warning(format_args!("{error:#}"));
                self.end_login(key).unwrap_or_else(|error| output::error(&error));
                self.refusal = Some(error);
            }
            state
        })
    }

    /// As `ssc attest` does, so that a host gains nothing by lying only now and then. A login that
    /// has been made meanwhile stays.
    fn end_login(&self, udom0: PublicKey) -> Result<()> {
        self.home.update(|logins: &mut Logins| {
            logins.sessions.retain(|at, session| *at != self.address || session.tls_key != udom0);
        })
    }
}

fn is_refusal(error: &Error) -> bool {
    error.downcast_ref().is_some_and(|failure: &Failure| failure.cause.is_none())
}

fn trouble(error: &Error) -> Value {
    json!({ "trouble": format!("{error:#}"), "refused": is_refusal(error) })
}

impl Seen {
    fn look(&mut self, udom0: &Udom0) -> Result<Value> {
        if self.quoted.is_none_or(|quoted| quoted.elapsed() > QUOTE_LIFE) {
            attest::same_host(&udom0.home, udom0)?;
            self.quoted = Some(Instant::now());
        }
        let mut sample = Sample::of(udom0.vms()?);
        sample.vms.sort_by(|a, b| a.name.cmp(&b.name));
        let graph = graph::describe(&sample.vms, &rights::fetch(udom0)?);
        let account: Account = udom0.call(Request::Store(StoreOp::Account))?;
        self.alerts.read(udom0)?;
        self.measure(udom0, &sample.vms)?;
        let loads = self.sample.as_ref().map(|earlier| sample.loads(earlier)).unwrap_or_default();
        let row = |vm: &Vm| {
            let load = loads.iter().find(|(own, _)| own.name == vm.name).and_then(|(_, it)| *it);
            let mut row = list::describe(vm);
            row["kind"] = graph::kind(vm).into();
            row["id"] = vm.instance.map_or(vm.name.to_string(), |it| it.to_string()).into();
            row["cpu_percent"] = json!(load.filter(|_| vm.domid.is_some()));
            row["measured"] = json!(self.measured.get(&boot(vm)));
            row
        };
        let state = json!({
            "address": udom0.address,
            "host": udom0.session.host,
            "quote_age": self.quoted.map(|quoted| quoted.elapsed().as_secs()),
            "account": account,
            "vms": sample.vms.iter().map(row).collect::<Vec<_>>(),
            "graph": graph,
            "alerts": self.alerts.describe(),
        });
        self.sample = Some(sample);
        Ok(state)
    }

    /// Has domB sign for each domain once.
    fn measure(&mut self, udom0: &Udom0, vms: &[Vm]) -> Result<(), Failure> {
        self.measured.retain(|known, _| vms.iter().any(|vm| boot(vm) == *known));
        for vm in vms.iter().filter(|vm| vm.domid.is_some() && vm.role != Role::Mtsd) {
            if self.measured.contains_key(&boot(vm)) {
                continue;
            }
            match attest::measure(udom0, &vm.name) {
                // Not the command line, which may hold a secret.
                Ok(it) if Some(it.domid) == vm.domid => {
                    let images = json!({ "kernel": it.kernel, "ramdisk": it.ramdisk, "grub": it.grub, "save": it.restored });
                    self.measured.insert(boot(vm), images);
                }
                Err(it) if matches!(it.cause, None | Some(Cause::Unreachable)) => return Err(it),
                // As when it has ended since it was listed. It is shown as unsigned meanwhile.
                _ => {}
            }
        }
        Ok(())
    }
}

fn boot(vm: &Vm) -> Boot {
    (vm.name.clone(), vm.instance, vm.domid)
}
