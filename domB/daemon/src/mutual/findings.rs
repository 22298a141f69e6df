//! What an MTSD has found. domB keeps it, so that it outlasts the MTSD's domain and cannot shrink.

use ssc_proto::mtsd::{Account, Counts, Details, Finding, MAX_ACCOUNTS, Output, Reading};
use ssc_proto::{DomId, Name};

const MAX_VIOLATIONS: usize = 16;

#[derive(Default)]
pub struct Findings {
    total: Counts,
    /// The longest silent first.
    accounts: Vec<Account>,
    pub details: Details,
}

pub fn subject(reading: &Reading) -> DomId {
    let (Reading::Traffic { domid, .. } | Reading::Violation { domid, .. }) = reading;
    *domid
}

impl Findings {
    pub fn add(&mut self, reading: Reading, name: Option<Name>) {
        let violations = &mut self.details.violations;
        match reading {
            Reading::Violation { domid, text } => {
                let line = format!("{}: {text}", name.map_or(domid.to_string(), |n| n.to_string()));
                if violations.len() < MAX_VIOLATIONS && !violations.contains(&line) {
                    violations.push(line);
                }
            }
            Reading::Traffic { domid, counts } => {
                self.total = self.total.combined(counts, u64::saturating_add);
                let account = self.account(domid, name);
                account.counts = account.counts.combined(counts, u64::saturating_add);
            }
        }
    }

    /// Makes it the latest to have been active.
    pub fn account(&mut self, domid: DomId, name: Option<Name>) -> &mut Account {
        let place = self.accounts.iter().position(|account| account.domid == domid);
        let account = place.map(|place| self.accounts.remove(place));
        if self.accounts.len() >= MAX_ACCOUNTS {
            self.details.names.remove(&self.accounts.remove(0).domid.0);
        }
        self.details.names.extend(name.map(|name| (domid.0, name)));
        let new = Account { domid, counts: Counts::default(), earlier: None };
        self.accounts.push(account.unwrap_or(new));
        self.accounts.last_mut().expect("one has just been added")
    }

    /// On this host and those before it.
    pub fn counted(&self, domid: DomId) -> Option<Counts> {
        let Account { counts, earlier, .. } =
            self.accounts.iter().find(|its| its.domid == domid)?;
        Some(counts.combined(earlier.unwrap_or_default(), u64::saturating_add))
    }

    /// Whatever the MTSD has sent, this holds no more than the manifest allows.
    pub fn shown_as(&self, output: Output) -> Finding {
        match output {
            Output::Traffic => {
                let mut vms = self.accounts.clone();
                vms.sort_by_key(|account| account.domid);
                Finding::Traffic { total: self.total, vms }
            }
            Output::Verdict if self.details.violations.is_empty() => Finding::Clean,
            Output::Verdict => Finding::Violated,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(findings: &mut Findings, domid: u16, sent_bytes: u64) {
        let counts = Counts { sent_bytes, ..Counts::default() };
        findings.add(Reading::Traffic { domid: DomId(domid), counts }, "vm".parse().ok());
    }

    #[test]
    fn a_report_stays_small_and_its_total_whole() {
        let mut findings = Findings::default();
        for domid in 1..=100 {
            send(&mut findings, domid, 1);
            send(&mut findings, 0, 2);
        }
        let Finding::Traffic { total, vms } = findings.shown_as(Output::Traffic) else { panic!() };
        assert_eq!((total.sent_bytes, vms[0].counts.sent_bytes), (300, 200));
        assert_eq!((vms.len(), findings.details.names.len()), (MAX_ACCOUNTS, MAX_ACCOUNTS));
    }

    #[test]
    fn counts_from_another_host_travel_on_and_are_billed_once() {
        let mut findings = Findings::default();
        findings.account(DomId(1), None).earlier =
            Some(Counts { sent_bytes: 40, ..Counts::default() });
        send(&mut findings, 1, 2);
        assert_eq!(
            (findings.counted(DomId(1)).unwrap().sent_bytes, findings.total.sent_bytes),
            (42, 2)
        );
    }

    #[test]
    fn a_verdict_carries_nothing_else() {
        let mut findings = Findings::default();
        send(&mut findings, 1, 1);
        assert_eq!(findings.shown_as(Output::Verdict), Finding::Clean);
        findings.add(Reading::Violation { domid: DomId(1), text: "secret".into() }, None);
        assert_eq!(findings.shown_as(Output::Verdict), Finding::Violated);
    }
}
