//! What Udom0 asks of the agent in a service domain. It trusts none of the answers.

use serde::{Deserialize, Serialize};

use crate::Name;

/// The most bytes in one [`Output`].
pub const MAX_OUTPUT: usize = 32 << 10;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Replies `Vec<Name>`.
    Verbs,
    /// Replies `()`. [`Output`]s follow, up to an `Exit`. Hanging up ends the verb's program.
    Call { verb: Name, arguments: Vec<String> },
    /// Replies `()`. Each [`crate::alerts::Alert`] follows as a message, and is acknowledged by `()`.
    Alerts,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Output {
    Stdout(#[serde(with = "hex")] Vec<u8>),
    Stderr(#[serde(with = "hex")] Vec<u8>),
    /// As a shell reports it: 128 plus the number of a fatal signal.
    Exit(u8),
}
