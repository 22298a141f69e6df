//! The hash by which firmware measures an EFI program: all of a PE file but its checksum and its
//! signatures.

use std::ops::Range;

use ssc_crypto::{Digest, Hasher};

const X86_64: usize = 0x8664;
const PE32_PLUS: usize = 0x20b;
const EFI_APPLICATION: usize = 10;
const SECTION_ENTRY_SIZE: usize = 40;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    #[error("it is not a PE file")]
    NotPe,
    #[error("it is not an EFI application for x86-64")]
    NotEfi,
    #[error("it is cut short")]
    Truncated,
    #[error("its headers, sections or signatures are out of place")]
    Layout,
}

pub fn hash(image: &[u8]) -> Result<Digest, ImageError> {
    let mut hasher = Hasher::default();
    for range in measured(image)? {
        hasher.update(image.get(range).ok_or(ImageError::Layout)?);
    }
    Ok(hasher.finish())
}

fn measured(image: &[u8]) -> Result<Vec<Range<usize>>, ImageError> {
    let field = |at: usize, size: usize| {
        let bytes = image.get(at..at + size).ok_or(ImageError::Truncated)?;
        Ok(bytes.iter().rev().fold(0, |number, &byte| (number << 8) | usize::from(byte)))
    };
    if !image.starts_with(b"MZ") {
        return Err(ImageError::NotPe);
    }
    let pe = field(0x3c, 4)?;
    if image.get(pe..pe + 4) != Some(b"PE\0\0") {
        return Err(ImageError::NotPe);
    }
    let optional = pe + 24;
    let kind = [field(pe + 4, 2)?, field(optional, 2)?, field(optional + 68, 2)?];
    if kind != [X86_64, PE32_PLUS, EFI_APPLICATION] {
        return Err(ImageError::NotEfi);
    }

    let headers_size = field(optional + 60, 4)?;
    let checksum = optional + 64;
    let directories = field(optional + 108, 4)?;
    let table = optional + field(pe + 20, 2)?;
    let table_end = table + field(pe + 6, 2)? * SECTION_ENTRY_SIZE;
    if table < optional + 112 + 8 * directories || table_end > headers_size {
        return Err(ImageError::Layout);
    }
    // The fifth data directory, if there is one, says where the signatures are.
    let entry = optional + 112 + 8 * 4;
    let (mut ranges, signatures) = if directories > 4 {
        let start = field(entry, 4)?;
        let ranges = vec![0..checksum, checksum + 4..entry, entry + 8..headers_size];
        (ranges, start..start + field(entry + 4, 4)?)
    } else {
        (vec![0..checksum, checksum + 4..headers_size], 0..0)
    };

    let mut sections = Vec::new();
    for entry in (table..table_end).step_by(SECTION_ENTRY_SIZE) {
        let (size, start) = (field(entry + 16, 4)?, field(entry + 20, 4)?);
        sections.extend((size > 0).then_some(start..start + size));
    }
    sections.sort_by_key(|section| section.start);
    let mut end = headers_size;
    for part in sections.iter().chain([&signatures]).filter(|part| !part.is_empty()) {
        if part.start < end {
            return Err(ImageError::Layout);
        }
        end = part.end;
    }
    if end > image.len() {
        return Err(ImageError::Truncated);
    }
    if !signatures.is_empty() && signatures.end != image.len() {
        return Err(ImageError::Layout);
    }

    // The rest starts at the count of bytes so far, even where gaps put the last section past that.
    let covered = headers_size + sections.iter().map(Range::len).sum::<usize>();
    ranges.extend(sections);
    ranges.push(covered..image.len() - signatures.len());
    Ok(ranges)
}
