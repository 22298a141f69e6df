//! A link's frames, and the messages of a cloud, an operator, an MTSD, a vTPM and `sd:checkpoint`.
//! The first byte chooses between the two.

use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;

use ssc_link::{Channel, Link, MAX_STREAMS, Side};
use ssc_proto::{admin, checkpoint, mtsd, tenant, vtpm};

use crate::files;
use crate::requests::{accept, lines, samples};

/// Says its bytes a few at a time, takes all that it is told, and then goes away.
struct Peer {
    bytes: io::Cursor<Vec<u8>>,
    bell: UnixStream,
    was_heard_out: bool,
    /// Gets `was_heard_out`, unless the link has panicked.
    verdict: mpsc::Sender<bool>,
}

impl AsFd for Peer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Channel for Peer {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(&mut buffer[..29])?;
        self.was_heard_out = length == 0;
        if self.was_heard_out { Err(ErrorKind::BrokenPipe.into()) } else { Ok(length) }
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn acknowledge(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if !thread::panicking() {
            let _ = self.verdict.send(self.was_heard_out);
        }
    }
}

fn link(frames: &[u8]) -> bool {
    let ((bell, _ringer), (verdict, ended)) = (UnixStream::pair().unwrap(), mpsc::channel());
    let peer = Peer { bytes: io::Cursor::new(frames.into()), bell, was_heard_out: false, verdict };
    let (_link, incoming) = Link::start(peer, Side::Offerer).unwrap();
    let was_heard_out = ended.recv().expect("the link has panicked");
    let streams: Vec<_> = incoming.collect();
    assert!(streams.len() <= MAX_STREAMS);
    let delivered = streams.into_iter().map(|mut it| io::copy(&mut it, &mut io::sink()).unwrap());
    assert!(delivered.sum::<u64>() <= frames.len() as u64);
    was_heard_out
}

fn message(op: &[u8]) -> bool {
    accept::<ssc_cloud::Request>(op).is_some()
        | accept::<ssc_cloud::dashboard::Request>(op).is_some()
        | accept::<admin::Request>(op).is_some()
        | accept::<checkpoint::FromSd>(op).is_some()
        | accept::<mtsd::Reading>(op).is_some()
        | accept::<tenant::Access>(op).is_some()
        | accept::<vtpm::Request>(op).is_some()
}

pub fn run(input: &[u8]) -> bool {
    match input.split_first() {
        Some((0, frames)) => link(frames),
        Some((1, op)) => message(op),
        _ => false,
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let frames = b"\0\xff\xff\xff\xff\x03\0\0\x01\
                   \0\0\0\x03\x01\0\0\0\
                   \0\0\0\x03\x02\0\0\x02hi\
                   \0\0\0\x03\x04\0\0\0\
                   \0\0\0\x03\x05\0\0\0";
    let messages = [
        samples(&["admin-request", "checkpoint-from-sd", "volume-access", "vtpm-request"]),
        lines(files("tools/crates/cloud/tests/version-1", "-request.jsonl")),
        vec![br#"{"violation":{"domid":4,"text":"unknown code"}}"#.into()],
    ];
    let tagged = messages.concat().into_iter().map(|op| [vec![1], op].concat());
    tagged.chain([frames.into()]).collect()
}
