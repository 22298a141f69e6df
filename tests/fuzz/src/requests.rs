//! Requests. The input is the `op` of a call.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use ssc_proto::spec::{MAX_CHAIN, MAX_DISKS, MAX_VIFS, routes};
use ssc_proto::tenant::{self, VmOp};
use ssc_proto::{domb, wire};

use crate::{assert_printable, files};

struct Caller<'r> {
    request: &'r [u8],
    reply: Vec<u8>,
}

impl Read for Caller<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.request.read(into)
    }
}

impl Write for Caller<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.reply.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A refusal is answered.
pub fn accept<Op: DeserializeOwned>(op: &[u8]) -> Option<Op> {
    let (call, mut frame) = ([br#"{"version":1,"id":"0123456789ab","op":"#, op, b"}"], Vec::new());
    wire::write_frame(&mut frame, &call.concat()).unwrap();
    let mut caller = Caller { request: &frame, reply: Vec::new() };
    let Ok(call) = wire::accept::<Op>(&mut caller) else {
        assert_printable(wire::outcome::<()>(&mut &caller.reply[..]).unwrap_err());
        return None;
    };
    Some(call.op)
}

/// What is accepted also means the same once it has been passed on.
fn relay<Op: Serialize + DeserializeOwned>(op: &[u8]) -> Option<Op> {
    let op = accept::<Op>(op)?;
    let passed = serde_json::to_string(&op).unwrap();
    let again: Op = serde_json::from_str(&passed).unwrap();
    assert_eq!(serde_json::to_string(&again).unwrap(), passed);
    Some(op)
}

fn check(op: &VmOp) {
    let VmOp::Create { spec, .. } = op else { return };
    match spec.check() {
        Err(fault) => assert_printable(fault),
        Ok(()) => {
            assert!(spec.disks.len() <= MAX_DISKS && spec.vifs.len() <= MAX_VIFS);
            assert!(routes(&spec.disks, &spec.vifs).all(|(_, sds)| sds.len() <= MAX_CHAIN));
            let mut names = spec.disks.iter().map(|disk| &disk.volume).chain([&spec.name]);
            assert!(names.all(|name| !name.as_str().contains('/') && name.as_str() != ".."));
        }
    }
}

pub fn of_domb(op: &[u8]) -> bool {
    let from_udom0 = relay::<domb::FromUdom0>(op);
    if let Some(domb::FromUdom0::Vm(op)) = &from_udom0 {
        check(op);
    }
    from_udom0.is_some() | relay::<domb::FromNode>(op).is_some()
}

pub fn of_udom0(op: &[u8]) -> bool {
    let request = relay::<tenant::Request>(op);
    match &request {
        Some(tenant::Request::Vm(op)) => check(op),
        Some(tenant::Request::Alert(alert)) => drop(alert.clone().bounded()),
        _ => {}
    }
    request.is_some()
}

/// The protocols' frozen samples.
pub fn samples(names: &[&str]) -> Vec<Vec<u8>> {
    let file = |name| files("tools/crates/proto/tests/version-1", &format!("/{name}.jsonl"));
    lines(names.iter().flat_map(file).collect())
}

pub fn lines(files: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    String::from_utf8(files.concat()).unwrap().lines().map(Vec::from).collect()
}

pub fn for_domb() -> Vec<Vec<u8>> {
    samples(&["domb-from-node", "domb-from-udom0"])
}

pub fn for_udom0() -> Vec<Vec<u8>> {
    samples(&["tenant-request"])
}
