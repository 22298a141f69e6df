//! A host's connection to whichever controller leads.

use std::io::{self, ErrorKind};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use ssc_crypto::tls::{self, Endpoint};
use ssc_proto::{Cause, Fault, RequestId, wire};
use ssc_serving::{Hurried, dial};

use crate::{Address, Invitation, Request};

const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
const REPLY_PATIENCE: Duration = Duration::from_secs(10);

pub struct Session(tls::Stream<Hurried<TcpStream>>);

impl Session {
    pub fn open(invitation: &Invitation) -> Result<Self, Fault> {
        let endpoint = Endpoint::new(&invitation.secret()?, invitation.cloud)
            .map_err(|error| Fault::new(Cause::Internal, error))?;
        let mut troubles = Vec::new();
        for address in &invitation.controllers {
            match Self::greet(&endpoint, address) {
                Ok(session) => return Ok(session),
                Err(trouble) => troubles.push(format!("{}: {trouble}", address.as_str())),
            }
        }
        let detail = format!("no controller serves {} ({})", invitation.host, troubles.join("; "));
        Err(Fault::new(Cause::Unreachable, detail))
    }

    fn greet(endpoint: &Endpoint, address: &Address) -> Result<Self, String> {
        let stream = connect(address).map_err(|error| error.to_string())?;
        let socket = Hurried { stream, deadline: Instant::now() + CONNECT_PATIENCE };
        let mut stream = endpoint.connect(socket).map_err(|error| match error {
            tls::Error::WrongKey { .. } => "it belongs to another cloud",
            _ => "it does not lead, or is busy",
        })?;
        // In TLS 1.3 a client hears that its key was refused only at its first read.
        let greeting: io::Result<Result<(), Fault>> = wire::receive(&mut stream);
        let greeting = greeting.map_err(|_| "it hung up, so the invitation may be withdrawn")?;
        greeting.map(|()| Self(stream)).map_err(|fault| fault.to_string())
    }

    /// After `Unreachable`, open a new session: a late reply would pass for the next one's.
    pub fn call<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T, Fault> {
        self.0.get_mut().deadline = Instant::now() + REPLY_PATIENCE;
        wire::call(&mut self.0, RequestId::fresh(), request).inspect_err(|fault| {
            if fault.cause == Cause::Unreachable {
                let _ = self.0.get_ref().stream.shutdown(Shutdown::Both);
            }
        })
    }

    /// Waits, but fails as soon as the controller hangs up.
    pub fn rest(&self, time: Duration) -> Result<(), Fault> {
        let socket = &self.0.get_ref().stream;
        socket.set_read_timeout(Some(time))?;
        match socket.peek(&mut [0]).map_err(|error| error.kind()) {
            Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(()),
            _ => Err(Fault::new(Cause::Unreachable, "the controller hung up")),
        }
    }
}

fn connect(address: &Address) -> io::Result<TcpStream> {
    let socket = dial(address.as_str(), CONNECT_PATIENCE)?;
    socket.set_nodelay(true)?;
    socket.set_write_timeout(Some(REPLY_PATIENCE))?;
    Ok(socket)
}
