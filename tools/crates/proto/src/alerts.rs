//! What service domains tell their tenant unasked.

use serde::{Deserialize, Serialize};

use crate::Name;

/// In bytes. Longer text is cut.
pub const MAX_TEXT: usize = 1024;

/// As an SD raises it. The SD may be hostile: print its text by [`crate::printable`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alert {
    /// A fixed word for programs, such as `hidden-process`.
    pub kind: Name,
    /// The VM that it concerns.
    pub vm: Option<Name>,
    pub text: String,
}

impl Alert {
    /// One that concerns no VM.
    pub fn new(kind: &'static str, text: impl Into<String>) -> Self {
        Self { kind: kind.parse().expect("a kind is a name"), vm: None, text: text.into() }
    }

    pub fn bounded(mut self) -> Self {
        let end = (0..=MAX_TEXT).rfind(|end| self.text.is_char_boundary(*end));
        self.text.truncate(end.unwrap_or(0));
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Record {
    Alert {
        /// From 1 at each boot of the host, with none skipped.
        seq: u64,
        /// Seconds since 1970, by Udom0's clock.
        time: u64,
        /// By Udom0's knowledge of the link, not the SD's word.
        sd: Name,
        #[serde(flatten)]
        alert: Alert,
    },
    /// The alerts from `first` to `last` are no longer held.
    Gap { first: u64, last: u64 },
}
