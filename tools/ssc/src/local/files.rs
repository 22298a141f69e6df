//! Files and folders as people leave them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ssc_proto::units::format_size;

const MAX_FILE: u64 = 1 << 30;
pub const BOM: char = '\u{feff}';

/// In UTF-8, with Unix line ends and no byte order mark. None if decoding would lose bytes.
pub fn unix_text(bytes: &[u8]) -> Option<String> {
    let text = ssc_xlcfg::plain_text(bytes)?;
    let lossless =
        std::str::from_utf8(bytes).is_ok() || !text.contains(char::REPLACEMENT_CHARACTER);
    lossless.then(|| text.trim_start_matches(BOM).into())
}

/// What editors and file managers leave behind.
pub fn is_litter(name: &str) -> bool {
    name.starts_with(['.', '#']) || name.ends_with('~')
}

pub fn children(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries =
        entries.with_context(|| format!("cannot read the folder {}", folder.display()))?;
    let mut children: Vec<_> = entries
        .iter()
        .map(|entry| (entry.file_name().to_string_lossy().into(), entry.path()))
        .collect();
    children.sort();
    Ok(children)
}

pub fn read(file: &Path) -> Result<Vec<u8>> {
    let (shown, facts) = (file.display(), file.metadata().with_context(|| unreadable(file))?);
    ensure!(facts.is_file(), "{shown} is not a regular file: move it away");
    ensure!(facts.len() <= MAX_FILE, "{shown} is over the limit of {}", format_size(MAX_FILE));
    fs::read(file).with_context(|| unreadable(file))
}

pub fn unreadable(file: &Path) -> String {
    format!("cannot read {}", file.display())
}
