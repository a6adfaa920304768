//! Checksums that a sender left undone, or that have yet to be checked.

use crate::layout::{IPV4_LEN, Layout, Network, Transport, read, read16, write};
use crate::{Packet, checksum};

/// What is known about the transport checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Checksum {
    /// Complete, but it may be wrong.
    #[default]
    Unverified,
    /// Complete and known to be right.
    Verified,
    /// Left to hardware: the field at `start + offset` holds the pseudo-header's sum, and the
    /// bytes from `start` on have yet to be added.
    Partial { start: u16, offset: u16 },
}

/// Work that the sender left undone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offload {
    pub checksum: Checksum,
    /// If not 0, the frame stands for several, each with this much TCP or UDP payload.
    pub segment_size: u16,
}

impl Layout {
    /// The state of a frame whose transport checksum is left undone.
    pub(crate) fn partial(&self) -> Option<Checksum> {
        let offset = self.transport.checksum_offset() as u16;
        Some(Checksum::Partial { start: self.l4().try_into().ok()?, offset })
    }

    /// Whether the checksum field holds what a sender puts there for hardware to go on from.
    #[inline]
    pub(crate) fn looks_partial(&self, frame: &[u8]) -> bool {
        match self.transport {
            _ if self.is_fragment => false,
            Transport::Other | Transport::Icmp => false,
            Transport::Sctp => read::<4>(frame, self.checksum_at()) == 0,
            _ => read16(frame, self.checksum_at()) == checksum::fold(self.pseudo_header(frame)),
        }
    }

    #[inline(always)]
    pub(crate) fn ip_checksum_is_right(&self, frame: &[u8]) -> bool {
        let header = &frame[self.l3..self.l4()];
        // A length that is known when compiling turns the sum's loops into a few additions.
        let usual = <&[u8; IPV4_LEN]>::try_from(header);
        self.network != Network::Ipv4
            || usual.map_or_else(|_| checksum::of(header), |header| checksum::of(header)) == 0
    }

    /// For a packet that is not a fragment.
    #[inline(always)]
    pub(crate) fn transport_checksum_is_right(&self, frame: &[u8]) -> bool {
        let l4 = &frame[self.l4_range()];
        match self.transport {
            Transport::Other => true,
            Transport::Udp if read16(frame, self.checksum_at()) == 0 => true,
            Transport::Sctp => read::<4>(frame, self.checksum_at()) == checksum::sctp(l4).into(),
            Transport::Icmp => checksum::of(l4) == 0,
            _ => checksum::fold(self.pseudo_header(frame) + checksum::sum(l4)) == 0xffff,
        }
    }
}

impl Packet {
    /// Completes a partial checksum. One that lies outside the frame is left unverified.
    #[inline]
    pub fn finish_checksum(&mut self) {
        if let Checksum::Partial { start, offset } = self.offload.checksum {
            let finished = self.finish_checksum_at(start.into(), offset.into());
            self.offload.checksum = finished.map_or(Checksum::Unverified, |()| Checksum::Verified);
        }
    }

    pub(crate) fn finish_checksum_at(&mut self, start: usize, offset: usize) -> Option<()> {
        let end = if self.layout.is_ip() { self.layout.end() } else { self.bytes().len() };
        let covered = self.bytes_mut().get_mut(start..end)?;
        // Only the offset tells the protocol, which may be hidden behind labels or a tunnel.
        if offset == Transport::Sctp.checksum_offset() {
            covered.get(offset..offset + 4)?;
            write::<4>(covered, offset, checksum::sctp(covered));
        } else {
            covered.get(offset..offset + 2)?;
            let sum = checksum::of(covered);
            let is_udp = offset == Transport::Udp.checksum_offset();
            write::<2>(covered, offset, if is_udp { checksum::for_udp(sum) } else { sum });
        }
        Some(())
    }

    /// Whether the IPv4 header's checksum and the transport's are right, as far as the packet has
    /// them. A fragment's transport checksum cannot be checked.
    #[inline]
    pub fn verify_checksum(&mut self) -> bool {
        self.offload.checksum != Checksum::Unverified || self.verify_unverified()
    }

    #[inline]
    fn verify_unverified(&mut self) -> bool {
        let (layout, frame) = (&self.layout, self.bytes());
        if !layout.ip_checksum_is_right(frame) {
            return false;
        }
        if layout.is_fragment || layout.transport == Transport::Other {
            return true;
        }
        let is_right = layout.transport_checksum_is_right(frame);
        if is_right {
            self.offload.checksum = Checksum::Verified;
        }
        is_right
    }

    /// Recognises a partial checksum in a frame that came without its offload state, and that need
    /// not have been extracted. Mistaking a right checksum for one is harmless, since finishing it
    /// gives the same value.
    pub fn detect_partial_checksum(&mut self) {
        self.detect_partial_in(Layout::of(self.bytes()));
    }

    #[inline]
    pub(crate) fn detect_partial_in(&mut self, layout: Layout) {
        if layout.looks_partial(self.bytes()) {
            self.offload.checksum = layout.partial().unwrap_or_default();
        }
    }

    /// Whether the partial checksum is the transport header's, rather than one further in.
    #[inline(always)]
    pub(crate) fn transport_is_partial(&self) -> bool {
        let l4 = self.layout.l4();
        matches!(self.offload.checksum, Checksum::Partial { start, .. } if usize::from(start) == l4)
    }
}
