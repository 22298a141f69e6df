//! The tenant's own files. Nothing here speaks to a host.

pub mod core;
pub mod disk;
pub mod draft;
pub mod image;
pub mod plan;
mod qcow2;
pub mod roster;
