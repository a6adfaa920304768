//! The header of GRE (RFC 2784 and RFC 2890), around an Ethernet frame.

use crate::checksum;
use crate::key::TunnelFlags;
use crate::layout::{Layout, read, write};

const HAS_CHECKSUM: u8 = 0x80;
const HAS_KEY: u8 = 0x20;
const HAS_SEQUENCE: u8 = 0x10;
/// The bits for routing and recursion, which RFC 2784 has a receiver refuse.
const OBSOLETE: u8 = 0x4c;
const VERSION: u8 = 0x07;
const ETHERNET: [u8; 2] = [0x65, 0x58];
const WORD: usize = 4;

/// The checksum, if there is one, is left at zero.
pub(super) fn append_header(id: u32, flags: TunnelFlags, out: &mut Vec<u8>) {
    let [has_checksum, has_key] =
        [TunnelFlags::CHECKSUM, TunnelFlags::KEY].map(|it| flags.contains(it));
    out.extend([(u8::from(has_checksum) * HAS_CHECKSUM) | (u8::from(has_key) * HAS_KEY), 0]);
    out.extend(ETHERNET);
    out.extend(has_checksum.then_some([0; WORD]).into_iter().flatten());
    out.extend(has_key.then_some(id.to_be_bytes()).into_iter().flatten());
}

/// The header's length and its key, which is 0 if it has none.
pub(super) fn parse(gre: &[u8]) -> Option<(usize, u64)> {
    let &[flags, version, ref protocol @ ..] = gre.first_chunk::<WORD>()?;
    let end_of = |parts: u8| WORD * (1 + (flags & parts).count_ones() as usize);
    let len = end_of(HAS_CHECKSUM | HAS_KEY | HAS_SEQUENCE);
    if flags & OBSOLETE != 0 || version & VERSION != 0 || *protocol != ETHERNET || gre.len() < len {
        return None;
    }
    let key = if flags & HAS_KEY == 0 { 0 } else { read::<WORD>(gre, end_of(HAS_CHECKSUM)) };
    // Linux leaves this checksum, or the inner one that it counts on, to a device. A veth finishes neither.
    let inner = &gre[len..];
    let is_unfinished = || read::<2>(gre, WORD) == 0 || Layout::of(inner).looks_partial(inner);
    let is_sound = flags & HAS_CHECKSUM == 0 || checksum::of(gre) == 0 || is_unfinished();
    is_sound.then_some((len, key))
}

/// Fills in the checksum, if the header at the start of `gre` has one. `rest` is what follows `gre`.
pub fn finish_checksum(gre: &mut [u8], rest: &[u8]) {
    if gre[0] & HAS_CHECKSUM != 0 {
        write::<2>(gre, WORD, 0u16);
        write::<2>(gre, WORD, !checksum::fold(checksum::sum(gre) + checksum::sum(rest)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_must_be_right_unless_it_was_left_to_a_device() {
        let mut gre = Vec::new();
        append_header(7, TunnelFlags::CHECKSUM | TunnelFlags::KEY, &mut gre);
        gre.extend([0xaa; 60]);
        assert_eq!(parse(&gre), Some((12, 7)));
        finish_checksum(&mut gre, &[]);
        assert_eq!(parse(&gre), Some((12, 7)));
        gre[40] ^= 1;
        assert_eq!(parse(&gre), None);
    }
}
