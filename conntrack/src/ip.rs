//! What the key does not say of an IP header: that of a quoted packet, or of a fragment.

use crate::packed::PackedU128;

pub const IPV4_LEN: usize = 20;
pub const IPV4_CHECKSUM: usize = 10;
pub const IPV6_LEN: usize = 40;

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const AUTHENTICATION: u8 = 51;
const DESTINATION_OPTIONS: u8 = 60;

pub struct Header {
    pub src: PackedU128,
    pub dst: PackedU128,
    /// What follows the header.
    pub protocol: u8,
    /// With options and extension headers.
    pub len: usize,
    pub fragment: Option<Fragment>,
}

#[derive(Clone, Copy)]
pub struct Fragment {
    pub id: u32,
    /// Where the data belongs in the datagram's payload.
    pub offset: usize,
    pub more: bool,
    /// The length of the headers that the whole datagram has too.
    pub unfragmentable_len: usize,
    /// Where the data starts.
    pub data: usize,
    /// In IPv6, the position of the byte that announces the fragment header.
    pub next_header_at: usize,
}

impl Header {
    pub fn parse(bytes: &[u8], ipv6: bool) -> Option<Self> {
        if ipv6 { Self::parse_v6(bytes) } else { Self::parse_v4(bytes) }
    }

    fn parse_v4(bytes: &[u8]) -> Option<Self> {
        let fixed: &[u8; IPV4_LEN] = bytes.first_chunk()?;
        let len = usize::from(fixed[0] & 0xf) * 4;
        if fixed[0] >> 4 != 4 || len < IPV4_LEN || len > bytes.len() {
            return None;
        }
        let flags = number(&fixed[6..8]) as usize;
        let (offset, more) = ((flags & 0x1fff) * 8, flags & 0x2000 != 0);
        let id = number(&fixed[4..6]) as u32;
        let fragment =
            Fragment { id, offset, more, unfragmentable_len: len, data: len, next_header_at: 0 };
        Some(Self {
            src: number(&fixed[12..16]).into(),
            dst: number(&fixed[16..20]).into(),
            protocol: fixed[9],
            len,
            fragment: (more || offset > 0).then_some(fragment),
        })
    }

    fn parse_v6(bytes: &[u8]) -> Option<Self> {
        let fixed: &[u8; IPV6_LEN] = bytes.first_chunk().filter(|fixed| fixed[0] >> 4 == 6)?;
        let (mut next_header_at, mut len, mut fragment) = (6, IPV6_LEN, None::<Fragment>);
        // Only the first fragment has the headers that follow the fragment header.
        while fragment.is_none_or(|fragment| fragment.offset == 0) {
            let extension_len = match bytes[next_header_at] {
                HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS => {
                    (usize::from(*bytes.get(len + 1)?) + 1) * 8
                }
                AUTHENTICATION => (usize::from(*bytes.get(len + 1)?) + 2) * 4,
                FRAGMENT if fragment.is_some() => return None,
                FRAGMENT => {
                    let extension = bytes.get(len..len + 8)?;
                    let flags = number(&extension[2..4]) as usize;
                    let (id, offset, more) =
                        (number(&extension[4..]) as u32, flags & !7, flags & 1);
                    fragment = Some(Fragment {
                        id,
                        offset,
                        more: more != 0,
                        unfragmentable_len: len,
                        data: len + 8,
                        next_header_at,
                    });
                    8
                }
                _ => break,
            };
            (next_header_at, len) = (len, len + extension_len);
        }
        (len <= bytes.len()).then(|| Self {
            src: number(&fixed[8..24]).into(),
            dst: number(&fixed[24..40]).into(),
            protocol: bytes[next_header_at],
            len,
            fragment,
        })
    }
}

/// The big-endian number in `bytes`.
fn number(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte))
}
