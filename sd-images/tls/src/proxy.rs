//! One connection, plain towards the guest and TLS towards the world.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Result, anyhow};
use openssl::ssl::{Ssl, SslStream};
use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::config::{Rule, Side};
use crate::wire::Wire;

const PATIENCE: Duration = Duration::from_secs(30);

/// It may use any address, and only this interface.
fn socket(interface: &str, address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_ip_transparent(true)?;
    socket.set_reuse_address(true)?;
    socket.set_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(4 * PATIENCE))?;
    socket.bind_device(Some(interface.as_bytes()))?;
    socket.bind(&address.into())?;
    Ok(socket)
}

pub fn listen(interface: &str, port: u16) -> io::Result<TcpListener> {
    let socket = socket(interface, (Ipv4Addr::UNSPECIFIED, port).into())?;
    socket.listen(128).map(|()| socket.into())
}

pub fn relay(wire: &Wire, side: Side, rule: &Rule, near: TcpStream) -> Result<()> {
    let (client, server) = (near.peer_addr()?.ip(), near.local_addr()?.ip());
    let onward = |interface| -> io::Result<TcpStream> {
        let socket = socket(interface, (client, 0).into())?;
        socket.connect_timeout(&SocketAddr::from((server, rule.onward_port)).into(), PATIENCE)?;
        Ok(socket.into())
    };
    let impatient = |stream: TcpStream| stream.set_read_timeout(Some(PATIENCE)).map(|()| stream);
    let mut ssl = Ssl::new(&rule.context)?;
    let (plain, secure) = match side {
        Side::World => {
            let secure = ssl.accept(impatient(near)?).map_err(|error| anyhow!("{error}"))?;
            (onward(&wire.inner)?, secure)
        }
        Side::Guest => {
            match &rule.name {
                Some(name) => ssl.set_hostname(name).and(ssl.param_mut().set_host(name))?,
                None => ssl.param_mut().set_ip(server)?,
            }
            let secure = ssl.connect(impatient(onward(&wire.outer)?)?).map_err(|error| {
                let text = format!("no TLS with {server} port {}: {error}", rule.onward_port);
                ssc_sd::plug::alert("tls-refused", &text);
                anyhow!(text)
            })?;
            (near, secure)
        }
    };
    Ok(ssc_link::splice(plain, Secure(secure))?)
}

struct Secure(SslStream<TcpStream>);

impl Read for Secure {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Secure {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl AsFd for Secure {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}

impl ssc_link::Socket for Secure {
    fn finish(&mut self) -> io::Result<()> {
        let sent = self.0.shutdown().map(drop);
        sent.map_err(|error| error.into_io_error().unwrap_or_else(io::Error::other))
    }
}
