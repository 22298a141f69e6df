//! A meter's account of a VM follows it, from one domB to the other. Its last counts are known only
//! once the VM has been torn down, so the target asks for them while the VM already runs.

use std::os::unix::net::UnixStream;

use ssc_crypto::{SymmetricKey, TAG};
use ssc_proto::mtsd::Counts;
use ssc_proto::wire;

use crate::deadline::Deadline;

const PURPOSE: &str = "carried counts";

/// `key` is that of the move's stream.
pub fn send(key: &SymmetricKey, link: &UnixStream, counts: Counts) -> Option<()> {
    let (mut text, mut link) = (serde_json::to_vec(&counts).ok()?, Deadline::new(link));
    wire::receive_within::<()>(&mut link, 16).ok()?;
    let tag = key.derive(PURPOSE, &[]).sealer().seal(0, &[], &mut text);
    wire::write_frame(&mut link, &[&tag[..], &text].concat()).ok()
}

pub fn fetch(key: &SymmetricKey, link: &UnixStream) -> Option<Counts> {
    let mut link = Deadline::new(link);
    let mut frame =
        wire::send(&mut link, &()).and_then(|()| wire::read_frame(&mut link, 512)).ok()?;
    let (tag, text) = frame.split_at_mut_checked(TAG)?;
    let is_authentic = key.derive(PURPOSE, &[]).opener().open(0, &[], text, tag);
    is_authentic.then(|| serde_json::from_slice(text).ok())?
}
