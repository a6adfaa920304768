//! Tunnels whose outer headers are handled by the host's UDP stack.
//!
//! A socket hands over bytes without their offload state. When the underlay is a veth, and so no
//! device did the work, a Linux tunnel's packets arrive with the inner checksum unfinished and the
//! inner frame not yet segmented. Both are recognised from the frame itself.

use super::header::{Header, Kind};
use crate::layout::{Layout, Transport};
use crate::{Checksum, Key, Packet, Pool, VlanLimit};

/// The sender's segment size is lost, so we choose one that fits the smallest MTU that IPv6
/// allows. It costs nothing as long as the frame stays whole.
const SAFE_MTU: usize = 1280;

/// Emits the inner frames of what one read from a UDP socket gave: datagrams of `stride` bytes
/// each, the last perhaps shorter. Their keys start as `outer`, and consecutive TCP segments are
/// joined. Returns the number of datagrams that had a bad header.
pub fn unpack(
    kind: Kind,
    bytes: &[u8],
    stride: usize,
    outer: &Key,
    pool: &mut Pool,
    mut emit: impl FnMut(Box<Packet>),
) -> u64 {
    if bytes.len() <= stride || stride == 0 || is_one_large_udp_frame(kind, bytes) {
        let Some((mut packet, _)) = inner_packet(kind, bytes, outer, pool) else { return 1 };
        if packet.layout.transport == Transport::Udp && bytes.len() > stride {
            packet.offload.segment_size = stride as u16;
        }
        emit(packet);
        return 0;
    }
    let (mut datagrams, mut bad) = (bytes.chunks(stride).peekable(), 0);
    while let Some(datagram) = datagrams.next() {
        let Some((mut packet, header)) = inner_packet(kind, datagram, outer, pool) else {
            bad += 1;
            continue;
        };
        let mut append_segment = |next: &&[u8]| {
            let frame = next.strip_prefix(header);
            frame.is_some_and(|frame| packet.append_segment(frame, Checksum::Unverified, pool))
        };
        while datagrams.next_if(&mut append_segment).is_some() {}
        emit(packet);
    }
    bad
}

/// Linux reports the segment size of an unsegmented inner UDP frame as if it were the stride.
fn is_one_large_udp_frame(kind: Kind, bytes: &[u8]) -> bool {
    Header::parse(kind, bytes).is_ok_and(|header| {
        let frame = &bytes[header.len..];
        let inner = Layout::of(frame);
        inner.transport == Transport::Udp
            && inner.end() == frame.len()
            && inner.looks_partial(frame)
    })
}

/// The inner frame of one datagram, and the tunnel header in front of it.
fn inner_packet<'a>(
    kind: Kind,
    datagram: &'a [u8],
    outer: &Key,
    pool: &mut Pool,
) -> Option<(Box<Packet>, &'a [u8])> {
    let header = Header::parse(kind, datagram).ok()?;
    let mut packet = pool.copy_in(datagram);
    packet.key = *outer;
    header.strip(&mut packet, 0);
    packet.extract(VlanLimit::Two);
    let layout = packet.layout;
    packet.detect_partial_in(layout);
    if layout.transport == Transport::Tcp
        && layout.l3_len > SAFE_MTU
        && packet.transport_is_partial()
        && let Some(payload) = layout.payload(packet.bytes())
    {
        packet.offload.segment_size = (layout.l3 + SAFE_MTU).saturating_sub(payload) as u16;
    }
    Some((packet, &datagram[..header.len]))
}
