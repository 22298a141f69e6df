//! The kernel's own symbol table. Nothing points to its parts, so they are found by their shape.
//!
//! Each part is aligned to 8 bytes. `order` is absent from early 6.1 kernels.
//!
//! ```text
//! from 6.4:  count names markers tokens token-index offsets base order
//! before:    offsets base count names markers order tokens token-index
//! ```

use std::ops::Range;

/// With KASLR, the image is anywhere in the GiB from here.
pub const IMAGE_REGION: u64 = 0xffff_ffff_8000_0000;
/// A character that occurs in any name is its own token.
const DIGITS: &[u8] = b"0\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00";
/// A marker holds the offset of every 256th name.
const MARKED: usize = 256;
const MAX_SYMBOLS: usize = 1 << 19;
const MAX_NAME_BYTES: usize = 12 << 20;
const MAX_TOKEN: usize = 512;
const MAX_TOKEN_TABLES: usize = 8;
const MAX_COUNTS: usize = 1024;

pub struct Symbols {
    names: Vec<u8>,
    /// In order of address.
    entries: Vec<(u64, Range<u32>)>,
}

impl Symbols {
    /// `rodata` starts on a page boundary.
    pub fn parse(rodata: &[u8]) -> Option<Self> {
        (memchr::memmem::find_iter(rodata, DIGITS))
            .filter_map(|digits| Tokens::around(rodata, digits))
            .take(MAX_TOKEN_TABLES)
            .find_map(|tokens| Self::decode(rodata, &tokens))
    }

    pub fn address(&self, name: &str) -> Option<u64> {
        self.iter().find(|symbol| symbol.1 == name.as_bytes()).map(|symbol| symbol.0)
    }

    /// The symbol that `address` is in, if it is within the image.
    pub fn around(&self, address: u64) -> Option<(u64, &[u8])> {
        let after = self.entries.partition_point(|entry| entry.0 <= address);
        self.entries.get(after)?;
        let (start, name) = self.entries.get(after.checked_sub(1)?)?;
        (*start >= IMAGE_REGION).then(|| (*start, self.name(name)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.entries.iter().map(|(address, name)| (*address, self.name(name)))
    }

    fn name(&self, range: &Range<u32>) -> &[u8] {
        &self.names[range.start as usize..range.end as usize]
    }

    fn decode(rodata: &[u8], tokens: &Tokens) -> Option<Self> {
        let (at, count) = find_count(rodata, tokens.extent.start)?;
        let offsets_size = (4 * count).next_multiple_of(8);
        let addresses = [Some(tokens.extent.end), at.checked_sub(8 + offsets_size)]
            .into_iter()
            .find_map(|offsets| addresses(rodata.get(offsets?..)?, count))?;
        let mut symbols = Self { names: Vec::new(), entries: Vec::with_capacity(count) };
        let mut rest = &rodata[at + 8..];
        for address in addresses {
            let start = symbols.names.len();
            for &token in take_name(&mut rest)? {
                symbols.names.extend_from_slice(tokens.texts[usize::from(token)]);
                if symbols.names.len() > MAX_NAME_BYTES {
                    return None;
                }
            }
            // The first letter is the type. `__pfx_` names the padding before each function.
            if symbols.names.get(start + 1..)?.starts_with(b"__pfx_") {
                symbols.names.truncate(start);
            } else {
                symbols.entries.push((address, start as u32 + 1..symbols.names.len() as u32));
            }
        }
        Some(symbols)
    }
}

struct Tokens<'a> {
    texts: Vec<&'a [u8]>,
    /// Of the table and its index.
    extent: Range<usize>,
}

impl<'a> Tokens<'a> {
    fn around(rodata: &'a [u8], digits: usize) -> Option<Self> {
        let text = |at: usize| {
            let rest = rodata.get(at..)?;
            Some(&rest[..rest.iter().take(MAX_TOKEN).position(|&byte| byte == 0)?])
        };
        let end = (b'0'..=u8::MAX).try_fold(digits, |at, _| Some(at + text(at)?.len() + 1))?;
        let index = end.next_multiple_of(8);
        let offset = |token: u8| {
            array_at(rodata, index + 2 * usize::from(token))
                .map(u16::from_le_bytes)
                .map(usize::from)
        };
        let start = digits.checked_sub(offset(b'0')?)?;
        let (mut texts, mut at) = (Vec::new(), start);
        for token in 0..=u8::MAX {
            let text = text(at).filter(|_| offset(token) == Some(at - start))?;
            at += text.len() + 1;
            texts.push(text);
        }
        Some(Self { texts, extent: start..index + 512 })
    }
}

/// The place and value of the count: the word that predicts where the markers are, and is followed
/// by names that agree with the first of them.
fn find_count(rodata: &[u8], tokens: usize) -> Option<(usize, usize)> {
    let counts = (0..tokens / 8).rev().filter_map(|word| {
        let count = u64::from_le_bytes(array_at(rodata, 8 * word)?) as usize;
        (MARKED < count && count <= MAX_SYMBOLS).then_some((8 * word, count))
    });
    let with_markers = counts.flat_map(|(at, count)| {
        [0, (3 * count).next_multiple_of(8)].into_iter().filter_map(move |order| {
            let size = (4 * count.div_ceil(MARKED)).next_multiple_of(8);
            let markers = tokens.checked_sub(order + size)?;
            let names = rodata.get(at + 8..markers)?;
            let second = u32::from_le_bytes(array_at(rodata, markers + 4)?) as usize;
            (u32::from_le_bytes(array_at(rodata, markers)?) == 0 && second > MARKED)
                .then_some((at, count, names, second))
        })
    });
    with_markers.take(MAX_COUNTS).find_map(|(at, count, names, second)| {
        let mut rest = names;
        (0..MARKED).try_for_each(|_| take_name(&mut rest).map(drop))?;
        (names.len() - rest.len() == second).then_some((at, count))
    })
}

/// A length of one or two bytes, then that many tokens.
fn take_name<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, tail) = match *rest {
        [low @ 0..0x80, tail @ ..] => (usize::from(*low), tail),
        [low, high, tail @ ..] => (usize::from(low & 0x7f) | (usize::from(*high) << 7), tail),
        _ => return None,
    };
    let (name, tail) = tail.split_at_checked(length)?;
    *rest = tail;
    Some(name)
}

/// Decodes `count` offsets and the base that follows them.
fn addresses(table: &[u8], count: usize) -> Option<Vec<u64>> {
    let base = u64::from_le_bytes(array_at(table, (4 * count).next_multiple_of(8))?);
    let offset = |index: usize| array_at(table, 4 * index).map(i32::from_le_bytes);
    // Before 6.15, offsets in the image are negated, and the others are per-CPU addresses.
    let negated = offset(count - 1)? < 0;
    let address = |index| match offset(index)? {
        offset if !negated => Some(base.wrapping_add(offset as u64)),
        offset @ 0.. => Some(offset as u64),
        offset => Some(base.wrapping_add(!offset as u64)),
    };
    let addresses: Vec<_> = (0..count).map(address).collect::<Option<_>>()?;
    (base >= IMAGE_REGION && addresses.is_sorted()).then_some(addresses)
}

/// The `N` bytes at `offset`, if `bytes` reaches that far.
pub fn array_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
