//! Suricata, which is handed every IP packet. While it is not running, they are dropped.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use ssc_proto::alerts::Alert;
use ssc_xen::Store;

use crate::rules::Rule;

pub const RULES: &str = "/run/ids.rules";
const DRAFT: &str = "/run/draft.rules";
/// xenstore is paced, and whoever sends packets sets the rate of events.
const PIPES_KEPT: Duration = Duration::from_secs(1);

pub struct Engine {
    process: Child,
    log: Receiver<String>,
}

impl Engine {
    fn spawn(arguments: &[&str]) -> Result<Self> {
        let (output, sink) = UnixStream::pair()?;
        let process = Command::new("/usr/bin/suricata")
            .args(["-c", "/sd/suricata.yaml", "-v", "--init-errors-fatal"])
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(sink.try_clone()?))
            .stderr(OwnedFd::from(sink))
            .spawn()
            .context("cannot run Suricata")?;
        let (logged, log) = channel();
        thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line).into_owned();
                eprintln!("{line}");
                let _ = logged.send(line);
            }
        });
        Ok(Self { process, log })
    }

    /// Runs on the rules that were last accepted.
    pub fn resume() -> Result<Self> {
        Self::spawn(&["-q", "0", "-S", RULES])?.await_line("Engine started", &[])
    }

    pub fn start(rules: &[Rule]) -> Result<Self> {
        write(RULES, rules)?;
        let started = Self::spawn(&["-q", "0", "-S", RULES])?.await_line("Engine started", rules);
        started.inspect_err(|_| drop(fs::remove_file(RULES)))
    }

    /// Loads them in a second Suricata, which sees no traffic.
    pub fn test(rules: &[Rule]) -> Result<()> {
        write(DRAFT, rules)?;
        let mut tester =
            Self::spawn(&["-T", "-S", DRAFT])?.await_line("successfully loaded. Exiting", rules)?;
        Ok(tester.process.wait().map(drop)?)
    }

    /// For rules that have passed the test. Streams stay as they are.
    pub fn reload(self, rules: &[Rule]) -> Result<Self> {
        write(RULES, rules)?;
        self.log.try_iter().for_each(drop);
        Command::new("kill").args(["-USR2", &self.process.id().to_string()]).status()?;
        self.await_line("rule reload complete", rules)
    }

    pub fn has_ended(&mut self) -> bool {
        self.log.try_iter().for_each(drop);
        !matches!(self.process.try_wait(), Ok(None))
    }

    fn await_line(mut self, wanted: &str, rules: &[Rule]) -> Result<Self> {
        let (mut reasons, mut errors) = (Vec::new(), Vec::new());
        while let Ok(line) = self.log.recv() {
            if line.contains(wanted) {
                return Ok(self);
            }
            let Some(reason) = line.strip_prefix("Error: ") else { continue };
            // The reasons come first, and then the rule with its line.
            let number = reason
                .rsplit_once(" at line ")
                .and_then(|(_, number)| number.trim().parse::<usize>().ok());
            match number.and_then(|number| rules.get(number.checked_sub(1)?)) {
                Some(rule) => errors.push(format!(
                    "{}: the rule does not load: {}",
                    rule.place,
                    std::mem::take(&mut reasons).join("; ")
                )),
                None => reasons.push(reason.to_string()),
            }
        }
        let status = self.process.wait()?;
        match errors.is_empty() {
            true => bail!("Suricata ended with {status}: {}", reasons.join("; ")),
            false => bail!("{}", errors.join("\n")),
        }
    }
}

fn write(file: &str, rules: &[Rule]) -> Result<()> {
    Ok(fs::write(file, rules.iter().flat_map(|rule| [&rule.text, "\n"]).collect::<String>())?)
}

/// Makes an alert of each event that Suricata writes to this connection.
pub fn report(events: UnixStream) -> Result<()> {
    let store = Store::open()?;
    let (mut pipes, mut listed) = (ssc_sd::pipes(&store)?, Instant::now());
    for line in BufReader::new(events).split(b'\n') {
        let event: Value = serde_json::from_str(&String::from_utf8_lossy(&line?))?;
        let (rule, word) =
            (&event["alert"], |value: &Value| value.as_str().unwrap_or("").to_string());
        let end = |side: &str| match &event[format!("{side}_port")] {
            Value::Null => word(&event[format!("{side}_ip")]),
            port => format!("{}:{port}", word(&event[format!("{side}_ip")])),
        };
        let fate = if rule["action"] == "blocked" { ", dropped" } else { "" };
        let (sid, message, protocol) =
            (&rule["signature_id"], word(&rule["signature"]), word(&event["proto"]));
        let text = format!("[{sid}] {message}: {protocol} {} -> {}{fate}", end("src"), end("dest"));
        if listed.elapsed() > PIPES_KEPT {
            (pipes, listed) = (ssc_sd::pipes(&store)?, Instant::now());
        }
        let at = |field: &str| {
            pipes
                .values()
                .find(|pipe| pipe.address.is_some_and(|own| event[field] == own.to_string()))
        };
        let vm = at("dest_ip").or(at("src_ip")).map(|pipe| pipe.vm.clone());
        ssc_sd::alert(&Alert { vm, ..Alert::new("intrusion", text) }.bounded())?;
    }
    Ok(())
}
