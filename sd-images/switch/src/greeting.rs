//! A connection's first request names its version. It has the shape of an empty read, which a
//! peer that knows of no version answers too.

use std::io::{self, ErrorKind, Read, Write};

use serde_json::{Value, json};
use ssc_proto::wire;

const VERSION: u32 = 1;

/// Returns the size of the disk, or [`ErrorKind::Unsupported`] if the peer refuses our version.
pub fn greet(stream: &mut (impl Read + Write)) -> io::Result<u64> {
    wire::send(stream, &json!({"read": {"offset": 0, "length": 0, "version": VERSION}}))?;
    let size = wire::outcome(stream).map_err(io::Error::other)?;
    let is_known: bool = wire::receive(stream)?;
    wire::read_frame(stream, 0)?;
    let refusal = "the sd:switch at the far end is of a release that does not speak this version";
    is_known.then_some(size).ok_or_else(|| io::Error::new(ErrorKind::Unsupported, refusal))
}

pub fn names_another_version(request: &Value) -> bool {
    request.pointer("/read/version").is_some_and(|version| version != VERSION)
}
