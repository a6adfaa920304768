//! Cutting a large TCP or UDP frame (TSO or GSO) into the segments that go on the wire.

use crate::layout::{IPV4_ID, Layout, Network, Transport, read, read16, tcp, write};
use crate::{Checksum, Packet, Pool, checksum, key};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the frame's headers do not allow it to be cut up")]
pub struct CannotSegment;

/// One of the frames that a large one stands for, not yet copied out of it.
#[derive(Clone, Copy, Debug)]
pub struct Segment<'a> {
    pub payload: &'a [u8],
    /// The large frame's headers.
    pub(crate) headers: &'a [u8],
    pub(crate) layout: Layout,
    pub(crate) index: usize,
    /// The amount of payload in the segments before this one.
    pub(crate) offset: usize,
    pub(crate) is_last: bool,
}

impl Segment<'_> {
    /// Appends the headers that go in front of the payload, with complete checksums.
    pub fn append_headers(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(self.headers);
        let (layout, headers) = (&self.layout, &mut out[start..]);
        self.fix_headers(headers);
        let sum = checksum::sum(&headers[layout.l4()..]) + checksum::sum(self.payload);
        write::<2>(headers, layout.checksum_at(), layout.transport.checksum(sum));
    }

    /// Turns a copy of the large frame's headers into this segment's, with a partial checksum.
    fn fix_headers(&self, headers: &mut [u8]) {
        let (layout, l4) = (&self.layout, self.layout.l4());
        if layout.network == Network::Ipv4 {
            let at = layout.l3 + IPV4_ID;
            write::<2>(headers, at, read16(headers, at).wrapping_add(self.index as u16));
        }
        if layout.transport == Transport::Tcp {
            let at = l4 + tcp::SEQUENCE;
            write::<4>(headers, at, read::<4>(headers, at) + self.offset as u64);
            if self.index > 0 {
                headers[l4 + tcp::FLAGS] &= !tcp::CWR;
            }
            if !self.is_last {
                headers[l4 + tcp::FLAGS] &= !(tcp::FIN | tcp::PSH);
            }
        }
        layout.write_lengths(headers);
    }

    /// Fills `frame`, which has this segment's length.
    pub(crate) fn write_to(&self, frame: &mut [u8]) {
        let (headers, payload) = frame.split_at_mut(self.headers.len());
        headers.copy_from_slice(self.headers);
        payload.copy_from_slice(self.payload);
        self.fix_headers(headers);
    }

    pub(crate) fn to_packet(self, whole: &Packet, pool: &mut Pool) -> Box<Packet> {
        let mut packet = pool.take_like(whole, self.layout.end());
        self.write_to(packet.bytes_mut());
        packet.layout = Layout { l3_len: self.layout.end() - whole.layout.l3, ..whole.layout };
        packet.offload.checksum = self.layout.partial().unwrap_or_default();
        if packet.layout.transport == Transport::Tcp {
            packet.key.set(key::TCP_FLAGS, read16(packet.l4(), tcp::FLAGS - 1).into());
        } else if whole.has_large_inner_frame() {
            packet.fit_outer_headers(whole, self.index);
        }
        packet
    }
}

impl Packet {
    /// Whether this extracted large frame is plain TCP or UDP with a partial checksum, which is all
    /// that a device can be asked to cut.
    #[inline]
    pub fn suits_segmentation_offload(&self) -> bool {
        matches!(self.layout.transport, Transport::Tcp | Transport::Udp)
            && self.layout.partial() == Some(self.offload.checksum)
    }

    /// Emits the frames that this extracted one stands for. They have its metadata, and partial
    /// checksums.
    pub fn segment(
        &self,
        pool: &mut Pool,
        mut emit: impl FnMut(Box<Packet>),
    ) -> Result<(), CannotSegment> {
        self.cut()?.for_each(|segment| emit(segment.to_packet(self, pool)));
        Ok(())
    }

    /// The same frames, for a caller that can send them without copying their payload. That is not
    /// possible inside a tunnel, whose checksum covers the inner one.
    pub fn segments(&self) -> Result<impl Iterator<Item = Segment<'_>>, CannotSegment> {
        if self.has_large_inner_frame() { Err(CannotSegment) } else { self.cut() }
    }

    fn cut(&self) -> Result<impl Iterator<Item = Segment<'_>>, CannotSegment> {
        let (layout, header_len) = self.segmentable().ok_or(CannotSegment)?;
        let (headers, payload) = self.bytes()[..layout.end()].split_at(header_len);
        let size = usize::from(self.offload.segment_size);
        let count = payload.len().div_ceil(size).max(1);
        Ok((0..count).map(move |index| {
            let offset = index * size;
            let payload = &payload[offset..payload.len().min(offset + size)];
            let layout = Layout { l3_len: header_len - layout.l3 + payload.len(), ..layout };
            Segment { payload, headers, layout, index, offset, is_last: index + 1 == count }
        }))
    }

    /// The length of the longest frame that this one becomes, when segmented or fragmented again.
    #[inline]
    pub fn wire_len(&self) -> usize {
        if self.offload.segment_size == 0 && self.fragment_size == 0 {
            return self.frame_len();
        }
        self.longest_piece().unwrap_or(self.frame_len())
    }

    fn longest_piece(&self) -> Option<usize> {
        let Some((layout, header_len)) = self.segmentable() else { return self.longest_fragment() };
        Some(layout.end().min(header_len + usize::from(self.offload.segment_size)))
    }

    /// The layout of the packet to cut, and the length of the headers that every segment repeats.
    fn segmentable(&self) -> Option<(Layout, usize)> {
        let layout = match self.has_large_inner_frame() {
            true => self.inner_layout()?,
            false => self.layout.find_ip(self.bytes())?,
        };
        let (checksum, partial) = (self.offload.checksum, layout.partial()?);
        let is_misplaced = matches!(checksum, Checksum::Partial { .. }) && checksum != partial;
        let header_len = layout.payload(self.bytes())?;
        (self.offload.segment_size != 0 && !is_misplaced).then_some((layout, header_len))
    }
}
