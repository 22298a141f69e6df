//! Kernel files, as domB's unpacker reads them.

use ssc_builder::kernel::{Kernel, MAX_SEGMENTS};

const ROOM: usize = 1 << 20;

pub fn run(file: &[u8]) -> bool {
    let Ok(kernel) = Kernel::parse_within(file, ROOM) else { return false };
    let segments = &kernel.program.segments;
    assert!((1..=MAX_SEGMENTS).contains(&segments.len()));
    assert!(segments.iter().all(|segment| segment.stored <= segment.size));
    assert!(kernel.contents().map(|it| it.len() as u64).eq(segments.iter().map(|it| it.stored)));
    true
}
