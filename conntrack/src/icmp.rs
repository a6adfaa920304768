//! The header and message types of ICMP and ICMPv6.

pub const HEADER_LEN: usize = 8;
pub const CHECKSUM: usize = 2;
pub const ID: usize = 4;

/// Request and reply types: echo, timestamp, information and address mask.
const QUERIES_V4: &[(u8, u8)] = &[(8, 0), (13, 14), (15, 16), (17, 18)];
/// Echo and node information.
const QUERIES_V6: &[(u8, u8)] = &[(128, 129), (139, 140)];

fn queries(ipv6: bool) -> impl Iterator<Item = (u8, u8)> {
    if ipv6 { QUERIES_V6 } else { QUERIES_V4 }.iter().copied()
}

pub fn is_request(kind: u8, ipv6: bool) -> bool {
    queries(ipv6).any(|(request, _)| request == kind)
}

/// The reply type of a request type, and the other way round.
pub fn counterpart(kind: u8, ipv6: bool) -> Option<u8> {
    let mut pairs = queries(ipv6).flat_map(|(request, reply)| [(request, reply), (reply, request)]);
    pairs.find(|&(one, _)| one == kind).map(|(_, other)| other)
}

pub fn is_error(kind: u8, ipv6: bool) -> bool {
    if ipv6 { matches!(kind, 1..=4) } else { matches!(kind, 3..=5 | 11 | 12) }
}
