//! Joining consecutive TCP segments into one large frame, which costs the switch and the receiver
//! about as much as a single segment does.
//!
//! Segments are joined only if [`Packet::segment`] would give them back byte for byte, so nothing
//! that a flow could match on is lost. The large frame's checksum is partial, which receivers
//! trust, so every segment's own is checked on the way in.

use crate::layout::{
    IPV4_CHECKSUM, IPV4_ID, IPV6_LEN, Layout, MAX_IP_LEN, Network, Transport, read, read16, tcp,
};
use crate::{Checksum, Packet, Pool, key};

/// Joins each run of extracted packets that are consecutive segments with the same metadata.
pub fn coalesce(packets: &mut Vec<Box<Packet>>, pool: &mut Pool) {
    let metadata = ..key::HEADER_WORDS.start;
    let mut kept = 0;
    for index in 1..packets.len() {
        let [run, next] = packets.get_disjoint_mut([kept, index]).expect("kept is before index");
        let joined = next.layout.transport == Transport::Tcp
            && (next.offload.segment_size, next.fragment_size) == (0, 0)
            && run.key.0[metadata] == next.key.0[metadata]
            && run.append_segment(next.bytes(), next.offload.checksum, pool);
        if !joined {
            kept += 1;
            packets.swap(kept, index);
        }
    }
    packets.drain(packets.len().min(kept + 1)..).for_each(|packet| pool.recycle(packet));
}

impl Packet {
    /// Appends the payload of `next` if it is the segment that follows this extracted packet.
    pub(crate) fn append_segment(
        &mut self,
        next: &[u8],
        checksum: Checksum,
        pool: &mut Pool,
    ) -> bool {
        let Some((header_len, size)) = self.joinable_lengths() else { return false };
        let payload = next.get(header_len..).unwrap_or_default();
        let next_layout =
            Layout { l3_len: next.len().saturating_sub(self.layout.l3), ..self.layout };
        let joins = (1..=size).contains(&payload.len())
            && self.layout.l3_len + payload.len() <= MAX_IP_LEN
            && self.bytes().len() + payload.len() <= Pool::MAX_FRAME
            && self.is_continued_by(next, header_len, size)
            && (checksum != Checksum::Unverified
                || next_layout.checksums_are_valid(&next[next_layout.l3..next_layout.end()]))
            && self.verify_checksum();
        let Some(partial) = self.layout.partial().filter(|_| joins) else { return false };

        pool.reserve(self, self.bytes().len() + payload.len());
        self.buffer[self.tail..][..payload.len()].copy_from_slice(payload);
        self.tail += payload.len();
        self.layout.l3_len += payload.len();
        let (layout, flags) = (self.layout, self.layout.l4() + tcp::FLAGS);
        self.bytes_mut()[flags] = next[flags];
        self.key.set_masked(key::TCP_FLAGS, next[flags].into(), 0xff);
        layout.write_lengths(self.bytes_mut());
        (self.offload.checksum, self.offload.segment_size) = (partial, size as u16);
        true
    }

    /// The length of the headers and of a segment's payload, if more segments could follow.
    fn joinable_lengths(&self) -> Option<(usize, usize)> {
        let (layout, frame) = (&self.layout, self.bytes());
        let header_len = layout.payload(frame).filter(|_| layout.transport == Transport::Tcp)?;
        let len = frame.len() - header_len;
        let size =
            if self.offload.segment_size == 0 { len } else { self.offload.segment_size.into() };
        let can_grow = frame[layout.l4() + tcp::FLAGS] & !tcp::ECE == tcp::ACK
            && layout.end() == frame.len()
            && self.fragment_size == 0
            && len > 0
            && len.is_multiple_of(size);
        can_grow.then_some((header_len, size))
    }

    /// Whether `next` has the headers that segmentation would give the following segment.
    fn is_continued_by(&self, next: &[u8], header_len: usize, size: usize) -> bool {
        let (frame, l3, l4) = (self.bytes(), self.layout.l3, self.layout.l4());
        let same = |from: usize, to: usize| frame[from..to] == next[from..to];
        let len = frame.len() - header_len;
        let ip_follows = if self.layout.network == Network::Ipv4 {
            let id = read16(frame, l3 + IPV4_ID).wrapping_add((len / size) as u16);
            same(0, l3 + 2)
                && usize::from(read16(next, l3 + 2)) == next.len() - l3
                && read16(next, l3 + IPV4_ID) == id
                && same(l3 + 6, l3 + IPV4_CHECKSUM)
                && same(l3 + 12, l4 + tcp::SEQUENCE)
        } else {
            same(0, l3 + 4)
                && usize::from(read16(next, l3 + 4)) + IPV6_LEN == next.len() - l3
                && same(l3 + 6, l4 + tcp::SEQUENCE)
        };
        let sequence = |frame| read::<4>(frame, l4 + tcp::SEQUENCE) as u32;
        let (flags, checksum) = (l4 + tcp::FLAGS, self.layout.checksum_at());
        ip_follows
            && sequence(next) == sequence(frame).wrapping_add(len as u32)
            && same(l4 + 8, flags)
            && next[flags] & !(tcp::PSH | tcp::FIN) == frame[flags]
            && same(flags + 1, checksum)
            && same(checksum + 2, header_len)
    }
}
