//! What the storage SDs share.

mod outer;
#[allow(unsafe_code)]
mod queued;
#[allow(unsafe_code)]
mod ublk;
mod uring;

use std::io;

use ssc_sd::plug;
use ssc_volume::{Device, is_tampering};

pub use outer::Outer;
pub use queued::Queued;

/// Serves a device until it is withdrawn. `settled` is called after each request that succeeds,
/// and tampering raises an alert of the given kind.
pub fn serve<D: Device + Send>(
    device: &mut D,
    alert: &'static str,
    mut settled: impl FnMut(&D) + Send,
) -> io::Result<()> {
    let (size, mut last_alert) = (device.size(), String::new());
    let answer = |request: ublk::Request| {
        let outcome = match request {
            ublk::Request::Read(offset, buffer) => device.read(offset, buffer),
            ublk::Request::Write(offset, bytes) => device.write(offset, bytes),
            ublk::Request::Flush => device.flush(),
            ublk::Request::Settle => device.settle(),
        };
        match &outcome {
            Ok(()) => settled(device),
            // A guest asks again and again for a block that it cannot get.
            Err(error) if error.to_string() == last_alert => {}
            Err(error) if is_tampering(error) => {
                last_alert = error.to_string();
                plug::alert(alert, error);
            }
            Err(error) => eprintln!("{error}"),
        }
        outcome.is_ok()
    };
    ublk::serve(size, plug::is_read_only(), answer, plug::serve)
}
