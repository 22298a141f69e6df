//! From a file's bytes to text with plain line ends.

use std::path::Path;

use ssc_proto::units::format_size;

use crate::{Error, MAX_FILE, Place};

/// Undecodable bytes become U+FFFD. That is harmless in a comment, and refused in a string.
pub fn decode(file: &Path, bytes: &[u8]) -> Result<String, Error> {
    let refuse = |why: &str| {
        Err(Place::File(file.into()).error(format!("{why}: give the VM's xl.cfg file instead")))
    };
    if bytes.len() > MAX_FILE {
        return refuse(&format!("this file is over the limit of {}", format_size(MAX_FILE as u64)));
    }
    plain_text(bytes).map_or_else(|| refuse("this is not text in UTF-8 or UTF-16"), Ok)
}

/// UTF-8 or UTF-16 with any line ends, or None for what is not text. A byte order mark stays.
pub fn plain_text(bytes: &[u8]) -> Option<String> {
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    (!text.contains('\0')).then(|| text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units = bytes.chunks(2).map(|pair| pair.try_into().map_or(0xfffd, unit));
    String::from_utf16_lossy(&units.collect::<Vec<_>>())
}
