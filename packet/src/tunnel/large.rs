//! Segmenting a large frame inside a tunnel that the switch does not terminate.
//!
//! Linux hands a veth such a packet whole, and a NIC's receive offload makes them. If we only
//! forward it, nothing can tell the next device that there is a tunnel, so it is cut here: the
//! inner packet as any other, and each piece gets a copy of the outer headers. What lies between
//! the outer transport header and the inner IP header has no length in it, so its protocol does not
//! matter.

use super::gre;
use crate::key::ip_proto;
use crate::layout::{IPV4_ID, IPV4_LEN, IPV6_LEN, Layout, Network, Transport, read16, write};
use crate::{Checksum, Packet};

/// Room for UDP, Geneve with all its options, and an Ethernet header with tags.
const MAX_TUNNEL_HEADERS: usize = 320;

impl Layout {
    /// The IP packets that this one may carry: those that start in its payload and end with it.
    pub(crate) fn inner_candidates(self, frame: &[u8]) -> impl Iterator<Item = Self> {
        let may_be_tunnel =
            matches!(self.transport, Transport::Udp | Transport::Other) && !self.is_fragment;
        let room = self.l4_range().len().saturating_sub(IPV4_LEN).min(MAX_TUNNEL_HEADERS);
        let ends_with_outer = move |&at: &usize| {
            let len = self.end() - at;
            usize::from(read16(frame, at + 2)) == len
                || usize::from(read16(frame, at + 4)) + IPV6_LEN == len
        };
        (self.l4()..self.l4() + if may_be_tunnel { room } else { 0 })
            .step_by(2)
            .filter(ends_with_outer)
            .filter_map(move |at| Self::of_ip(&frame[..self.end()], at))
            .filter(move |inner| inner.end() == self.end())
    }

    /// Makes the outer headers at this layout give its length, in the piece with this `index`. A
    /// UDP checksum, if there is one, is left partial; returns whether there is one.
    pub(crate) fn fit_outer_lengths(&self, frame: &mut [u8], index: usize) -> bool {
        if self.network == Network::Ipv4 {
            let at = self.l3 + IPV4_ID;
            write::<2>(frame, at, read16(frame, at).wrapping_add(index as u16));
        }
        if self.transport != Transport::Udp {
            self.write_ip_length(frame);
            return false;
        }
        let has_checksum = read16(frame, self.checksum_at()) != 0;
        self.write_lengths(frame);
        if !has_checksum {
            write::<2>(frame, self.checksum_at(), 0u16);
        }
        has_checksum
    }
}

impl Packet {
    /// Whether this extracted frame is a tunnel packet whose inner frame needs segmenting.
    pub(crate) fn has_large_inner_frame(&self) -> bool {
        let Checksum::Partial { start, .. } = self.offload.checksum else { return false };
        self.offload.segment_size != 0
            && self.layout.find_ip(self.bytes()).is_some_and(|ip| ip.l4() != start.into())
    }

    /// Where the inner headers are in the whole frame, as the place of the partial checksum tells.
    #[cold]
    pub(crate) fn inner_layout(&self) -> Option<Layout> {
        let mut candidates = self.layout.find_ip(self.bytes())?.inner_candidates(self.bytes());
        candidates.find(|inner| inner.partial() == Some(self.offload.checksum))
    }

    /// Makes the outer headers fit this segment of `whole`. Its inner checksum is still partial.
    #[cold]
    pub(crate) fn fit_outer_headers(&mut self, whole: &Self, index: usize) {
        let Some(outer) = whole.layout.find_ip(whole.bytes()) else { return };
        self.finish_checksum();
        let frame = self.bytes_mut();
        let outer = Layout { l3_len: frame.len() - outer.l3, ..outer };
        let is_partial = outer.fit_outer_lengths(frame, index);
        if outer.protocol(frame) == Some(ip_proto::GRE) {
            gre::finish_checksum(&mut frame[outer.l4()..], &[]);
        }
        self.offload.checksum =
            outer.partial().filter(|_| is_partial).unwrap_or(Checksum::Verified);
    }
}
