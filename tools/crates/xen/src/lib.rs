//! Safe access to Xen, over Debian's Xen libraries. All of SSC's `unsafe` code is in this crate.
//!
//! No Rust reference ever points into memory that another domain can write: such bytes are copied
//! out first, and checked afterwards.
#![allow(unsafe_code)]

pub mod balloon;
mod building;
mod console;
mod control;
mod delegation;
pub mod device;
mod events;
mod ffi;
mod pinned;
mod saving;
mod store;
mod traps;
pub mod vchan;
mod watch;

pub use building::{Building, HvmParam, MemoryKind, Region, Resources, Role};
pub use console::Console;
pub use control::{DomainInfo, HostInfo, Share, Shutdown, Status, Xen};
pub use delegation::{GuestMemory, Holding, Registers};
pub use events::Events;
pub use saving::{DirtyLog, Gathered, feature_name, loadable_vcpus};
pub use store::{Access, OfferedRing, Store};
pub use traps::{Event, Monitor, Post};
pub use watch::{STORE_SOCKET, Watch};

pub const PAGE_SIZE: u64 = 4096;
