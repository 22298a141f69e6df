//! The tenant's own files. Nothing here speaks to a host.

pub mod bundle;
pub mod chain;
pub mod code;
pub mod core;
pub mod deployment;
pub mod disk;
pub mod draft;
mod ext4;
pub mod files;
pub mod image;
pub mod keyring;
pub mod plan;
pub mod protection;
mod qcow2;
pub mod roster;
pub mod routes;
pub mod save;
pub mod scratch;
mod tool;
