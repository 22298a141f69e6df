//! A database of the pages of code that a guest may run. `docs/patagonix.md` has its format.
//!
//! ```text
//! archive --> program | kernel | module --> page --> Writer ==> file ==> Database
//! ```

mod archive;
mod database;
mod image;
mod kernel;
mod module;
mod page;
mod program;
mod sites;
#[cfg(test)]
mod tests;
mod writer;

pub use database::Database;
pub use page::{Mode, PAGE};
pub use writer::{Counts, SNIFFED, Writer, may_be_code};

/// The version follows it.
pub const MAGIC: &[u8] = b"\x89SSC code\n";
const VERSION: u8 = 1;
/// Of all of an SD's databases together, unpacked.
const MAX_RECORDS: usize = 24 << 20;
/// The tag of a record that names the file which the next pages are from.
const FILE: u8 = 0;
