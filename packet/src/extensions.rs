//! The extension headers of IPv6.

use crate::key;
use crate::layout::{extension, read16};

/// What a packet's chain of extension headers says. Few packets have one, so it is read apart.
pub(crate) struct Extensions {
    /// What follows them, and after how many bytes.
    pub protocol: u8,
    pub len: usize,
    pub fragment: u8,
    pub kinds: u16,
    /// Counted from the first of them.
    pub final_destination: Option<usize>,
}

impl Extensions {
    /// `None` if one is cut short. In a later fragment, the fragment header is the last.
    #[cold]
    pub fn read(first: u8, payload: &[u8]) -> Option<Self> {
        let (mut protocol, mut len, mut fragment, mut destination) = (first, 0, 0, None);
        while let Some(header) = extension_header(protocol, &payload[len..])? {
            if protocol == extension::ROUTING {
                destination = final_destination(header).map(|at| len + at);
            }
            len += header.len();
            if protocol == extension::FRAGMENT {
                let offset_and_flags = read16(header, 2);
                fragment |= fragment_bits(offset_and_flags != 0, offset_and_flags & !7 != 0);
                if fragment & key::FRAG_LATER != 0 {
                    break;
                }
            }
            protocol = header[0];
        }
        let kinds = extension_kinds(first, &payload[..len]);
        Some(Self { protocol, len, fragment, kinds, final_destination: destination })
    }
}

/// The key's value for a fragment of either family.
#[inline(always)]
pub(crate) fn fragment_bits(any: bool, later: bool) -> u8 {
    (u8::from(any) * key::FRAG_ANY) | (u8::from(later) * key::FRAG_LATER)
}

/// The header at the start of `rest` if `protocol` is an IPv6 extension; `None` if it is cut short.
#[inline(always)]
pub(crate) fn extension_header(protocol: u8, rest: &[u8]) -> Option<Option<&[u8]>> {
    let len = match protocol {
        extension::HOP_BY_HOP | extension::ROUTING | extension::DESTINATION => {
            (usize::from(rest.get(..8)?[1]) + 1) * 8
        }
        extension::AUTHENTICATION => (usize::from(rest.get(..8)?[1]) + 2) * 4,
        extension::FRAGMENT => 8,
        _ => return Some(None),
    };
    rest.get(..len).map(Some)
}

/// Whether [`Extensions`] has anything to say of a packet with this first header.
#[inline(always)]
pub(crate) fn has_extensions(first: u8) -> bool {
    use extension::*;
    matches!(
        first,
        HOP_BY_HOP | ROUTING | FRAGMENT | ENCRYPTED | AUTHENTICATION | NONE | DESTINATION
    )
}

/// The value of [`key::IPV6_EXTENSIONS`] for the extension `headers`, of which the first is a `protocol`.
fn extension_kinds(mut protocol: u8, mut headers: &[u8]) -> u16 {
    const NO_NEXT: u16 = 0x01;
    const REPEATED: u16 = 0x80;
    const OUT_OF_ORDER: u16 = 0x100;
    /// With their bits, in the order that RFC 8200 recommends.
    const ORDER: [(u8, u16); 7] = [
        (extension::HOP_BY_HOP, 0x40),
        (extension::DESTINATION, 0x08),
        (extension::ROUTING, 0x20),
        (extension::FRAGMENT, 0x10),
        (extension::AUTHENTICATION, 0x04),
        (extension::ENCRYPTED, 0x02),
        (extension::DESTINATION, 0x08),
    ];
    let (mut kinds, mut seen, mut ahead) = (0, [0usize; ORDER.len()], ORDER.iter());
    while let Some(place) = ORDER.iter().position(|&(kind, _)| kind == protocol) {
        seen[place] += 1;
        let is_repeated = seen[place] > ORDER.iter().filter(|&&(kind, _)| kind == protocol).count();
        kinds |= ORDER[place].1 | if is_repeated { REPEATED } else { 0 };
        let mut rest = ahead.clone();
        if rest.any(|&(kind, _)| kind == protocol) {
            ahead = rest;
        } else if !is_repeated {
            kinds |= OUT_OF_ORDER;
        }
        let Some(header) = extension_header(protocol, headers).flatten() else { return kinds };
        (protocol, headers) = (header[0], &headers[header.len()..]);
    }
    kinds | if protocol == extension::NONE { NO_NEXT } else { 0 }
}

/// Where a routing header has the packet's final destination, unless the packet has reached it.
fn final_destination(routing: &[u8]) -> Option<usize> {
    /// Segment routing lists its addresses backwards (RFC 8754).
    const SEGMENT_ROUTING: u8 = 4;
    let (kind, segments_left) = (routing[2], routing[3]);
    (segments_left > 0 && routing.len() >= 8 + 16)
        .then(|| if kind == SEGMENT_ROUTING { 8 } else { routing.len() - 16 })
}
