//! The disk at the far end of a tunnel. A request waits out a broken tunnel, as for an SD that is away.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::time::Duration;
use std::{fs, thread};

use rustix::net::{AddressFamily, SocketType, bind, connect, socket, sockopt};
use ssc_proto::tenant::Access;
use ssc_proto::wire;
use ssc_volume::Device;

use crate::greeting;

const REST: Duration = Duration::from_millis(300);
/// A peer that has been replaced resets the connection at the first probe.
const PROBE: Duration = Duration::from_secs(2);
const SILENCE_MS: u32 = 10_000;

pub struct Remote {
    own: Ipv4Addr,
    peer: SocketAddrV4,
    stream: Option<TcpStream>,
    size: u64,
}

impl Remote {
    pub fn connect(own: Ipv4Addr, peer: SocketAddrV4) -> io::Result<Self> {
        let mut remote = Self { own, peer, stream: None, size: 0 };
        remote.persist(|_| Ok(())).map(|()| remote)
    }

    fn dial(&mut self) -> io::Result<TcpStream> {
        let mut stream = TcpStream::from(socket(AddressFamily::INET, SocketType::STREAM, None)?);
        bind(&stream, &SocketAddrV4::new(self.own, 0))?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, PROBE)?;
        sockopt::set_tcp_keepintvl(&stream, PROBE)?;
        sockopt::set_tcp_user_timeout(&stream, SILENCE_MS)?;
        stream.set_nodelay(true)?;
        connect(&stream, &self.peer)?;
        self.size = greeting::greet(&mut stream)?;
        Ok(stream)
    }

    /// It gives up only on a peer of another version, or once the dashboard has taken the tunnel away.
    fn persist<T>(
        &mut self,
        mut attempt: impl FnMut(&mut TcpStream) -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            let stream = self.stream.take().map_or_else(|| self.dial(), Ok);
            match stream.and_then(|mut stream| Ok((attempt(&mut stream)?, stream))) {
                Ok((value, stream)) => {
                    self.stream = Some(stream);
                    return Ok(value);
                }
                Err(error) if error.kind() == io::ErrorKind::Unsupported => return Err(error),
                Err(_) if self.is_listed()? => thread::sleep(REST),
                Err(error) => return Err(io::Error::other(format!("its tunnel is gone: {error}"))),
            }
        }
    }

    fn is_listed(&self) -> io::Result<bool> {
        let crossings = fs::read_to_string(format!("{}/crossings", ssc_sd::CONFIG))?;
        Ok(crossings.split_whitespace().any(|word| word.parse() == Ok(self.own)))
    }

    fn ask(&mut self, access: &Access, written: Option<&[u8]>, read: &mut [u8]) -> io::Result<()> {
        let mut request = Vec::new();
        wire::send(&mut request, access)?;
        written.map(|bytes| wire::write_frame(&mut request, bytes)).transpose()?;
        let (is_done, bytes): (bool, _) = self.persist(|stream| {
            stream.write_all(&request)?;
            Ok((wire::receive(stream)?, wire::read_frame(stream, read.len())?))
        })?;
        (is_done && bytes.len() == read.len())
            .then(|| read.copy_from_slice(&bytes))
            .ok_or_else(|| io::Error::other("the disk at the far end has failed a request"))
    }
}

impl Device for Remote {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.ask(&Access::Read { offset, length: buffer.len() }, None, buffer)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.ask(&Access::Write { offset }, Some(bytes), &mut [])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.ask(&Access::Flush, None, &mut [])
    }
}
