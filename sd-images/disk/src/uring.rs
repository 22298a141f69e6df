//! Waiting on an io_uring.

use std::io;

use io_uring::{IoUring, squeue};

/// Submits all that is queued, and returns once `count` completions are ready. No signal ends it.
pub fn complete<S: squeue::EntryMarker>(ring: &mut IoUring<S>, count: usize) -> io::Result<()> {
    while !ring.submission().is_empty() || ring.completion().len() < count {
        match ring.submit_and_wait(count) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
