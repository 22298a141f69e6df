//! Udom0: PID 1 of a tenant's administrative domain. It has no disk, network or shell.
//!
//! It ends the tenant's TLS, with a key that is made here and never leaves, and it stores nothing.

mod session;
mod tls;

use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use ssc_crypto::SecretKey;
use ssc_crypto::tls::Endpoint;
use ssc_link::{Link, Side};
use ssc_proto::domb::FromUdom0;
use ssc_proto::{RequestId, wire};
use ssc_xen::Xen;
use ssc_xen::vchan::Dialer;

struct Udom0 {
    xen: Xen,
    domb: Link,
    endpoint: Endpoint,
    /// Held from reading a VM's state to changing it, since Xen counts pauses.
    pausing: Mutex<()>,
}

/// Returning ends PID 1, and with it the domain. The next login starts another.
fn main() -> Result<(), Box<dyn std::error::Error>> {
    ssc_init::prepare()?;
    ssc_init::allow_many_descriptors()?;
    let xen = Xen::open()?;
    let status = xen.status()?;
    let to_domb = Dialer::new(status.own, status.domb.ok_or("there is no domB")?)?.dial()?;
    let (domb, _) = Link::start(to_domb, Side::Dialer)?;

    let key = SecretKey::generate();
    let register = FromUdom0::Register { tls_key: key.public() };
    let tenant = wire::call(&mut domb.open()?, RequestId::fresh(), &register)?;
    let endpoint = Endpoint::new(&key, tenant)?;
    let udom0: &Udom0 =
        Box::leak(Box::new(Udom0 { xen, domb, endpoint, pausing: Mutex::default() }));

    // The node agent offers a new link each time that it starts.
    let mut dialer = Dialer::new(status.own, 0)?;
    loop {
        let (node, relayed) = Link::start(dialer.dial()?, Side::Dialer)?;
        relayed.serve(move |stream: UnixStream| drop(session::serve(udom0, &node, stream)));
    }
}
