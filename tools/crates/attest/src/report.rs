//! An MTSD's report, with all that is needed to verify it away from its host.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ssc_crypto::{Digest, Signed};
use ssc_proto::mtsd::{Account, Counts, Finding, Report};
use ssc_proto::{Name, printable};

use crate::file::Version;
use crate::statements::{Time, text_of};
use crate::{AttestedHost, Evidence, Refusal, Trust};

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error("it is not a report from `mtsd report --output` ({0})")]
    Unreadable(String),
    #[error("the report is forged or altered: its signature is not the attested domB's")]
    Forged,
    #[error("the report's host does not attest: {0}")]
    Host(Box<Refusal>),
    #[error(
        "the report is replayed: it is number {sequence}, and number {latest} has been verified \
         here already; to check an old one, add --again"
    )]
    Replayed { sequence: u64, latest: u64 },
}

/// The quote is on the report's nonce.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Certified {
    pub version: Version,
    pub report: Signed<Report>,
    pub evidence: Evidence,
}

pub struct Verified {
    pub host: AttestedHost,
    pub report: Report,
}

impl Certified {
    pub fn from_file(file: &[u8]) -> Result<Self, ReportError> {
        serde_json::from_str(&text_of(file))
            .map_err(|error| ReportError::Unreadable(printable(&error.to_string())))
    }

    /// As with [`Trust::verify`], save `trust` afterwards.
    pub fn verify(&self, trust: &mut Trust, now: SystemTime) -> Result<Verified, ReportError> {
        let report = self.report.verify(&self.evidence.domb_key).or(Err(ReportError::Forged))?;
        let host = trust.verify(&self.evidence, &report.nonce, now);
        Ok(Verified { host: host.map_err(|refusal| ReportError::Host(refusal.into()))?, report })
    }
}

/// The latest report that a verifier has taken of each agreement.
#[derive(Default, Serialize, Deserialize)]
pub struct Seen {
    version: Version,
    latest: BTreeMap<Digest, u64>,
}

impl Seen {
    pub fn take(&mut self, Verified { host, report }: &Verified) -> Result<(), ReportError> {
        // An offer that is accepted again after the host's reboot counts from 1 again.
        let agreement = Digest::of(&[host.domb_key.0, report.offer.id().0].concat());
        let (sequence, latest) = (report.sequence, self.latest.entry(agreement).or_default());
        if sequence <= *latest {
            return Err(ReportError::Replayed { sequence, latest: *latest });
        }
        *latest = sequence;
        Ok(())
    }
}

impl Verified {
    pub fn json(&self) -> Value {
        let mut object = json!(self.report);
        (object["id"], object["host"]) = (json!(self.report.offer.id()), json!(self.host));
        object
    }

    /// Only the tenant has `names`.
    pub fn text(&self, names: &BTreeMap<u16, Name>) -> String {
        let Report { offer, kernel, agent, sequence, operator_stops, failures, .. } = &self.report;
        let AttestedHost { host, provider, release, .. } = &self.host;
        let (time, condition) = (Time(self.report.time), self.report.condition);
        let mut text = format!(
            "Report    {sequence} on offer {:.16}, at {time}\n\
             Host      {host} of provider {provider}, release {release}; quote and signature verified\n\
             Tenant    {}\n\
             Image     mtsd:{}, {}\n\
             Kernel    {kernel}\n\
             Agent     {agent}\n\
             State     {condition}; stops by the operator: {operator_stops}; failures: {failures}\n",
            offer.id(),
            offer.tenant,
            offer.manifest.image,
            offer.manifest.sha256,
        );
        let (total, vms) = match &self.report.finding {
            Finding::Clean => return text + "Verdict   clean",
            Finding::Violated => return text + "Verdict   violated",
            Finding::Traffic { total, vms } => (total, vms),
        };
        let label = |Account { domid, .. }: &Account| match names.get(&domid.0) {
            Some(name) => format!("{domid} {name}"),
            None => domid.to_string(),
        };
        let mut rows: Vec<_> = vms.iter().map(|vm| (label(vm), vm.counts)).collect();
        rows.push(("Total".into(), *total));
        let earlier =
            |vm: &Account| Some((format!("{}, on earlier hosts", label(vm)), vm.earlier?));
        rows.extend(vms.iter().filter_map(earlier));
        let width = rows.iter().map(|(label, _)| label.len()).fold(5, usize::max);
        let _ = write!(
            text,
            "\n{:width$}{:>16}{:>13}{:>16}{:>13}",
            "ID", "Sent bytes", "Packets", "Received bytes", "Packets"
        );
        for (label, counts) in rows {
            let Counts { sent_bytes, sent_packets, received_bytes, received_packets } = counts;
            let _ = write!(
                text,
                "\n{label:width$}{sent_bytes:16}{sent_packets:13}{received_bytes:16}{received_packets:13}"
            );
        }
        text
    }
}
