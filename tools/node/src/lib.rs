//! The node agent: Sdom0's share of running tenants' VMs.
//!
//! It keeps the operator's quotas, lends volumes and addresses, finishes the backends that domB
//! announces, and relays bytes that it cannot read. Tenants trust it with nothing but availability,
//! and it trusts neither them nor the network.

mod agent;
mod audit;
mod cloud;
mod config;
mod devices;
mod events;
mod journal;
mod ledger;
mod links;
mod loopdev;
mod machine;
mod network;
mod offers;
mod program;
mod sched;
mod serve;
mod storage;
mod stored;
mod sync;
#[cfg(test)]
mod tests;
mod traffic;

pub use agent::Agent;
pub use machine::{Machine, XenHost};
