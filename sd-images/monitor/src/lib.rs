//! What the services that watch a guest's programs share.

mod daemon;
mod guest;
pub mod policy;
mod watched;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use ssc_xen::Event;

pub use daemon::{Request, ask, run};
pub use guest::{Guest, Unknown};
use policy::Reactions;

/// A service that sets traps.
pub trait Service: Default {
    const TRAPS: u16;
    /// As the tenant should grant them.
    const RIGHTS: &str;
    /// The kind of alert for a violation.
    const ALERT: &str;
    /// What its own verbs ask about one VM.
    type Question: Serialize + DeserializeOwned;
    /// What it keeps about one boot of one VM.
    type Notes: Default;

    /// A refusal must leave it as it was.
    fn configure(&mut self, folder: &Path) -> Result<Reactions>;

    /// After an error the vCPU waits, and the event comes again.
    fn examine(
        &mut self,
        guest: &mut Guest,
        notes: &mut Self::Notes,
        event: &Event,
    ) -> io::Result<Option<Violation>>;

    fn answer(
        &mut self,
        guest: &Guest,
        notes: &Self::Notes,
        question: Self::Question,
        caller: UnixStream,
    ) -> io::Result<()>;

    /// Called about once a second.
    fn tidy(&mut self) {}
}

pub struct Violation {
    /// Alerts on one subject are not repeated for a while.
    pub subject: String,
    pub text: String,
}
