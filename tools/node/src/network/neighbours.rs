//! The host as its uplink's network sees it.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::process::Command;
use std::thread;

use ssc_proto::admin::Interface;

use crate::program::run;

/// At which other hosts reach this one.
pub fn own_address(uplink: &Interface) -> io::Result<IpAddr> {
    let listing = run(
        Command::new("ip").args([
            "-brief",
            "address",
            "show",
            "scope",
            "global",
            "dev",
            &uplink.to_string(),
        ]),
        "",
    )?;
    let address = listing.split_whitespace().find_map(|word| word.split_once('/')?.0.parse().ok());
    address.ok_or_else(|| {
        io::Error::other("the host's uplink has no address at which another host could reach it")
    })
}

/// A guest's address may have been another host's a moment ago, and that may answer for it a
/// little longer.
pub fn announce(uplink: &Interface, address: Ipv4Addr) {
    let (mut arping, address) = (Command::new("arping"), address.to_string());
    arping.args([
        "-q",
        "-U",
        "-c",
        "8",
        "-W",
        "0.5",
        "-i",
        &uplink.to_string(),
        "-S",
        &address,
        &address,
    ]);
    // It fails for want of an answer, and none is due.
    let _ = thread::Builder::new().spawn(move || arping.status());
}
