//! `/sd/switch OWN PEER INNER OUTER`: carries a disk through a tunnel.
//!
//! It offers the disk beyond this SD on wire `OUTER`, and serves inwards the one that the peer offers
//! on wire `INNER`. A proxy does both, and each of a hub's two pipes does one.

mod greeting;
mod offer;
mod remote;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::ExitCode;
use std::thread;

use anyhow::{Result, bail};
use ssc_sd::plug;
use ssc_sd_disk::Outer;
use ssc_volume::Device;

use remote::Remote;

const FIRST_PORT: u16 = 7450;

fn main() -> ExitCode {
    plug::exit(run())
}

fn run() -> Result<()> {
    let [own, peer, inner, outer] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        bail!("it needs two addresses and two wires");
    };
    let (own, peer): (Ipv4Addr, Ipv4Addr) = (own.parse()?, peer.parse()?);
    let at = |address, wire: &str| {
        wire.parse::<u8>().map(|wire| SocketAddrV4::new(address, FIRST_PORT + u16::from(wire)))
    };
    let beyond = plug::variable("SD_OUTER").ok();
    if let Some(path) = &beyond {
        let (disk, listener) = (Outer::open(path)?, offer::listen(at(own, outer)?)?);
        thread::spawn(move || offer::serve(&listener, peer, disk));
    }
    if beyond.is_some() && plug::variable("SD_TRANSIT").is_ok() {
        plug::serve("ready");
        return Ok(());
    }
    let mut disk = Remote::connect(own, at(peer, inner)?)?;
    ssc_sd_disk::serve(&mut disk, "tunnel", |_| {})?;
    // The SD is not told that the VM has stopped until this end has gone.
    Ok(disk.flush()?)
}
