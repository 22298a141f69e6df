//! A VM's memory and registers, on their way to its tenant.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The most runs of RAM that a VM may have, however it has rearranged its memory.
pub const MAX_RANGES: usize = 16384;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dump {
    /// Guest-physical, rising, and in whole pages.
    pub ram: Vec<Range<u64>>,
    /// Of each vCPU that is up.
    pub vcpus: Vec<Registers>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    /// rax, rbx, rcx, rdx, rbp, rsi, rdi, rsp, then r8 to r15.
    pub general: [u64; 16],
    pub rip: u64,
    pub rflags: u64,
    /// The selectors cs, ds, es, fs, gs and ss.
    pub segments: [u64; 6],
    pub fs_base: u64,
    pub gs_base: u64,
    pub cr3: u64,
}
