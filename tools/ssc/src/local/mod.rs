//! The tenant's own files. Nothing here touches the network.

pub mod disk;
pub mod plan;
mod qcow2;
