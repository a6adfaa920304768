//! Frames whose offload state Linux does not pass on, so that it is inferred from their headers.
//!
//! A virtio-net header cannot express SCTP's segmentation, for a datagram that is yet to be
//! fragmented, or, before Linux 6.2, for UDP's segmentation. Of such a frame only the size of its
//! pieces is known, and the rest is read from its headers.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::layout::{IPV6_LEN, Layout, Network, Transport, read16};
use crate::segment::Segment;
use crate::{CannotSegment, Packet, Pool, VlanLimit};

const SCTP_HEADER_LEN: usize = 12;
const SCTP_AUTH_CHUNK: u8 = 15;
/// The sender's path MTU is lost, so chunks are bundled up to a size that fits any.
const SCTP_FRAME_LEN: usize = 1200;
const IPV6_FRAGMENT_HEADER_LEN: usize = 8;

/// What a large frame is to be cut into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pieces {
    /// Segments or datagrams, each with this much payload. SCTP has its chunks instead.
    Segments(u16),
    /// Fragments of one UDP datagram, each with this much of it.
    Fragments(u16),
}

/// Emits `packet` with the state that `pieces` implies. SCTP is cut at once.
pub fn restore(
    mut packet: Box<Packet>,
    pieces: Pieces,
    pool: &mut Pool,
    mut emit: impl FnMut(Box<Packet>),
) -> Result<(), CannotSegment> {
    packet.extract(VlanLimit::Two);
    let frame = packet.bytes();
    let outer = packet.layout.find_ip(frame).ok_or(CannotSegment)?;
    let inner = outer.inner_candidates(frame).find(|inner| inner.looks_partial(frame));
    let large = inner.unwrap_or(outer);
    if large.looks_partial(frame) {
        packet.offload.checksum = large.partial().ok_or(CannotSegment)?;
    }
    match (large.transport, pieces) {
        (Transport::Sctp, _) => {
            packet.offload.segment_size = u16::MAX;
            let cut = packet.segment_sctp(large, pool, emit);
            pool.recycle(packet);
            return cut;
        }
        (Transport::Udp, Pieces::Fragments(size)) if inner.is_none() => {
            packet.plan_fragments(outer, size);
        }
        (Transport::Tcp | Transport::Udp, Pieces::Segments(size) | Pieces::Fragments(size)) => {
            packet.offload.segment_size = size;
        }
        _ => return Err(CannotSegment),
    }
    emit(packet);
    Ok(())
}

impl Packet {
    /// Recognises a partial checksum, also inside a tunnel, in a frame that came without its
    /// offload state and need not have been extracted. Mistaking a right checksum for one is
    /// harmless, since finishing it gives the same value.
    pub fn detect_partial_checksum(&mut self) {
        let frame = self.bytes();
        let Some(outer) = Layout::of(frame).find_ip(frame) else { return };
        let is_partial = |layout: &Layout| layout.looks_partial(frame);
        let inner = || outer.inner_candidates(frame).find(is_partial);
        if let Some(layout) = Some(outer).filter(is_partial).or_else(inner) {
            self.offload.checksum = layout.partial().unwrap_or_default();
        }
    }

    fn plan_fragments(&mut self, ip: Layout, size: u16) {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        let headers = match ip.network {
            Network::Ipv6 => IPV6_LEN + IPV6_FRAGMENT_HEADER_LEN,
            _ => ip.ip_header_len,
        };
        self.fragment_size = size.saturating_add(headers as u16);
        self.fragment_id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    }

    fn segment_sctp(
        &self,
        sctp: Layout,
        pool: &mut Pool,
        mut emit: impl FnMut(Box<Packet>),
    ) -> Result<(), CannotSegment> {
        let (headers, mut chunks) =
            self.bytes()[..sctp.end()].split_at(sctp.l4() + SCTP_HEADER_LEN);
        let room = SCTP_FRAME_LEN.saturating_sub(headers.len());
        let mut index = 0;
        while !chunks.is_empty() {
            let payload;
            (payload, chunks) = chunks.split_at(bundle_len(chunks, room).ok_or(CannotSegment)?);
            let layout = Layout { l3_len: headers.len() - sctp.l3 + payload.len(), ..sctp };
            let segment = Segment { payload, headers, layout, index, offset: 0, is_last: false };
            let mut packet = segment.to_packet(self, pool);
            packet.finish_checksum();
            emit(packet);
            index += 1;
        }
        Ok(())
    }
}

/// The length of the chunks that make the next packet. An AUTH chunk signs all that follows it in
/// its packet, so it starts one, which lasts until the next.
fn bundle_len(chunks: &[u8], room: usize) -> Option<usize> {
    let is_signed = chunks[0] == SCTP_AUTH_CHUNK;
    let mut len = 0;
    while let Some(header) = chunks.get(len..len + 4) {
        let chunk_len = usize::from(read16(header, 2)).next_multiple_of(4).max(4);
        if len > 0 && (header[0] == SCTP_AUTH_CHUNK || !is_signed && len + chunk_len > room) {
            break;
        }
        len += chunk_len;
    }
    (1..=chunks.len()).contains(&len).then_some(len)
}
