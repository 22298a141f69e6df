//! MTSDs across the cloud. The offers on the dashboard's own host are the ones that the tenant sees.
//! The dashboard gives the tenant's answer to the same offer on each other host, and adds up their
//! reports.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ssc_crypto::{Digest, Nonce, PublicKey, Signed};
use ssc_init::lock;
use ssc_proto::domb::{FromUdom0, Role};
use ssc_proto::mtsd::{
    Account, Act, Condition, Consent, Counts, Details, Finding, Image, Offer, Op, Output, Report,
    Stage, Standing,
};
use ssc_proto::tenant::{Request, VmOp};
use ssc_proto::{Cause, Fault, Name, wire};

use crate::books::Record;
use crate::cloud::Job;

#[derive(Clone, Serialize, Deserialize)]
pub struct Agreement {
    offer: Offer,
    is_released_by_tenant: bool,
    sequence: u64,
    /// Those on which it has been accepted, and that have yet to hear of the tenant's release.
    hosts: BTreeSet<Name>,
    /// The last report of each MTSD that it has had, by a hash of its domB's key and its offer.
    reports: BTreeMap<Digest, (Report, Details)>,
}

fn refusal(text: impl std::fmt::Display) -> Fault {
    Fault::new(Cause::Mtsd, text)
}

fn request(op: Op) -> Request {
    Request::Vm(VmOp::Mtsd(op))
}

impl Job {
    fn ask_own_domb<T: DeserializeOwned>(&self, op: Op) -> Result<T, Fault> {
        wire::call(&mut self.reception.domb.open()?, self.id, &FromUdom0::Vm(VmOp::Mtsd(op)))
    }

    /// An agreement ends once the tenant has released it and the operator has withdrawn its offer.
    pub fn standings(&self) -> Result<Vec<Standing>, Fault> {
        let mut all: Vec<Standing> = self.ask_own_domb(Op::Offers)?;
        let mut books = self.books();
        let is_offered = |offer: &Offer| all.iter().any(|open| open.offer == *offer);
        let is_over = |it: &Agreement| it.is_released_by_tenant && it.hosts.is_empty();
        books.agreements.retain(|it| !is_over(it) || is_offered(&it.offer));
        for Agreement { offer, is_released_by_tenant, .. } in &books.agreements {
            let stage = match (is_released_by_tenant, all.iter().any(|it| it.offer == *offer)) {
                (true, _) => Stage::ReleasedByTenant,
                (false, true) => Stage::Accepted,
                (false, false) => Stage::ReleasedByOperator,
            };
            all.retain(|open| open.offer.manifest.image != offer.manifest.image);
            all.push(Standing { offer: offer.clone(), stage });
        }
        Ok(all)
    }

    /// `signer` is who has called. The consent names the dashboard in a domB's place.
    pub fn consent(&self, signer: PublicKey, signed: &Signed<Consent>) -> Result<Stage, Fault> {
        let said = signed.verify(&signer).ok().filter(|it| it.domb == self.reception.key.public());
        let Consent { offer: id, act, .. } = said.ok_or_else(|| {
            Fault::new(Cause::BadSignature, "the consent is not for this dashboard")
        })?;
        let _turn = self.turn()?;
        let stage = || Ok::<_, Fault>(self.standings()?.into_iter().find(|it| it.offer.id() == id));
        let Standing { offer, stage: before } =
            stage()?.ok_or_else(|| refusal("the operator has withdrawn or changed that offer"))?;
        self.vms();
        let is_covered = |Record { vm, .. }: &Record| match offer.manifest.network {
            true => vm.vifs.iter().any(|vif| vif.network.is_none()),
            false => vm.role == Role::UdomU || vm.stock.is_none(),
        };
        self.change(|books| match (act, before) {
            (Act::Accept, Stage::Offered) => {
                if let Some((Record { vm, .. }, _)) = books.live().find(|(it, _)| is_covered(it)) {
                    let text =
                        format!("it covers a VM only from its start: first stop {}", vm.name);
                    return Err(refusal(text));
                }
                let (is_released_by_tenant, sequence, hosts, reports) = Default::default();
                books.agreements.push(Agreement {
                    offer: offer.clone(),
                    is_released_by_tenant,
                    sequence,
                    hosts,
                    reports,
                });
                Ok(())
            }
            (Act::Accept, _) => Ok(()),
            (Act::Release, Stage::Offered) => Err(refusal("that offer has not been accepted")),
            (Act::Release, _) => {
                let meant = books.agreements.iter_mut().filter(|it| it.offer == offer);
                meant.for_each(|it| it.is_released_by_tenant = true);
                Ok(())
            }
        })??;
        // An MTSD outlasts the dashboard's stay on its host.
        let mut hosts: BTreeSet<_> = self.books().hosts.keys().cloned().collect();
        if act == Act::Release {
            hosts.extend(self.books().agreements.iter().flat_map(|it| it.hosts.clone()));
        }
        let told: Vec<_> = hosts.iter().map(|host| self.bind(host)).collect();
        self.change(|books| {
            let released = books.agreements.iter_mut().filter(|it| it.is_released_by_tenant);
            released.for_each(|it| it.hosts.clear());
        })?;
        told.into_iter().collect::<Result<(), _>>()?;
        Ok(stage()?.map_or(Stage::Released, |now| now.stage))
    }

    /// Gives a host the tenant's answers. One whose operator has not made the offer has no MTSD.
    pub fn bind(&self, host: &Name) -> Result<(), Fault> {
        let agreements = self.books().agreements.clone();
        for (agreement, offer) in self.counterparts(host, &agreements)? {
            let (domb, key) = (self.login(host)?.attested.domb_key, &self.reception.key);
            let release = agreement.is_released_by_tenant.then_some(Act::Release);
            if release.is_none() && !agreement.hosts.contains(host) {
                self.change(|books| {
                    let ours = books.agreements.iter_mut().find(|it| it.offer == agreement.offer);
                    ours.map(|ours| ours.hosts.insert(host.clone()))
                })?;
            }
            for act in [Act::Accept].into_iter().chain(release) {
                let consent = Signed::new(&Consent { domb, offer: offer.offer.id(), act }, key);
                self.call::<Stage>(host, request(Op::Consent { signer: key.public(), consent }))?;
            }
        }
        Ok(())
    }

    fn counterparts<'a>(
        &self,
        host: &Name,
        agreements: &'a [Agreement],
    ) -> Result<Vec<(&'a Agreement, Standing)>, Fault> {
        if agreements.is_empty() {
            return Ok(Vec::new());
        }
        let all: Vec<Standing> = self.call(host, request(Op::Offers))?;
        let counterpart = |ours: &'a Agreement| {
            let mut same = all.iter().filter(|it| it.offer.manifest == ours.offer.manifest);
            Some((ours, same.find(|it| it.stage != Stage::Released)?.clone()))
        };
        Ok(agreements.iter().filter_map(counterpart).collect())
    }

    pub fn gather_reports(&self, host: &Name) -> Result<(), Fault> {
        let agreements = self.books().agreements.clone();
        let mut counterparts = self.counterparts(host, &agreements)?;
        counterparts.retain(|(_, theirs)| theirs.stage != Stage::Offered);
        for (ours, _) in counterparts {
            let (image, nonce) = (ours.offer.manifest.image, Nonce::fresh());
            let (signed, details): (Signed<Report>, _) =
                self.call(host, request(Op::Report { image, nonce }))?;
            let domb = self.login(host)?.attested.domb_key;
            let report = signed.verify(&domb).ok().filter(|report| report.nonce == nonce);
            let report = report.ok_or_else(|| refusal("a host's report is not authentic"))?;
            let id = Digest::of(&[domb.0, report.offer.id().0].concat());
            let mut books = self.books();
            let Some(ours) = books.agreements.iter_mut().find(|it| it.offer == ours.offer) else {
                continue;
            };
            if ours.reports.get(&id).is_none_or(|(old, _)| old.sequence < report.sequence) {
                ours.reports.insert(id, (report, details));
            }
            self.touch();
        }
        Ok(())
    }

    /// A host that has been left, or does not answer, counts with its last report.
    pub fn report(&self, image: Image, nonce: Nonce) -> Result<(Signed<Report>, Details), Fault> {
        let asked =
            lock(&self.terms).now().duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        let is_whole =
            self.everywhere(|host| self.gather_reports(host)).values().all(Result::is_ok);
        let (mut report, details) = self.change(|books| {
            let ours = books.agreements.iter_mut().find(|it| it.offer.manifest.image == image);
            let ours =
                ours.ok_or_else(|| refusal(format_args!("mtsd:{image} has not been accepted")))?;
            ours.sequence += 1;
            ours.sum(&books.vms)
                .ok_or_else(|| refusal(format_args!("mtsd:{image} starts with your first VM")))
        })??;
        (report.nonce, report.time) = (nonce, asked.as_secs());
        if !is_whole {
            report.condition = Condition::Failed;
        }
        Ok((Signed::new(&report, &self.reception.key), details))
    }
}

impl Agreement {
    fn sum(&self, vms: &BTreeMap<Name, Record>) -> Option<(Report, Details)> {
        let reports = || self.reports.values().map(|(report, _)| report);
        let add = |a: Counts, b| a.combined(b, u64::saturating_add);
        let (mut total, mut rows, mut details) =
            (Counts::default(), BTreeMap::new(), Details::default());
        for (report, Details { names, violations }) in self.reports.values() {
            details.violations.extend(violations.iter().cloned());
            let Finding::Traffic { total: theirs, vms: accounts } = &report.finding else {
                continue;
            };
            total = add(total, *theirs);
            for Account { domid, counts, .. } in accounts {
                // A tunnel counts only in the total.
                let record = names.get(&domid.0).and_then(|name| vms.get(name));
                let Some(Record { number, vm, .. }) = record.filter(|it| !it.vm.vifs.is_empty())
                else {
                    continue;
                };
                rows.entry(*number).and_modify(|row| *row = add(*row, *counts)).or_insert(*counts);
                details.names.insert(number.0, vm.name.clone());
            }
        }
        let row = |(domid, counts)| Account { domid, counts, earlier: None };
        let finding = match self.offer.manifest.output {
            Output::Traffic => Finding::Traffic { total, vms: rows.into_iter().map(row).collect() },
            Output::Verdict if reports().all(|it| it.finding == Finding::Clean) => Finding::Clean,
            Output::Verdict => Finding::Violated,
        };
        let worst = reports().find(|it| it.condition != Condition::Running).or(reports().next())?;
        let report = Report {
            offer: self.offer.clone(),
            sequence: self.sequence,
            operator_stops: reports().map(|it| it.operator_stops).sum(),
            failures: reports().map(|it| it.failures).sum(),
            finding,
            ..worst.clone()
        };
        Some((report, details))
    }
}
