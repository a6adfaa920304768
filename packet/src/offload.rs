//! Checksums that a sender left undone, or that have yet to be checked.

use crate::checksum::LittleEndianSum;
use crate::layout::{IPV4_LEN, Layout, Network, Transport, read, read16, write};
use crate::{Checksum, Packet, checksum};

impl Layout {
    /// The [`Checksum::Partial`] that points at this layout's transport checksum.
    pub(crate) fn partial(&self) -> Option<Checksum> {
        let offset = self.transport.checksum_offset() as u16;
        Some(Checksum::Partial { start: self.l4().try_into().ok()?, offset })
    }

    /// Whether the checksum field holds what checksum offload starts from: the pseudo-header's sum,
    /// or zero for SCTP.
    #[inline]
    pub(crate) fn looks_partial(&self, frame: &[u8]) -> bool {
        match self.transport {
            _ if self.is_fragment => false,
            Transport::Other | Transport::Icmp => false,
            Transport::Sctp => read::<4>(frame, self.checksum_at()) == 0,
            _ => read16(frame, self.checksum_at()) == checksum::fold(self.pseudo_header(frame)),
        }
    }

    /// Whether the checksums of an IP packet are right, as far as they can be checked.
    #[inline(always)]
    pub(crate) fn checksums_are_valid(&self, ip: &[u8]) -> bool {
        let (header, l4) = ip.split_at(self.ip_header_len);
        // A length that is known when compiling turns the sum's loops into a few additions.
        let header_is_valid = match <&[u8; IPV4_LEN]>::try_from(header) {
            Ok(usual) => LittleEndianSum::of(usual).is_valid(),
            Err(_) => self.network != Network::Ipv4 || LittleEndianSum::of(header).is_valid(),
        };
        let pseudo_header = match self.transport {
            _ if !header_is_valid => return false,
            _ if self.is_fragment => return true,
            Transport::Udp if read16(l4, Transport::Udp.checksum_offset()) == 0 => return true,
            Transport::Tcp | Transport::Udp | Transport::Icmpv6 => self.pseudo_header_le(ip),
            Transport::Icmp => LittleEndianSum::number(0),
            Transport::Sctp => return read::<4>(l4, 8) == checksum::sctp(l4).into(),
            Transport::Other => return true,
        };
        (pseudo_header + LittleEndianSum::of(l4)).is_valid()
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
    #[inline(always)]
    pub fn verify_checksum(&mut self) -> bool {
        self.offload.checksum != Checksum::Unverified || self.verify_unverified()
    }

    #[inline(always)]
    fn verify_unverified(&mut self) -> bool {
        let layout = &self.layout;
        let ip = || &self.buffer[self.head + layout.l3..][..layout.l3_len];
        let is_valid = !layout.is_ip() || layout.checksums_are_valid(ip());
        if is_valid && !layout.is_fragment && layout.transport != Transport::Other {
            self.offload.checksum = Checksum::Verified;
        }
        is_valid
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
