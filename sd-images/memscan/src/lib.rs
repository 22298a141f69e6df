//! Lists and checks a running x86-64 Linux guest, from its physical memory alone.
//!
//! ```text
//! locate --> kallsyms --> btf --> Kernel --> processes, modules, sockets
//!                                    \-----> Baseline --> scan
//! ```
//!
//! The guest is hostile, and does not stop. So every read is charged to a budget, every
//! collection has a limit, and nothing is reported on one look.

mod btf;
mod calls;
mod error;
#[cfg(any(test, feature = "fake"))]
pub mod fake;
mod kallsyms;
mod kernel;
mod layout;
mod locate;
mod memory;
mod modules;
mod processes;
mod scan;
mod sockets;
mod space;
mod tables;
#[cfg(test)]
mod tests;
mod text;
mod walk;

pub use calls::{Caller, Calls, Parameter};
pub use error::{Error, Result};
pub use kernel::Kernel;
pub use memory::Memory;
pub use modules::{Module, modules};
pub use processes::{Process, processes};
pub use scan::{Baseline, Finding, Kind, name_addresses, scan};
pub use sockets::{Owner, Socket, sockets};
pub use space::Address;
