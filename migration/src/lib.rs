//! The stream in which a VM leaves its domain. docs/saves.md has the format.
//!
//! ```text
//! chunks:    header | chunk | chunk | ... | last chunk       anyone can relay these
//! contents:  manifest | frames | ... | vCPUs | vTPM          only with the key
//! ```

mod baseline;
mod chunks;
mod contents;
pub mod disks;
mod sealing;

use std::io;

use ssc_proto::{Cause, Fault};

pub use baseline::Baseline;
pub use chunks::{ABANDONED, CHUNK, Chunks, Header};
pub use contents::{Frames, Manifest, Reader, State, Writer};

pub const PAGE: usize = 4096;
/// Frames go in aligned runs of this many.
pub const WINDOW: u64 = 64;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not an SSC save")]
    NotASave,
    #[error("the save has format {0}, which needs a later release")]
    Version(u32),
    #[error("the save is cut short")]
    CutShort,
    #[error("the save was made with another key, or its start has been altered")]
    WrongKey,
    #[error("the save is damaged: chunk {0} is altered, out of place or from another save")]
    Altered(u64),
    #[error("the save is damaged: a chunk has an impossible length")]
    Length,
    #[error("the save is authentic, but its {0} cannot be read")]
    Malformed(&'static str),
    #[error("the save is unfinished")]
    Abandoned,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::CutShort } else { Self::Io(error) }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(error) => error.into(),
            _ => Self::new(Cause::Save, error),
        }
    }
}
