//! The messages that SSC's programs exchange.
//!
//! ```text
//! ssc ---front----> node agent ---domb::FromNode---> domB
//! ssc ---tenant---> Udom0 (inside TLS, through the node agent's relay)
//!                   Udom0 ---domb::FromUdom0--> domB ---node::FromDomb--> node agent
//!                   Udom0 ---node::FromUdom0--> node agent <--admin-- sscadm
//!                   Udom0 ---sd::Request------> an SD's agent ---checkpoint::FromSd--> Udom0
//!                   domB ----sd::Request------> an MTSD's agent ---mtsd::Reading--> domB
//! ssc ---tenant---> a dashboard ---front, tenant---> other hosts, as if it were ssc
//! ```
//!
//! A stream carries one [`wire::Call`] and its reply, a `Result<T, Fault>`. Each request says what
//! `T` is, and whether raw bytes follow. Every type checks its own bounds as it is parsed.

pub mod admin;
pub mod administrators;
pub mod alerts;
pub mod bundle;
pub mod checkpoint;
pub mod dashboard;
pub mod domb;
pub mod dump;
pub mod extents;
mod fault;
pub mod front;
pub mod leases;
pub mod migrate;
pub mod mtsd;
mod names;
pub mod node;
mod rights;
pub mod save;
pub mod sd;
pub mod spec;
pub mod tenant;
pub mod transit;
pub mod units;
pub mod vtpm;
pub mod wire;

pub use fault::{Cause, Fault, printable};
pub use names::{DomId, Mac, Name, RequestId, TenantId, Vdev};
pub use rights::{Right, Rights};
