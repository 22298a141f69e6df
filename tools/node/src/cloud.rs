//! The host's membership of a cloud. Nothing else in the agent waits for a controller.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{fs, thread};

use serde_json::Value;
use ssc_attest::file;
use ssc_cloud::dashboard::FROM_OPERATOR;
use ssc_cloud::{Host, Invitation, Load, Pool, Report, Request, Session, Tenancy, Warrant};
use ssc_crypto::Signed;
use ssc_proto::domb::{FromNode, HostInfo};
use ssc_proto::node::Action;
use ssc_proto::{Cause, DomId, Fault, RequestId, wire};

use crate::agent::Agent;
use crate::events::{Attempt, Source};
use crate::network;
use crate::stored::{about, sync_name};
use crate::sync::{comes_true, lock};

const TICK: Duration = Duration::from_secs(1);
const FIRST_REPORT: Duration = Duration::from_secs(10);

/// Each domain's CPU time at one moment.
struct Reading(Instant, HashMap<DomId, Duration>);

impl Agent {
    /// Keeps the invitation only if a controller accepts it.
    pub(crate) fn join(&self, file: &[u8]) -> Result<(), Fault> {
        let new = Invitation::parse(file)?;
        let differs = |old: &Invitation| (&old.host, old.cloud) != (&new.host, new.cloud);
        if let Some(old) = self.membership().unwrap_or_default().filter(differs) {
            let detail =
                format!("this host is in a cloud as {}; run `sscadm host leave` first", old.host);
            return Err(Fault::new(Cause::InUse, detail));
        }
        let mut session = Session::open(&new)?;
        file::replace(&self.invitation, file, 0o600).map_err(about(&self.invitation))?;
        // So that the operator's next listing shows the host's first report.
        let is_heard = |host: &Host| host.name == new.host && host.load.is_some();
        comes_true(FIRST_REPORT, || {
            thread::sleep(TICK / 4);
            session.call::<Vec<Host>>(&Request::Hosts).map_or(true, |all| all.iter().any(is_heard))
        });
        Ok(())
    }

    pub(crate) fn leave(&self) -> Result<(), Fault> {
        match fs::remove_file(&self.invitation) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(alone()),
            other => Ok(other.and_then(|()| sync_name(&self.invitation))?),
        }
    }

    pub(crate) fn ask_controller(&self, request: &Request) -> Result<Value, Fault> {
        Session::open(&self.membership()?.ok_or_else(alone)?)?.call(request)
    }

    pub(crate) fn has_dashboards(&self) -> bool {
        self.membership().is_ok_and(|it| it.is_some_and(|it| it.pool == Some(Pool::Dashboard)))
    }

    /// Returns the stream on which the dashboard tells how it goes.
    pub(crate) fn send_on_errand(
        &self,
        id: RequestId,
        warrant: Value,
    ) -> Result<UnixStream, Fault> {
        let cloud = self.membership()?.ok_or_else(alone)?.cloud;
        let signed = serde_json::from_value::<Signed<Warrant>>(warrant).ok();
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let valid = signed.and_then(|it| it.verify(&cloud).ok()).filter(|it| now < it.expires);
        let Warrant { tenant, errand, .. } = valid.ok_or_else(|| {
            let detail = "the warrant is not this cloud's, or has expired by this host's clock";
            Fault::new(Cause::BadSignature, detail)
        })?;
        if !errand.dry_run {
            let action = if errand.share.is_some() { Action::Rebalance } else { Action::Drain };
            let (source, tenant) = (Source::Operator, Some(tenant));
            self.tell_tenants(Attempt { source, request: id, tenant, action, domid: None }, None);
        }
        let mut dashboard = self.open_udom0(tenant, FROM_OPERATOR)?;
        wire::send(&mut dashboard, &wire::Call { version: wire::VERSION, id, op: errand })?;
        Ok(dashboard)
    }

    pub(crate) fn keep_reporting(&self) -> ! {
        let (mut last_trouble, mut reading) = (None, self.reading());
        loop {
            let trouble = self.report_while_heard(&mut reading, &mut last_trouble).err();
            if let Some(fault) = trouble.as_ref().filter(|_| trouble != last_trouble) {
                eprintln!("cloud: {fault}");
            }
            last_trouble = trouble;
            thread::sleep(TICK);
        }
    }

    /// Returns when the membership changes, or at once if there is none.
    fn report_while_heard(
        &self,
        reading: &mut Reading,
        last_trouble: &mut Option<Fault>,
    ) -> Result<(), Fault> {
        let Some(invitation) = self.membership()? else { return Ok(()) };
        let mut session = Session::open(&invitation)?;
        let mut address = None;
        loop {
            address = address.or_else(|| {
                let uplink = lock(&self.ledger).config().host().ok()?.uplink.clone();
                network::own_address(&uplink).ok()
            });
            let wait: u32 = session.call(&Request::Report(self.report(reading, address)?))?;
            if last_trouble.take().is_some() {
                eprintln!("cloud: reporting again");
            }
            let ticks = wait.div_ceil(TICK.as_millis() as u32).max(1);
            for _ in 0..ticks {
                session.rest(Duration::from_millis((wait / ticks).max(100).into()))?;
                if self.membership()?.as_ref() != Some(&invitation) {
                    return Ok(());
                }
            }
        }
    }

    fn membership(&self) -> Result<Option<Invitation>, Fault> {
        let file = match fs::read(&self.invitation) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.map_err(about(&self.invitation))?,
        };
        Ok(Some(
            Invitation::parse(&file).map_err(io::Error::other).map_err(about(&self.invitation))?,
        ))
    }

    fn reading(&self) -> Reading {
        let mut domids = vec![self.machine.sdom0(), self.machine.domb()];
        domids.extend(lock(&self.ledger).domains().iter().map(|domain| domain.admission.domid));
        let times = domids.into_iter().filter_map(|id| Some((id, self.machine.cpu_time(id).ok()?)));
        Reading(Instant::now(), times.collect())
    }

    fn report(&self, last: &mut Reading, address: Option<IpAddr>) -> Result<Report, Fault> {
        let HostInfo { cpus, total_mib, free_mib, .. } =
            self.ask_domb(RequestId::fresh(), &FromNode::Info)?;
        let Reading(then, before) = std::mem::replace(last, self.reading());
        let spent = |(id, time): (&DomId, &Duration)| {
            time.saturating_sub(before.get(id).copied().unwrap_or_default())
        };
        let busy = last.1.iter().map(spent).sum::<Duration>().div_duration_f64(last.0 - then);

        let ledger = lock(&self.ledger);
        let narrow = |figure: u64| figure.try_into().unwrap_or(u32::MAX);
        let tenancy = |id| {
            let (memory, vcpus) = ledger.allowances(id).ok()?;
            let tenancy = Tenancy {
                has_udom0: ledger.domains_of(id).any(|domain| !domain.is_vm()),
                vms: ledger.vms_of(id).count() as u32,
                memory_mib: narrow(memory.used),
                vcpus: narrow(vcpus.used),
                memory_quota_mib: memory.limit,
                vcpus_quota: vcpus.limit,
            };
            Some((id, tenancy))
        };
        Ok(Report {
            ready: self.attester.is_enrolled() && ledger.config().host.is_some(),
            address,
            load: Load {
                cpus,
                busy_percent: (busy * 100.0 / f64::from(cpus)).min(100.0) as u8,
                total_mib: narrow(total_mib),
                free_mib: narrow(free_mib),
                domains: ledger.domains().len() as u32,
            },
            tenants: ledger.config().tenants.keys().copied().filter_map(tenancy).collect(),
        })
    }
}

fn alone() -> Fault {
    Fault::new(Cause::WrongState, "this host is in no cloud; see `sscadm host init --help`")
}
