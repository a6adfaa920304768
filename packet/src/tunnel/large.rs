//! Tunnel packets of others, whose inner frames stand for several.
//!
//! Linux hands a veth such a packet whole. If we only forward it, nothing can tell the next device
//! that there is a tunnel, so it is cut here: the inner frame as any other, and each piece gets a
//! copy of the outer headers.

use super::header::{HEADER_LEN, Header, Kind};
use crate::layout::{IPV4_ID, Layout, Network, Transport, read16, write};
use crate::{Checksum, Packet};

impl Packet {
    /// Whether this extracted frame is large inside a UDP tunnel, and so cannot leave whole.
    #[inline]
    pub fn is_large_inside(&self) -> bool {
        self.offload.segment_size != 0
            && self.layout.transport == Transport::Udp
            && self.inner_is_partial()
    }

    /// Where the inner headers are in the whole frame. The UDP port does not tell the kind of
    /// tunnel, but the place of the partial checksum does.
    #[cold]
    pub(crate) fn inner_layout(&self) -> Option<Layout> {
        let (frame, payload) =
            (&self.bytes()[..self.layout.end()], self.layout.payload(self.bytes())?);
        let geneve = Header::parse(Kind::Geneve, &frame[payload..]).map(|header| header.len);
        geneve.into_iter().chain([HEADER_LEN]).find_map(|header_len| {
            let inner = Layout::of(frame.get(payload + header_len..)?);
            let inner = Layout { l3: payload + header_len + inner.l3, ..inner };
            let fits = inner.is_ip() && inner.end() == frame.len();
            (fits && inner.partial() == Some(self.offload.checksum)).then_some(inner)
        })
    }

    /// Makes the outer headers fit this segment, whose inner checksum is still partial.
    #[cold]
    pub(crate) fn fit_outer_headers(&mut self, index: usize) {
        self.finish_checksum();
        let (outer, frame) = (self.layout, self.bytes_mut());
        if outer.network == Network::Ipv4 {
            let at = outer.l3 + IPV4_ID;
            write::<2>(frame, at, read16(frame, at).wrapping_add(index as u16));
        }
        let has_checksum = read16(frame, outer.checksum_at()) != 0;
        outer.write_lengths(frame);
        if has_checksum {
            self.offload.checksum = outer.partial().unwrap_or_default();
        } else {
            write::<2>(frame, outer.checksum_at(), 0u16);
            self.offload.checksum = Checksum::Verified;
        }
    }
}
