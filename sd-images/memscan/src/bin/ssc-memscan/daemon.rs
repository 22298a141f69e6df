//! Scans every target in turn, for ever, and raises each finding once.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use ssc_memscan::{Baseline, Error, Finding, Kernel, Kind};
use ssc_proto::alerts::Alert;
use ssc_sd::Target;
use ssc_xen::Xen;

use crate::guest::{self, Guest};

/// Resting for nine times as long as a pass took keeps us to a tenth of a CPU.
const REST_FACTOR: u32 = 9;
const LEAST_REST: Duration = Duration::from_secs(3);
const MOST_REST: Duration = Duration::from_secs(30);
/// How long scans of a VM may fail before that is an alert itself.
const TIME_TO_BOOT: Duration = Duration::from_secs(300);
const TIME_TO_RECOVER: Duration = Duration::from_secs(20);

pub fn run() -> Result<ExitCode> {
    let xen = guest::xen()?;
    let mut watches: BTreeMap<_, Watch> = BTreeMap::new();
    loop {
        let started = Instant::now();
        let targets = guest::targets()?;
        guest::forget_all_but(&targets)?;
        watches.retain(|folder, _| targets.iter().any(|target| guest::folder(target) == *folder));
        for target in &targets {
            watches.entry(guest::folder(target)).or_default().pass(&xen, target);
        }
        thread::sleep((started.elapsed() * REST_FACTOR).clamp(LEAST_REST, MOST_REST));
    }
}

/// Over one boot of one VM.
#[derive(Default)]
struct Watch {
    learnt: Option<(Kernel, Baseline)>,
    ledger: Ledger,
}

impl Watch {
    fn pass(&mut self, xen: &Xen, target: &Target) {
        let news =
            self.scan(xen, target).unwrap_or_else(|e| self.ledger.failed(&e, Instant::now()));
        for finding in news {
            // One that could not be raised is news again in the next pass.
            match raise(target, &finding) {
                Ok(()) => self.ledger.raised(&finding),
                Err(error) => eprintln!("memscan: cannot raise an alert: {error:#}"),
            }
        }
    }

    fn scan(&mut self, xen: &Xen, target: &Target) -> Result<Vec<Finding>> {
        let mut guest = Guest::open(xen, target)?;
        let (kernel, baseline) = match &mut self.learnt {
            Some(learnt) => learnt,
            unknown => {
                let kernel = guest.kernel()?;
                let baseline = guest.baseline(&kernel)?;
                println!("memscan: watching {}", target.name);
                unknown.insert((kernel, baseline))
            }
        };
        let findings = guest.read(|memory| ssc_memscan::scan(memory, kernel, baseline))?;
        let mut news = self.ledger.scanned(findings);
        ssc_memscan::name_addresses(&mut *guest.memory, kernel, &mut news);
        Ok(news)
    }
}

fn raise(target: &Target, finding: &Finding) -> Result<()> {
    let kind = finding.kind.to_string().parse().map_err(anyhow::Error::msg)?;
    let vm = Some(target.name.clone());
    Ok(ssc_sd::alert(&Alert { kind, vm, text: finding.text.clone() })?)
}

/// Decides what is news.
#[derive(Default)]
struct Ledger {
    raised: BTreeSet<(Kind, u64)>,
    booting_since: Option<Instant>,
    failing_since: Option<Instant>,
}

impl Ledger {
    /// A finding that has gone is forgotten, so it is news if it comes back.
    fn scanned(&mut self, mut findings: Vec<Finding>) -> Vec<Finding> {
        self.failing_since = None;
        self.raised.retain(|old| findings.iter().any(|finding| finding.identity() == *old));
        findings.retain(|finding| !self.raised.contains(&finding.identity()));
        findings
    }

    /// Silence must mean that the VM is being watched.
    fn failed(&mut self, error: &anyhow::Error, now: Instant) -> Vec<Finding> {
        let (since, grace) = match error.downcast_ref() {
            Some(Error::NoKernel | Error::Booting) => (&mut self.booting_since, TIME_TO_BOOT),
            _ => (&mut self.failing_since, TIME_TO_RECOVER),
        };
        let since = *since.get_or_insert(now);
        let finding = Finding::new(Kind::Unreadable, u64::MAX, format!("cannot scan {error:#}"));
        let is_news = now - since >= grace && !self.raised.contains(&finding.identity());
        Vec::from_iter(is_news.then_some(finding))
    }

    fn raised(&mut self, finding: &Finding) {
        self.raised.insert(finding.identity());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hidden(pids: &[u64]) -> Vec<Finding> {
        pids.iter().map(|&pid| Finding::new(Kind::HiddenProcess, pid, String::new())).collect()
    }

    fn raise_all(news: Vec<Finding>, ledger: &mut Ledger) -> usize {
        news.iter().for_each(|finding| ledger.raised(finding));
        news.len()
    }

    #[test]
    fn a_finding_is_news_until_raised_and_again_if_it_returns() {
        let mut ledger = Ledger::default();
        assert_eq!(ledger.scanned(hidden(&[7])).len(), 1);
        for (pids, news) in [(&[7][..], 1), (&[7], 0), (&[7, 8], 1), (&[8], 0), (&[7, 8], 1)] {
            assert_eq!(raise_all(ledger.scanned(hidden(pids)), &mut ledger), news);
        }
    }

    #[test]
    fn a_vm_that_cannot_be_scanned_is_one_alert_after_its_grace() {
        for (error, grace) in [(Error::NoKernel, 300), (Error::TwoKernels(0, 1), 20)] {
            let error = anyhow::Error::from(error).context("web");
            let (mut ledger, start) = (Ledger::default(), Instant::now());
            for (seconds, news) in [(0, 0), (grace - 1, 0), (grace, 1), (grace + 60, 0)] {
                let now = start + Duration::from_secs(seconds);
                assert_eq!(raise_all(ledger.failed(&error, now), &mut ledger), news);
            }
        }
    }

    #[test]
    fn a_slow_boot_does_not_use_up_the_grace_for_other_failures() {
        let (mut ledger, start) = (Ledger::default(), Instant::now());
        assert!(ledger.failed(&Error::NoKernel.into(), start).is_empty());
        let later = start + Duration::from_secs(100);
        assert!(ledger.failed(&Error::NoRam(0).into(), later).is_empty());
    }
}
