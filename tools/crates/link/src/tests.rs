use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::sync::Mutex;

use super::*;
use crate::frame::{Frame, MAX_DATA, WINDOW};

/// A small ring each way and a doorbell, as in a vchan.
struct Ring {
    inbound: Arc<Mutex<Vec<u8>>>,
    outbound: Arc<Mutex<Vec<u8>>>,
    bell: UnixStream,
}

fn rings(capacity: usize) -> (Ring, Ring) {
    let [a, b] = [(); 2].map(|()| Arc::new(Mutex::new(Vec::with_capacity(capacity))));
    let (near, far) = UnixStream::pair().unwrap();
    near.set_nonblocking(true).unwrap();
    far.set_nonblocking(true).unwrap();
    (
        Ring { inbound: a.clone(), outbound: b.clone(), bell: near },
        Ring { inbound: b, outbound: a, bell: far },
    )
}

impl Ring {
    fn ring(&mut self, moved: usize) -> io::Result<usize> {
        if moved > 0 {
            let _ = self.bell.write(&[0]);
        }
        Ok(moved)
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Channel for Ring {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut ring = self.inbound.lock().unwrap();
        let length = ring.as_slice().read(buffer)?;
        ring.drain(..length);
        drop(ring);
        self.ring(length)
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut ring = self.outbound.lock().unwrap();
        let length = bytes.len().min(ring.capacity() - ring.len());
        ring.extend(&bytes[..length]);
        drop(ring);
        self.ring(length)
    }

    fn acknowledge(&mut self) -> io::Result<()> {
        match self.bell.read(&mut [0; 4096])? {
            0 => Err(ErrorKind::BrokenPipe.into()),
            _ => Ok(()),
        }
    }
}

fn linked() -> (Link, Incoming) {
    let (near, far) = rings(5000);
    (Link::start(near, Side::Dialer).unwrap().0, Link::start(far, Side::Offerer).unwrap().1)
}

#[test]
fn a_stalled_stream_does_not_hold_up_a_spliced_one() {
    let (link, mut incoming) = linked();
    let mut stalled = link.open().unwrap();
    let _unread = incoming.next().unwrap();
    thread::spawn(move || stalled.write_all(&vec![1; 16 * WINDOW]));

    let (mut client, relay) = UnixStream::pair().unwrap();
    let stream = link.open().unwrap();
    let relay = thread::spawn(move || splice(relay, stream));
    let mut server = incoming.next().unwrap();
    thread::spawn(move || io::copy(&mut server.try_clone().unwrap(), &mut server));

    let sent: Vec<u8> = (0..5 * WINDOW).map(|i| (i % 251) as u8).collect();
    let (mut writer, bytes) = (client.try_clone().unwrap(), sent.clone());
    thread::spawn(move || writer.write_all(&bytes).and_then(|()| writer.shutdown(Shutdown::Write)));
    let mut echoed = Vec::new();
    client.read_to_end(&mut echoed).unwrap();
    assert!(echoed == sent);
    relay.join().unwrap().unwrap();
}

#[test]
fn closed_streams_free_their_slots_and_deliver_their_last_words() {
    let (link, incoming) = linked();
    thread::spawn(|| incoming.serve(|mut stream| stream.write_all(b"bye").unwrap()));
    for _ in 0..3 * MAX_STREAMS {
        let mut words = String::new();
        link.open().unwrap().read_to_string(&mut words).unwrap();
        assert_eq!(words, "bye");
    }
    link.close();
    let mut rest = Vec::new();
    assert!(link.open().and_then(|mut stream| stream.read_to_end(&mut rest)).unwrap_or(0) == 0);
}

#[test]
fn a_peer_that_ignores_the_window_loses_the_link() {
    let survives = |frames: usize| {
        let (mut peer, ours) = rings(16 * WINDOW);
        let (_link, mut incoming) = Link::start(ours, Side::Offerer).unwrap();
        let mut bytes = Vec::new();
        Frame::Open.encode(1, &mut bytes);
        (0..frames).for_each(|_| Frame::Data(&[0; MAX_DATA]).encode(1, &mut bytes));
        Frame::Open.encode(3, &mut bytes);
        assert_eq!(peer.send(&bytes).unwrap(), bytes.len());
        let _unread = incoming.next().unwrap();
        incoming.next().is_some()
    };
    assert!(survives(WINDOW / MAX_DATA));
    assert!(!survives(12 * WINDOW / MAX_DATA));
}

#[test]
fn a_peer_of_another_version_loses_the_link_and_one_that_names_none_keeps_it() {
    const FIRST: &[u8] = b"\xff\xff\xff\xff\x03\0\0\x01";
    let survives = |greeting: &[u8]| {
        let (mut peer, ours) = rings(5000);
        let (_link, mut incoming) = Link::start(ours, Side::Offerer).unwrap();
        let mut heard = [0; FIRST.len()];
        while peer.receive(&mut heard).unwrap() == 0 {
            thread::yield_now();
        }
        assert_eq!(heard, FIRST);
        let mut bytes = greeting.to_vec();
        Frame::Open.encode(1, &mut bytes);
        peer.send(&bytes).unwrap();
        incoming.next().is_some()
    };
    assert!(survives(FIRST) && survives(b""));
    assert!(!survives(b"\xff\xff\xff\xff\x03\0\0\x02"));
}

/// They are released: never change them.
#[test]
fn the_first_frames_are_read_as_they_were_meant() {
    let sample = b"\0\0\0\x03\x01\0\0\0\
                   \0\0\0\x03\x02\0\0\x02hi\
                   \0\0\0\x03\x03\x02\0\0\
                   \0\0\0\x03\x04\0\0\0\
                   \0\0\0\x03\x05\0\0\0";
    let (mut rest, mut frames, mut again) = (&sample[..], Vec::new(), Vec::new());
    while let Ok(Some((stream, frame))) = Frame::decode(&mut rest) {
        assert_eq!(stream, 3);
        frame.encode(stream, &mut again);
        frames.push(frame);
    }
    assert!(matches!(
        frames[..],
        [Frame::Open, Frame::Data(b"hi"), Frame::Credit(0x2_0000), Frame::Finish, Frame::Close]
    ));
    assert_eq!(again, sample);
}
