//! A xenstore client.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::ffi::{self, Handle, c_string, check, check_pointer, check_true};

const NO_TRANSACTION: u32 = 0;
const MAX_CLASHES: usize = 16;
const NONE: u32 = 0;
const READ: u32 = 1;

struct Connection(Handle);

// SAFETY: a libxenstore handle belongs to no thread. It is used by one at a time.
unsafe impl Send for Connection {}

impl Connection {
    fn open() -> io::Result<Self> {
        // SAFETY: it takes no pointer.
        check_pointer(unsafe { ffi::xs_open(0) }).map(Self)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe { ffi::xs_close(self.0) }
    }
}

/// Who may use a node, and the nodes later made under it. The owner may do anything.
#[derive(Clone, Copy)]
pub struct Access {
    pub owner: u16,
    pub reader: Option<u16>,
}

pub struct Store(Mutex<Connection>);

impl Store {
    pub fn open() -> io::Result<Self> {
        Ok(Self(Mutex::new(Connection::open()?)))
    }

    fn with<T>(&self, request: impl FnOnce(Handle) -> io::Result<T>) -> io::Result<T> {
        request(self.0.lock().unwrap_or_else(PoisonError::into_inner).0)
    }

    pub fn read(&self, path: &str) -> io::Result<Option<String>> {
        let (path, mut length) = (c_string(path)?, 0);
        // SAFETY: the handle is open. The result is `length` bytes of our own, from malloc.
        let value = self.with(|xs| unsafe {
            let value =
                check_pointer(ffi::xs_read(xs, NO_TRANSACTION, path.as_ptr(), &mut length))?;
            let text = String::from_utf8_lossy(std::slice::from_raw_parts(value, length as usize));
            let text = text.into_owned();
            ffi::free(value);
            Ok(text)
        });
        unless_missing(value)
    }

    pub fn write(&self, path: &str, value: &str) -> io::Result<()> {
        self.with(|xs| write(xs, NO_TRANSACTION, path, value))
    }

    /// Writes one value to several nodes, so that nobody sees some without the others.
    pub fn write_together(&self, paths: &[String], value: &str) -> io::Result<()> {
        let attempt = |xs| {
            // SAFETY: the handle is open.
            let transaction = unsafe { ffi::xs_transaction_start(xs) };
            check_true(transaction != NO_TRANSACTION)?;
            let written = paths.iter().try_for_each(|path| write(xs, transaction, path, value));
            // SAFETY: so is the transaction.
            let ended = unsafe { ffi::xs_transaction_end(xs, transaction, written.is_err()) };
            written.and(check_true(ended))
        };
        let clashed = |error: &io::Error| error.kind() == ErrorKind::WouldBlock;
        let mut attempts = (0..MAX_CLASHES).map(|_| self.with(attempt));
        let settled = attempts.find(|outcome| !outcome.as_ref().is_err_and(clashed));
        settled.unwrap_or_else(|| Err(io::Error::other("another domain keeps changing the nodes")))
    }

    /// Removes a node and all below it, if it is there.
    pub fn remove(&self, path: &str) -> io::Result<()> {
        let path = c_string(path)?;
        // SAFETY: the handle is open.
        let remove = |xs| check_true(unsafe { ffi::xs_rm(xs, NO_TRANSACTION, path.as_ptr()) });
        unless_missing(self.with(remove)).map(drop)
    }

    /// A node that is missing has no children.
    pub fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let (path, mut count) = (c_string(path)?, 0);
        // SAFETY: the handle is open. The result is one block of our own, from malloc, that starts
        // with `count` pointers to strings within it.
        let names = self.with(|xs| unsafe {
            let names =
                check_pointer(ffi::xs_directory(xs, NO_TRANSACTION, path.as_ptr(), &mut count))?;
            let name = |index| CStr::from_ptr(*names.add(index)).to_string_lossy().into_owned();
            let list = (0..count as usize).map(name).collect();
            ffi::free(names.cast());
            Ok(list)
        });
        unless_missing(names).map(Option::unwrap_or_default)
    }

    /// Makes an empty node.
    pub fn make(&self, path: &str, access: Access) -> io::Result<()> {
        self.write(path, "")?;
        self.set_readers(path, access.owner, access.reader.as_slice())
    }

    pub fn set_readers(&self, path: &str, owner: u16, readers: &[u16]) -> io::Result<()> {
        let entry = |domid: u16, rights| ffi::Permission { domid: domid.into(), rights };
        let readers = readers.iter().map(|domid| entry(*domid, READ));
        self.permit(path, [entry(owner, NONE)].into_iter().chain(readers).collect())
    }

    pub fn let_all_read(&self, path: &str, owner: u16) -> io::Result<()> {
        self.permit(path, vec![ffi::Permission { domid: owner.into(), rights: READ }])
    }

    /// The first entry names the owner, and holds the rights of everyone not listed.
    fn permit(&self, path: &str, mut list: Vec<ffi::Permission>) -> io::Result<()> {
        let (path, length) = (c_string(path)?, list.len() as u32);
        // SAFETY: the handle is open, and the pointer and length are those of one vector.
        self.with(|xs| unsafe {
            let list = list.as_mut_ptr();
            check_true(ffi::xs_set_permissions(xs, NO_TRANSACTION, path.as_ptr(), list, length))
        })
    }

    /// Has xenstored serve a domain, whose ring it finds by its reserved grant.
    pub fn introduce(&self, domid: u16, port: u32) -> io::Result<()> {
        // SAFETY: the handle is open.
        self.with(|xs| check_true(unsafe { ffi::xs_introduce_domain(xs, domid.into(), 0, port) }))
    }

    /// So that xenstored reports the next time that the domain stops.
    pub fn resume(&self, domid: u16) -> io::Result<()> {
        // SAFETY: the handle is open.
        self.with(|xs| check_true(unsafe { ffi::xs_resume_domain(xs, domid.into()) }))
    }

    /// Has xenstored let go of a domain's ring, if it has it.
    pub fn release(&self, domid: u16) -> io::Result<()> {
        // SAFETY: the handle is open.
        let release = |xs| check_true(unsafe { ffi::xs_release_domain(xs, domid.into()) });
        unless_missing(self.with(release)).map(drop)
    }
}

fn write(xs: Handle, transaction: u32, path: &str, value: &str) -> io::Result<()> {
    let (path, length) = (c_string(path)?, value.len().try_into().map_err(io::Error::other)?);
    // SAFETY: the handle is open, and the pointer and length are those of one string.
    check_true(unsafe { ffi::xs_write(xs, transaction, path.as_ptr(), value.as_ptr(), length) })
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Domain 0's own xenstore ring, offered to a xenstored in another domain.
pub struct OfferedRing {
    pub port: u32,
    connection: &'static AtomicU32,
}

impl OfferedRing {
    pub fn to(server: u16) -> io::Result<Self> {
        let device = File::options().read(true).write(true).open("/dev/xen/xenbus_backend")?;
        let mut connection = std::ptr::null_mut();
        // SAFETY: on success the shim points `connection` at an aligned word that stays mapped.
        unsafe {
            let port =
                check(ffi::shim_offer_store_ring(device.as_raw_fd(), server, &mut connection))?;
            Ok(Self { port, connection: AtomicU32::from_ptr(connection) })
        }
    }

    /// Waits until the ring is served. xenstored drops any request that is made before then.
    pub fn wait(&self, mut keep_waiting: impl FnMut() -> io::Result<()>) -> io::Result<()> {
        while self.connection.load(Ordering::Acquire) != 0 {
            keep_waiting()?;
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }
}
