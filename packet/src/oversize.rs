//! TCP frames above 64 KiB, which Linux calls BIG TCP.
//!
//! Their IP headers give a length of 0, and no [`Packet`] holds them. They are split on arrival into
//! ordinary large frames, which stand for the very same segments.

use crate::extract::ip_offset;
use crate::key::ip_proto;
use crate::layout::{
    ETHERNET_LEN, IPV4_LEN, IPV6_LEN, Layout, MAX_IP_LEN, TCP_LEN, Transport, extension, write,
};
use crate::segment::Segment;
use crate::{CannotSegment, Checksum, Offload, Packet, Pool};

/// The longest frame whose IP header is sure to give its length.
pub const MAX_LEN: usize = ETHERNET_LEN + MAX_IP_LEN;
/// The length of a piece, which leaves room for tags below what Linux passes on whole.
const PIECE_LEN: usize = 65_000;

/// A hop-by-hop header with nothing but the packet's true length (RFC 2675), after its first byte.
const JUMBO_HEADER: [u8; 3] = [0, 0xc2, 4];
const JUMBO_HEADER_LEN: usize = 8;
const IPV6_NEXT_HEADER: usize = 6;

/// Emits the pieces of `frame`, which are not extracted.
pub fn split(
    frame: &[u8],
    offload: Offload,
    pool: &mut Pool,
    mut emit: impl FnMut(Box<Packet>),
) -> Result<(), CannotSegment> {
    let (headers, payload) = Headers::of(frame, offload.checksum).ok_or(CannotSegment)?;
    let segment_size = usize::from(offload.segment_size);
    let room = PIECE_LEN.saturating_sub(headers.bytes.len());
    let segments = room.checked_div(segment_size).filter(|&n| n > 0).ok_or(CannotSegment)?;
    let (header_len, size) = (headers.bytes.len(), segments * segment_size);
    for (number, part) in payload.chunks(size).enumerate() {
        let mut packet = pool.take(header_len + part.len());
        let grown = |layout: Layout| Layout { l3_len: layout.l3_len + part.len(), ..layout };
        let (index, offset) = (number * segments, number * size);
        let is_last = offset + part.len() == payload.len();
        let (bytes, layout) = (&headers.bytes, grown(headers.tcp));
        Segment { payload: part, headers: bytes, layout, index, offset, is_last }
            .write_to(packet.bytes_mut());
        if let Some(outer) = headers.tunnel {
            grown(outer).fit_outer_lengths(packet.bytes_mut(), index);
        }
        packet.offload = Offload { checksum: layout.partial().unwrap_or_default(), ..offload };
        emit(packet);
    }
    Ok(())
}

/// A frame's headers, made into a sound frame that has no payload.
struct Headers {
    bytes: Vec<u8>,
    tcp: Layout,
    /// The outer headers, if the TCP is in a tunnel.
    tunnel: Option<Layout>,
}

impl Headers {
    /// Also returns the payload.
    fn of(frame: &[u8], checksum: Checksum) -> Option<(Self, &[u8])> {
        let Checksum::Partial { start, .. } = checksum else { return None };
        let tcp_len = usize::from(frame.get(usize::from(start) + 12)? >> 4) * 4;
        let (headers, payload) = frame.split_at_checked(usize::from(start) + tcp_len)?;
        let mut bytes = headers.to_vec();
        let l3 = ip_offset(&bytes, ETHERNET_LEN)?;
        remove_jumbo_header(&mut bytes, l3);
        let tcp_at = bytes.len().checked_sub(tcp_len).filter(|_| tcp_len >= TCP_LEN)?;
        let is_tcp = |ip: &Layout| ip.transport == Transport::Tcp && ip.l4() == tcp_at;

        let outer = set_ip_length_and_parse(&mut bytes, l3)?;
        if is_tcp(&outer) {
            return Some((Self { bytes, tcp: outer, tunnel: None }, payload));
        }
        let inner_at = match bytes.get(tcp_at.checked_sub(IPV4_LEN)?..)? {
            [0x45, _, 0, 0, _, _, _, _, _, ip_proto::TCP, ..] => tcp_at - IPV4_LEN,
            _ => tcp_at.checked_sub(IPV6_LEN)?,
        };
        let inner_at = Some(inner_at).filter(|&at| at >= outer.l4())?;
        let tcp = set_ip_length_and_parse(&mut bytes, inner_at).filter(is_tcp)?;
        Some((Self { bytes, tcp, tunnel: Some(outer) }, payload))
    }
}

fn remove_jumbo_header(frame: &mut Vec<u8>, l3: usize) {
    let at = l3 + IPV6_LEN;
    if frame.len() >= at + JUMBO_HEADER_LEN
        && (frame[l3] >> 4, frame[l3 + IPV6_NEXT_HEADER]) == (6, extension::HOP_BY_HOP)
        && frame[at + 1..].starts_with(&JUMBO_HEADER)
    {
        frame[l3 + IPV6_NEXT_HEADER] = frame[at];
        frame.drain(at..at + JUMBO_HEADER_LEN);
    }
}

/// Gives the IP header at `l3` the length of the rest of the frame, and parses it.
fn set_ip_length_and_parse(frame: &mut [u8], l3: usize) -> Option<Layout> {
    let ip = frame.get_mut(l3..).filter(|ip| ip.len() >= IPV4_LEN)?;
    let len = u16::try_from(ip.len()).ok()?;
    match ip[0] >> 4 {
        4 => write::<2>(ip, 2, len),
        _ => write::<2>(ip, 4, len.checked_sub(IPV6_LEN as u16)?),
    }
    Layout::of_ip(frame, l3)
}
