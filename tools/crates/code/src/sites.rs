//! The tables in which Linux lists the instructions that it patches, in itself and in modules.

use std::ops::Range;

use anyhow::Result;

use crate::image::Image;

pub const ALTERNATIVES: &str = ".altinstructions";
pub const FTRACE: &str = "__mcount_loc";
pub const STATIC_KEYS: &str = "__jump_table";
pub const STATIC_CALLS: &str = ".static_call_sites";
pub const TRAMPOLINES: &str = ".static_call.text";
pub const BRANCH: u64 = 5;

/// Lets the sites in the section `name` vary, if it is such a table. The image is linked at `base`.
pub fn mark(image: &mut Image, base: u64, name: &str, table: Range<u64>) -> Result<()> {
    let stride = match name {
        ALTERNATIVES => 14,
        STATIC_KEYS => 16,
        FTRACE | STATIC_CALLS | TRAMPOLINES => 8,
        ".retpoline_sites" | ".return_sites" | ".ibt_endbr_seal" | ".smp_locks" => 4,
        _ if name.starts_with("runtime_") => 4,
        _ => return Ok(()),
    };
    image.slice(table.clone())?;
    for entry in table.step_by(stride) {
        let site = match name {
            TRAMPOLINES => entry,
            FTRACE => image.u64(entry)?.wrapping_sub(base),
            _ => image.relative(entry)?,
        };
        let length = match name {
            // Padding, which would lead to itself.
            _ if site == entry && name != TRAMPOLINES => 0,
            ALTERNATIVES => image.array::<1>(entry + 12)?[0].into(),
            ".ibt_endbr_seal" => 4,
            ".smp_locks" => 1,
            _ if name.starts_with("runtime_shift") => 1,
            _ if name.starts_with("runtime_") => 8,
            _ => image.array(site).map_or(0, branch_length),
        };
        image.let_vary(site, length);
    }
    Ok(())
}

/// Of a call, a jump, or the no-op that stands for one.
fn branch_length(start: [u8; 2]) -> u64 {
    match start {
        [0x66, 0x90] | [0xeb, _] => 2,
        [0x2e, 0xe8 | 0xe9] | [0x0f, 0x80..=0x8f] => BRANCH + 1,
        _ => BRANCH,
    }
}
