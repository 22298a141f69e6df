//! `mtsd:meter`'s `/sd/plug`. It bridges one vif, and tells domB what crosses its outer end.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{Command, ExitCode};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use ssc_proto::DomId;
use ssc_proto::mtsd::{Counts, Reading};
use ssc_sd::Readings;
use ssc_sd::plug::{self, variable};

const PERIOD: Duration = Duration::from_secs(1);
const ETHERNET_HEADER: u64 = 14;

/// Held open, since the interface is about to be renamed.
struct Statistics([File; 4]);

impl Statistics {
    fn of(interface: &str) -> Result<Self> {
        let open = |name| File::open(format!("/sys/class/net/{interface}/statistics/{name}"));
        Ok(Self([open("tx_bytes")?, open("tx_packets")?, open("rx_bytes")?, open("rx_packets")?]))
    }

    fn read(&self) -> Result<Counts> {
        let number = |index: usize| -> Result<u64> {
            let mut text = [0; 32];
            let length = self.0[index].read_at(&mut text, 0)?;
            Ok(std::str::from_utf8(&text[..length])?.trim().parse()?)
        };
        let (sent_bytes, sent_packets, received_packets) = (number(0)?, number(1)?, number(3)?);
        // netfront counts a frame once it has taken the header off.
        let received_bytes = number(2)? + ETHERNET_HEADER * received_packets;
        Ok(Counts { sent_bytes, sent_packets, received_bytes, received_packets })
    }
}

fn meter() -> Result<()> {
    let (outer, domid) = (variable("SD_OUTER")?, DomId(variable("SD_DOMID")?.parse()?));
    // Otherwise one packet here could be dozens on the wire.
    let ethtool = Command::new("ethtool").args(["-K", &outer, "tso", "off"]).output()?;
    ensure!(ethtool.status.success(), "ethtool: {}", String::from_utf8_lossy(&ethtool.stderr));
    let (statistics, mut domb) = (Statistics::of(&outer)?, Readings::open()?);
    let mut told = statistics.read()?;

    let mut bridge = Command::new("sd-bridge").spawn()?;
    let (ended, end) = mpsc::channel();
    thread::spawn(move || ended.send(bridge.wait()));
    loop {
        let is_last = !matches!(end.recv_timeout(PERIOD), Err(RecvTimeoutError::Timeout));
        let now = statistics.read()?;
        if now != told {
            let counts = now.combined(told, u64::saturating_sub);
            domb.send(&Reading::Traffic { domid, counts })?;
            told = now;
        }
        if is_last {
            return Ok(());
        }
    }
}

fn main() -> ExitCode {
    plug::exit(meter())
}
