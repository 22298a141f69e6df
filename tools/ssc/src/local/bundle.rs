//! An SD's `config`: one file, or a folder of them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ssc_proto::bundle::{Bundle, MAX_FILES};
use ssc_proto::sd::MAX_PARCEL;
use ssc_proto::units::format_size;

use super::files::{children, is_litter, read, unix_text, unreadable};

/// Ends a loop of symbolic links.
const MAX_DEPTH: usize = 16;

struct Reader {
    bundle: Bundle,
    room: u64,
    is_stock: bool,
}

/// For a stock SD, all but a database of code becomes Unix text. Others get every byte.
pub fn load(path: &Path, is_stock: bool) -> Result<Bundle> {
    let mut reader = Reader { bundle: Bundle::default(), room: MAX_PARCEL as u64, is_stock };
    let name = path.file_name().filter(|_| !path.is_dir()).unwrap_or_default();
    reader.add(path, &name.to_string_lossy())?;
    ensure!(!reader.bundle.0.is_empty(), "the folder {} has no files", path.display());
    Ok(reader.bundle)
}

impl Reader {
    fn add(&mut self, source: &Path, name: &str) -> Result<()> {
        let (shown, metadata) = (source.display(), source.metadata());
        let metadata = metadata.with_context(|| unreadable(source))?;
        if metadata.is_dir() {
            ensure!(name.split('/').count() < MAX_DEPTH, "{shown} is too deep: look for a loop");
            for (child, path) in children(source)?.iter().filter(|(name, _)| !is_litter(name)) {
                self.add(path, format!("{name}/{child}").trim_start_matches('/'))?;
            }
            return Ok(());
        }
        // Each of its two frames has a length.
        let room = self.room.checked_sub(metadata.len() + name.len() as u64 + 8);
        self.room = room.filter(|_| self.bundle.0.len() < MAX_FILES).with_context(|| {
            let most = format_size(MAX_PARCEL as u64);
            format!("with {shown}, the configuration is over {most} or {MAX_FILES} files")
        })?;
        let bytes = read(source)?;
        let is_text = self.is_stock && !bytes.starts_with(ssc_code::MAGIC);
        self.bundle.0.insert(name.into(), if is_text { mended(bytes) } else { bytes });
        Ok(())
    }
}

fn mended(bytes: Vec<u8>) -> Vec<u8> {
    // In an older encoding, a rule may match the very bytes that decoding would change.
    let undecoded = || bytes.iter().copied().filter(|byte| *byte != b'\r').collect();
    let mut text: Vec<u8> = unix_text(&bytes).map_or_else(undecoded, |text| respaced(&text).into());
    text.extend((text.last() != Some(&b'\n')).then_some(b'\n'));
    text
}

/// Text pasted from a web page has no-break spaces. In quotes or a path, they may be meant.
fn respaced(text: &str) -> String {
    let mend = |line: &str| {
        let (is_path, mut quoted) = (line.starts_with('/'), false);
        let plain = |c| {
            quoted ^= c == '"';
            if c == '\u{a0}' && !quoted && !is_path { ' ' } else { c }
        };
        line.chars().map(plain).collect::<String>()
    };
    text.split_inclusive('\n').map(mend).collect()
}

#[test]
fn no_break_spaces_stay_only_in_quotes_and_paths() {
    let text = |dirty: &str| dirty.replace('~', "\u{a0}").into_bytes();
    let typed = text("drop~(content:\"a~b\";~sid:1;)\r\n/a~b\r\n~~accept");
    assert_eq!(mended(typed), text("drop (content:\"a~b\"; sid:1;)\n/a~b\n  accept\n"));
}
