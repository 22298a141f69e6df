//! The TPM's whole state, to and from domB, for a save.

use std::convert::Infallible;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use anyhow::{Context, Result};
use ssc_init::lock;
use ssc_link::{Link, Side};
use ssc_proto::vtpm::{Endorsement, MAX_STATE, Request};
use ssc_proto::wire::{self, read_frame, write_frame};
use ssc_proto::{Cause, Fault};
use ssc_xen::{Xen, vchan};

use crate::stub::Stub;

pub struct Snapshot {
    pub endorsement: Endorsement,
    pub permanent: Vec<u8>,
    pub volatile: Vec<u8>,
}

impl Snapshot {
    fn encode(&self) -> Result<Vec<u8>> {
        let (mut bytes, Self { endorsement: Endorsement { rsa, ecc }, permanent, volatile }) =
            (Vec::new(), self);
        [rsa, ecc, permanent, volatile]
            .iter()
            .try_for_each(|part| write_frame(&mut bytes, part))?;
        Ok(bytes)
    }

    fn decode(mut bytes: &[u8]) -> Result<Self> {
        let mut next = || read_frame(&mut bytes, MAX_STATE);
        Ok(Self {
            endorsement: Endorsement { rsa: next()?, ecc: next()? },
            permanent: next()?,
            volatile: next()?,
        })
    }
}

/// domB takes a link for one request, so that it holds no page of ours in between.
pub fn serve(stub: &Mutex<Stub>) -> Result<Infallible> {
    let status = Xen::open()?.status()?;
    let domb = status.domb.context("there is no domB")?;
    loop {
        let (link, requests) = Link::start(vchan::offer(status.own, domb)?, Side::Offerer)?;
        for mut stream in requests {
            if let Err(error) = answer(stub, &mut stream) {
                wire::refuse(&mut stream, &Fault::new(Cause::Service, format!("{error:#}")));
            }
        }
        link.close();
    }
}

fn answer(stub: &Mutex<Stub>, domb: &mut UnixStream) -> Result<()> {
    match wire::accept(domb)?.op {
        Request::Export => {
            let bytes = lock(stub).export()?.encode()?;
            wire::reply(domb, &())?;
            Ok(write_frame(domb, &bytes)?)
        }
        Request::Import { serial, force } => {
            wire::reply(domb, &())?;
            let snapshot = Snapshot::decode(&read_frame(domb, MAX_STATE)?)?;
            lock(stub).import(snapshot, serial, force)?;
            Ok(wire::reply(domb, &())?)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_in_a_save_of_the_first_format_opens() {
        let sample = b"\0\0\0\x01r\0\0\0\x01e\0\0\0\x04kept\0\0\0\x04live";
        let Snapshot { endorsement: Endorsement { rsa, ecc }, permanent, volatile } =
            Snapshot::decode(sample).unwrap();
        assert_eq!([rsa, ecc, permanent, volatile], [&b"r"[..], b"e", b"kept", b"live"]);
    }
}
