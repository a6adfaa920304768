//! The framing of saved state, from version 2 on.
//!
//! ```text
//! "vswitch state\n" | version, 2 bytes | sections
//! section: tag, 2 bytes | length, 4 bytes | record | CRC-32 of those, 4 bytes
//! ```
//!
//! A later section replaces or amends what earlier ones said. The format grows without a new version in
//! two ways: by fields at the end of a section's record, and by tags from [`OPTIONAL`] on. A release that
//! does not know them passes over both.

use serde::Serialize;

use super::format;

pub const MAGIC: &[u8] = b"vswitch state\n";
pub const VERSION: u16 = 2;
pub const OPTIONAL: u16 = 0x8000;
/// Has no record. It shows that a file is whole.
pub const END: u16 = 0;
/// Has the bytes of the connection tracker.
pub const CONNECTIONS: u16 = 6;
const HEADER_LEN: usize = 6;

pub trait Section {
    const TAG: u16;
}

macro_rules! sections {
    ($($tag:literal: $record:ident,)+) => {
        $(impl Section for format::$record {
            const TAG: u16 = $tag;
        })+
    };
}

sections! {
    1: Clock,
    2: Surroundings,
    3: Bridge,
    4: Addresses,
    0x8000: Links,
    0x8001: Balances,
    0x8002: Multicast,
    0x8003: TableModes,
    0x8004: Authors,
}

impl<Flows> Section for format::Change<Flows> {
    const TAG: u16 = 5;
}

pub fn opening() -> Vec<u8> {
    [MAGIC, &VERSION.to_be_bytes()].concat()
}

pub fn append<T: Section + Serialize>(record: &T, out: &mut Vec<u8>) {
    append_with(T::TAG, out, |out| {
        *out = postcard::to_extend(record, std::mem::take(out)).expect("a record fits in memory");
    });
}

pub fn append_with(tag: u16, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0; HEADER_LEN]);
    write(out);
    // No file may be so large, so a length that wraps is never read.
    let len = (out.len() - start - HEADER_LEN) as u32;
    out[start..][..2].copy_from_slice(&tag.to_be_bytes());
    out[start + 2..][..4].copy_from_slice(&len.to_be_bytes());
    out.extend(crc32fast::hash(&out[start..]).to_be_bytes());
}

/// Takes the first section off `bytes`, and returns its tag and record.
pub fn take<'a>(bytes: &mut &'a [u8]) -> Result<(u16, &'a [u8]), &'static str> {
    const CUT_SHORT: &str = "it is cut short";
    let &[high, low, a, b, c, d] = bytes.first_chunk().ok_or(CUT_SHORT)?;
    let len = HEADER_LEN + u32::from_be_bytes([a, b, c, d]) as usize;
    let (section, rest) = bytes.split_at_checked(len).ok_or(CUT_SHORT)?;
    let (&checksum, rest) = rest.split_first_chunk().ok_or(CUT_SHORT)?;
    if crc32fast::hash(section) != u32::from_be_bytes(checksum) {
        return Err("it does not match its checksum");
    }
    *bytes = rest;
    Ok((u16::from_be_bytes([high, low]), &section[HEADER_LEN..]))
}
