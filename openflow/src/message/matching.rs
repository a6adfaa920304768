//! Matches as messages embed them, and the cookie filter that NXM carries among a match's entries.

use crate::wire::Put;
use crate::{ErrorCode, Match, Reader, Result, Version};

/// Selects flows by cookie. The default selects all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CookieFilter {
    pub value: u64,
    pub mask: u64,
}

impl CookieFilter {
    pub fn accepts(self, cookie: u64) -> bool {
        (cookie ^ self.value) & self.mask == 0
    }
}

pub(super) fn get_standard(body: &mut Reader, version: Version) -> Result<Match> {
    match version {
        Version::V10 => Match::decode_of10(body),
        Version::V11 if body.peek().starts_with(&[0, 0]) => Match::decode_of11(body),
        _ => Match::decode_oxm(body),
    }
}

pub(super) fn put_standard(matches: &Match, version: Version, out: &mut Vec<u8>) {
    match version {
        Version::V10 => matches.encode_of10(out),
        // OVS gives OpenFlow 1.1 an OXM match, and its tools read one. That is better than a wider match.
        Version::V11 if matches.fits_of11() => matches.encode_of11(out),
        _ => matches.encode_oxm(version, out),
    }
}

/// `len` bytes of NXM entries, without the padding that follows them.
pub(super) fn nxm_entries<'a>(body: &mut Reader<'a>, len: u16) -> Result<&'a [u8]> {
    let len = usize::from(len);
    body.take(len.next_multiple_of(8), ErrorCode::OFPBMC_BAD_LEN)?.bytes(len)
}

pub(super) fn get_nxm(body: &mut Reader, len: u16) -> Result<(Match, CookieFilter)> {
    let (matches, value, mask) = Match::decode_nxm_with_cookie(nxm_entries(body, len)?)?;
    Ok((matches, CookieFilter { value, mask }))
}

/// Writes NXM entries and their padding, and their length at `len_at`.
pub(super) fn put_nxm(matches: &Match, cookie: CookieFilter, len_at: usize, out: &mut Vec<u8>) {
    let start = out.len();
    matches.encode_nxm_with_cookie(cookie.value, cookie.mask, out);
    out.patch_len(len_at, start);
    out.pad_from(start);
}
