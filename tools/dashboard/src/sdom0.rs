//! The node agent of the dashboard's own host, which is no more trusted than any other.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::de::DeserializeOwned;
use ssc_cloud::dashboard::{MAX_BOOKS, Request};
use ssc_proto::{Fault, RequestId, wire};
use ssc_reception::Reception;

const PATIENCE: Duration = Duration::from_secs(60);

/// Sends a request, and leaves all its replies on the stream.
pub fn send(reception: &Reception, id: RequestId, op: Request) -> Result<UnixStream, Fault> {
    let mut stream = reception.open_node()?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    wire::send(&mut stream, &wire::Call { version: wire::VERSION, id, op })?;
    Ok(stream)
}

pub fn ask<T: DeserializeOwned>(
    reception: &Reception,
    id: RequestId,
    op: Request,
) -> Result<T, Fault> {
    wire::outcome(&mut send(reception, id, op)?)
}

pub fn load_books(reception: &Reception, id: RequestId) -> Result<Vec<u8>, Fault> {
    let mut stream = send(reception, id, Request::LoadBooks)?;
    wire::outcome::<()>(&mut stream)?;
    Ok(wire::read_frame(&mut stream, MAX_BOOKS)?)
}

pub fn store_books(reception: &Reception, id: RequestId, sealed: &[u8]) -> Result<(), Fault> {
    let mut stream = send(reception, id, Request::StoreBooks)?;
    wire::write_frame(&mut stream, sealed)?;
    wire::outcome(&mut stream)
}
