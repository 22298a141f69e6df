//! The wire format: a 32-bit stream number, a kind byte and a 24-bit amount, all big-endian.

pub const HEADER: usize = 8;
pub const MAX_DATA: usize = 64 << 10;
/// The bytes that a stream's sender may have outstanding.
pub const WINDOW: usize = 256 << 10;

/// Each side's first frame is a credit of this amount, on the stream [`GREETING`].
pub const VERSION: usize = 1;
/// It is not open then, so a peer that knows of no version passes the frame over.
pub const GREETING: u32 = u32::MAX;

/// The peer broke the protocol.
pub struct Breach;

pub enum Frame<'a> {
    Open,
    Data(&'a [u8]),
    /// That many bytes were consumed, and as many more may be sent.
    Credit(usize),
    /// No more data follows.
    Finish,
    /// No more data follows, and none will be read.
    Close,
}

impl<'a> Frame<'a> {
    pub fn encode(&self, stream: u32, out: &mut Vec<u8>) {
        let (kind, amount, data): (u32, _, &[u8]) = match *self {
            Self::Open => (1, 0, &[]),
            Self::Data(data) => (2, data.len(), data),
            Self::Credit(amount) => (3, amount, &[]),
            Self::Finish => (4, 0, &[]),
            Self::Close => (5, 0, &[]),
        };
        out.extend(stream.to_be_bytes());
        out.extend(((kind << 24) | amount as u32).to_be_bytes());
        out.extend(data);
    }

    /// Splits a frame and its stream number off `bytes`, if a whole one has arrived.
    pub fn decode(bytes: &mut &'a [u8]) -> Result<Option<(u32, Self)>, Breach> {
        let Some((header, mut rest)) = bytes.split_first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let header = u64::from_be_bytes(*header);
        let frame = match ((header >> 24) as u8, header as usize & 0xff_ffff) {
            (1, 0) => Self::Open,
            (2, length @ ..=MAX_DATA) => {
                let Some((data, after)) = rest.split_at_checked(length) else {
                    return Ok(None);
                };
                rest = after;
                Self::Data(data)
            }
            (3, amount) => Self::Credit(amount),
            (4, 0) => Self::Finish,
            (5, 0) => Self::Close,
            _ => return Err(Breach),
        };
        *bytes = rest;
        Ok(Some(((header >> 32) as u32, frame)))
    }
}
