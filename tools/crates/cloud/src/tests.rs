//! Messages of protocol 1. They are released: add lines, and never change one.

#[path = "../../proto/tests/samples/mod.rs"]
mod samples;

use self::samples::{Samples, survives, verifies};
use crate::{Blocker, Decision, Host, Invitation, Location, Outcome, Refusal, Request, Warrant};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version-1");

#[test]
fn the_first_messages_and_invitation_lose_nothing() {
    let mut samples = Samples::new(FOLDER);
    samples.variants::<Request>("controller-request.jsonl");
    samples.variants::<crate::dashboard::Request>("dashboard-request.jsonl");
    samples.variants::<Decision>("decision.jsonl");
    samples.covers::<Refusal>("decision.jsonl", "/refused");
    samples.json::<Host>("host.jsonl");
    samples.json::<Location>("location.jsonl");
    samples.json::<Outcome>("outcome.jsonl");
    samples.covers::<Blocker>("outcome.jsonl", "/blocked");
    let mut cloud = None;
    samples.each("invitation.json", |text| {
        let invitation = Invitation::parse(text.as_bytes())?;
        cloud = Some(invitation.cloud);
        survives(text, &invitation)
    });
    samples.each("warrant.json", |text| {
        verifies::<Warrant>(&serde_json::from_str(text)?, &cloud.ok_or("its key is unknown")?)
    });
    samples.finish();
}
