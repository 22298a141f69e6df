//! `alerts`. A reader that resumes by number is never left to think that it has missed nothing.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use ssc_attest::file::Version;
use ssc_attest::statements::Time;
use ssc_crypto::PublicKey;
use ssc_proto::alerts::{Alert, Record};
use ssc_proto::tenant::Request;
use ssc_proto::{Cause, printable, wire};

use crate::cli::Style;
use crate::failure::Failure;
use crate::home::{Home, Stored};
use crate::host::Udom0;
use crate::output::{self, notice};

/// Far more than a Udom0 holds.
const MAX_LISTED: usize = 1 << 14;

/// For each tenant and host, the boot whose numbers were last shown. domB's key names a boot.
#[derive(Default, Serialize, Deserialize)]
pub struct Readings {
    version: Version,
    boots: BTreeMap<String, PublicKey>,
}

impl Stored for Readings {
    const FILE: &str = "alerts.json";
    const REMEDY: &str = "ssc alerts";
}

pub fn alerts(home: &Home, udom0: &Udom0, asked: u64, follow: bool, style: Style) -> Result<()> {
    let source = format!("{} at {}", udom0.tenant(), udom0.address);
    let boot = udom0.session.host.domb_key;
    let rebooted = home.load::<Readings>()?.boots.get(&source).is_some_and(|last| *last != boot);
    let since = if rebooted { 0 } else { asked };
    let (latest, mut stream): (u64, _) = udom0.open(Request::Alerts { since, follow })?;
    let mut shown = if since > latest { 0 } else { since };
    if shown != asked {
        let why = match rebooted {
            true => "the host has rebooted since you last read its alerts".into(),
            false => format!("there is no alert {asked}, as the latest is {latest}"),
        };
        notice(format_args!("{why}. Numbers restart when a host boots: showing from the start"));
    }

    let mut listed = Vec::new();
    loop {
        let message: Option<Record> = (wire::receive(&mut stream).map_err(Failure::from))
            .with_context(|| {
                format!(
                    "the alerts broke off, as when your Udom0 stops. Run `ssc login`, then `ssc \
                     alerts --since {shown}`"
                )
            })?;
        let Some(record) = message else {
            home.update(|readings: &mut Readings| readings.boots.insert(source.clone(), boot))?;
            match (follow, style.json) {
                (true, _) => continue,
                (false, true) => return output::json(&listed),
                (false, false) => return Ok(()),
            }
        };
        for record in in_sequence(&mut shown, record)? {
            let line = match (style.json, follow) {
                (false, _) => describe(&record),
                (true, true) => output::json_line(&record)?,
                (true, false) if listed.len() < MAX_LISTED => {
                    listed.push(record);
                    continue;
                }
                (true, false) => bail!(endless()),
            };
            if !output::write((line + "\n").as_bytes())? {
                return Ok(());
            }
        }
    }
}

/// The records after `shown`, which moves on. It starts again from 0 if the numbers have.
pub fn news(udom0: &Udom0, shown: &mut u64) -> Result<Vec<Record>> {
    let (latest, mut stream): (u64, _) =
        udom0.open(Request::Alerts { since: *shown, follow: false })?;
    let (mut last, mut listed) = (if *shown > latest { 0 } else { *shown }, Vec::new());
    while let Some(record) = wire::receive(&mut stream).map_err(Failure::from)? {
        ensure!(listed.len() < MAX_LISTED, endless());
        listed.extend(in_sequence(&mut last, record)?);
    }
    *shown = last;
    Ok(listed)
}

fn endless() -> Failure {
    Failure::new(Cause::OverLimit, "Udom0's list has no end")
}

/// The record, after a gap for any numbers that it skips.
fn in_sequence(shown: &mut u64, record: Record) -> Result<impl Iterator<Item = Record> + use<>> {
    let (first, last) = match record {
        Record::Alert { seq, .. } => (seq, seq),
        Record::Gap { first, last } => (first, last),
    };
    if last <= *shown || last < first {
        let text = format!("Udom0 sent alert {last} out of order\nTell the provider.");
        bail!(Failure::new(Cause::Internal, text));
    }
    let next = std::mem::replace(shown, last) + 1;
    let skipped = (first > next).then(|| Record::Gap { first: next, last: first - 1 });
    Ok(skipped.into_iter().chain([record]))
}

fn describe(record: &Record) -> String {
    match record {
        Record::Gap { first, last } => format!("gap: alerts {first} to {last} are no longer held"),
        Record::Alert { seq, time, sd, alert: Alert { kind, vm, text } } => {
            let vm = vm.as_ref().map_or("-", |vm| vm.as_str());
            format!("{seq}  {}  {sd}  {kind}  {vm}  {}", Time(*time), printable(text))
        }
    }
}
