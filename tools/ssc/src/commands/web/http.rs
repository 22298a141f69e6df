//! As much of HTTP as the page needs: one request for each connection, and none with a body.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

pub const JSON: &str = "application/json";

/// Browsers send the cookies of every other server on 127.0.0.1.
const MAX_HEAD: usize = 64 << 10;
const MAX_HEADERS: usize = 64;
/// For a whole request, and for each write of a reply.
const PATIENCE: Duration = Duration::from_secs(10);

const POLICY: &str = "Content-Security-Policy: default-src 'none'; script-src 'self'; \
    style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'\r\n\
    Cross-Origin-Opener-Policy: same-origin\r\n\
    Cross-Origin-Resource-Policy: same-origin\r\n\
    X-Content-Type-Options: nosniff\r\n\
    Referrer-Policy: no-referrer\r\n\
    Cache-Control: no-store\r\n\
    Connection: close";

/// A header that is absent is empty.
pub struct Request {
    pub method: String,
    pub path: String,
    pub host: String,
    pub bearer: String,
}

#[derive(Clone, Copy, Debug)]
pub enum Status {
    Ok = 200,
    BadRequest = 400,
    Unauthorized = 401,
    Forbidden = 403,
    NotFound = 404,
    Conflict = 409,
}

/// None for what is no request, or too large a one.
pub fn read(mut socket: &TcpStream) -> io::Result<Option<Request>> {
    socket.set_write_timeout(Some(PATIENCE))?;
    let (deadline, mut head, mut length) = (Instant::now() + PATIENCE, vec![0; MAX_HEAD], 0);
    while length < MAX_HEAD {
        // No time left is an error here.
        socket.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match socket.read(&mut head[length..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            more => length += more,
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&head[..length]) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => return Ok(owned(&request)),
            Err(_) => break,
        }
    }
    Ok(None)
}

fn owned(request: &httparse::Request) -> Option<Request> {
    let header = |name: &str| {
        let found = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        String::from_utf8_lossy(found.map_or(&[], |header| header.value))
    };
    Some(Request {
        method: request.method?.into(),
        path: request.path?.split('?').next()?.into(),
        host: header("Host").into(),
        bearer: header("Authorization").strip_prefix("Bearer ").unwrap_or_default().into(),
    })
}

pub fn reply(
    mut socket: &TcpStream,
    status: Status,
    kind: &str,
    body: impl Display,
) -> io::Result<()> {
    let (head, body) = (head(status, kind), body.to_string());
    socket.write_all(format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
}

/// Begins a reply of JSON lines, which ends with the connection.
pub fn stream(mut socket: &TcpStream) -> io::Result<&TcpStream> {
    socket.write_all((head(Status::Ok, "application/x-ndjson") + "\r\n").as_bytes())?;
    Ok(socket)
}

fn head(status: Status, kind: &str) -> String {
    let code = status as u16;
    format!("HTTP/1.1 {code} {status:?}\r\n{POLICY}\r\nContent-Type: {kind}; charset=utf-8\r\n")
}
