//! xenstore watches. These speak the wire protocol, since the static libxenstore fails any request
//! whose reply comes behind an event.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

/// Where xenstored listens, in the domain that runs it.
pub const STORE_SOCKET: &str = "/run/xenstored/socket";
const DEVICE: &str = "/dev/xen/xenbus";

// From xen/io/xs_wire.h.
const WATCH: u32 = 4;
const UNWATCH: u32 = 5;
const WATCH_EVENT: u32 = 15;
const MAX_PAYLOAD: usize = 4096;

/// Changes at or below some paths. Adding a path counts as a change.
pub struct Watch {
    store: File,
    changed: bool,
}

impl Watch {
    pub fn new(path: &str) -> io::Result<Self> {
        let store = match UnixStream::connect(STORE_SOCKET) {
            Ok(socket) => OwnedFd::from(socket).into(),
            Err(_) => File::options().read(true).write(true).open(DEVICE)?,
        };
        let mut watch = Self { store, changed: false };
        watch.add(path).map(|()| watch)
    }

    pub fn add(&mut self, path: &str) -> io::Result<()> {
        self.request(WATCH, path)
    }

    pub fn remove(&mut self, path: &str) -> io::Result<()> {
        self.request(UNWATCH, path)
    }

    pub fn wait(&mut self) -> io::Result<()> {
        while !std::mem::take(&mut self.changed) {
            self.receive()?;
        }
        Ok(())
    }

    fn request(&mut self, kind: u32, path: &str) -> io::Result<()> {
        let body = format!("{path}\0{path}\0");
        let header = [kind, 0, 0, body.len() as u32].map(u32::to_ne_bytes);
        self.store.write_all(&[header.as_flattened(), body.as_bytes()].concat())?;
        loop {
            match self.receive()? {
                (WATCH_EVENT, _) => {}
                (reply, _) if reply == kind => return Ok(()),
                (_, cause) => return Err(io::Error::other(format!("watching {path}: {cause}"))),
            }
        }
    }

    fn receive(&mut self) -> io::Result<(u32, String)> {
        let (mut header, mut body) = ([[0; 4]; 4], [0; MAX_PAYLOAD]);
        self.store.read_exact(header.as_flattened_mut())?;
        let [kind, _, _, length] = header.map(u32::from_ne_bytes);
        let body = body.get_mut(..length as usize).ok_or(io::ErrorKind::InvalidData)?;
        self.store.read_exact(body)?;
        self.changed |= kind == WATCH_EVENT;
        Ok((kind, String::from_utf8_lossy(body).trim_end_matches('\0').into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_ahead_of_a_reply_is_neither_an_error_nor_lost() {
        let (near, mut xenstored) = UnixStream::pair().unwrap();
        for (kind, body) in [(WATCH_EVENT, "a\0a\0"), (WATCH, "OK\0"), (16, "E2BIG\0")] {
            let header = [kind, 0, 0, body.len() as u32].map(u32::to_ne_bytes);
            xenstored.write_all(&[header.as_flattened(), body.as_bytes()].concat()).unwrap();
        }
        xenstored.shutdown(std::net::Shutdown::Write).unwrap();
        let mut watch = Watch { store: OwnedFd::from(near).into(), changed: false };
        watch.add("a").unwrap();
        watch.wait().unwrap();
        assert_eq!(watch.add("b").unwrap_err().to_string(), "watching b: E2BIG");
        assert!(watch.wait().is_err());
    }
}
