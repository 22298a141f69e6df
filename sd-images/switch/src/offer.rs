//! Offers a disk to the far end of a tunnel. Each connection starts with its size, as a reply.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddrV4, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ssc_proto::extents::MAX_EXTENT;
use ssc_proto::tenant::Access;
use ssc_proto::{Cause, Fault, wire};
use ssc_sd_disk::Outer;
use ssc_volume::Device;

use crate::greeting;

const MAX_REQUEST: usize = 256;

/// The pipe that last had this tunnel may still be letting go of it.
pub fn listen(address: SocketAddrV4) -> io::Result<TcpListener> {
    loop {
        match TcpListener::bind(address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                thread::sleep(Duration::from_millis(200));
            }
            bound => return bound,
        }
    }
}

/// A connection waits for the end of the one before, so that no write of that one lands late.
pub fn serve(listener: &TcpListener, peer: Ipv4Addr, disk: Outer) -> io::Result<()> {
    let mut last: (Option<TcpStream>, JoinHandle<Outer>) = (None, thread::spawn(|| disk));
    loop {
        let Ok((mut stream, from)) = listener.accept() else { continue };
        // WireGuard has tied the address to the peer's key.
        if from.ip() != peer {
            continue;
        }
        last.0.map(|earlier| earlier.shutdown(Shutdown::Both));
        let mut disk = last.1.join().map_err(|_| io::Error::other("a request broke down"))?;
        let kept = stream.try_clone().ok();
        let talk = move || {
            let _ = stream.set_nodelay(true);
            let _ = converse(&mut stream, &mut disk);
            let _ = stream.shutdown(Shutdown::Both);
            disk
        };
        last = (kept, thread::spawn(talk));
    }
}

/// Unlike a volume's, each write has a reply, and a failure ends nothing.
pub fn converse(stream: &mut (impl Read + Write), disk: &mut impl Device) -> Result<(), Fault> {
    wire::reply(stream, &disk.size())?;
    loop {
        let (request, mut read) = (wire::receive_within(stream, MAX_REQUEST)?, None);
        if greeting::names_another_version(&request) {
            return answer(stream, false, &[]);
        }
        let outcome = match serde_json::from_value(request) {
            Ok(Access::Read { offset, length: length @ ..=MAX_EXTENT }) => {
                disk.read(offset, read.insert(vec![0; length]))
            }
            Ok(Access::Write { offset }) => {
                disk.write(offset, &wire::read_frame(stream, MAX_EXTENT)?)
            }
            Ok(Access::Flush) => disk.flush(),
            _ => return Err(Fault::new(Cause::BadRequest, "that is no request for a disk")),
        };
        answer(stream, outcome.is_ok(), &read.unwrap_or_default())?;
    }
}

fn answer(stream: &mut impl Write, is_done: bool, read: &[u8]) -> Result<(), Fault> {
    let mut reply = Vec::new();
    wire::send(&mut reply, &is_done)?;
    wire::write_frame(&mut reply, read)?;
    Ok(stream.write_all(&reply)?)
}
