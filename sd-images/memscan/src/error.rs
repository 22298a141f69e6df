use std::io;

use crate::Address;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its memory cannot be read: {0}")]
    Access(io::Error),
    #[error("no x86-64 Linux kernel is running in it: if it is booting, try again")]
    NoKernel,
    #[error("its kernel is still booting, or was given rodata=off: try again")]
    Booting,
    #[error(
        "it holds kernels at both {0:#x} and {1:#x}, so one is a decoy or left by kexec: reboot it"
    )]
    TwoKernels(u64, u64),
    #[error("its kernel lacks {0}: use Debian's, or one with KALLSYMS_ALL and DEBUG_INFO_BTF")]
    Lacks(String),
    #[error("its kernel's {0} is malformed")]
    Malformed(&'static str),
    #[error("a pointer leads to {0}, which is not mapped")]
    Unmapped(Address),
    #[error("a page table leads to {0:#x}, which is not RAM")]
    NoRam(u64),
    #[error("a list or tree loops at {0}")]
    Loop(Address),
    #[error("it claims more {0} than memscan's limit")]
    TooMany(&'static str),
    #[error("its structures take more reading than memscan's limit")]
    Exhausted,
}

impl Error {
    /// Whether an honest guest can cause it, by changing a structure while we read it.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self, Self::Unmapped(_) | Self::NoRam(_) | Self::Loop(_) | Self::TooMany(_))
    }
}
