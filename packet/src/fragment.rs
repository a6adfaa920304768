//! Cutting a reassembled packet into fragments again.

use crate::extensions::extension_header;
use crate::layout::{IPV4_LEN, IPV6_LEN, Layout, Network, extension, read16, write};
use crate::{CannotSegment, Checksum, Packet, Pool};

const FRAGMENT_HEADER_LEN: usize = 8;
pub(crate) const DONT_FRAGMENT: u16 = 0x4000;
const MORE_FRAGMENTS: u16 = 0x2000;

/// How a packet is cut. Offsets count from the start of the frame.
struct Plan {
    layout: Layout,
    /// The length of the headers that every fragment repeats.
    repeated: usize,
    /// For IPv6, the byte that names what follows those headers.
    next_header: Option<usize>,
    /// The amount of data in every fragment but the last.
    size: usize,
}

impl Plan {
    /// `None` if the packet stays whole.
    fn of(packet: &Packet, layout: Layout) -> Option<Self> {
        let mut plan = Self { layout, repeated: layout.l4(), next_header: None, size: 0 };
        if layout.network == Network::Ipv6 {
            plan.find_unfragmentable_part(&packet.bytes()[..layout.end()]);
        }
        let room = usize::from(packet.fragment_size).saturating_sub(plan.header_len() - layout.l3);
        plan.size = (room & !7).max(8);
        let is_cut = packet.fragment_size != 0 && layout.end() - plan.repeated > plan.size;
        (is_cut && plan.header_len() + plan.size <= Pool::MAX_FRAME).then_some(plan)
    }

    /// Finds the headers that routers need to see (RFC 8200, section 4.5).
    fn find_unfragmentable_part(&mut self, frame: &[u8]) {
        let (mut next_header, mut at) = (self.layout.l3 + 6, self.layout.l3 + IPV6_LEN);
        (self.next_header, self.repeated) = (Some(next_header), at);
        while let Some(Some(header)) = extension_header(frame[next_header], &frame[at..]) {
            if matches!(frame[next_header], extension::HOP_BY_HOP | extension::ROUTING) {
                (self.next_header, self.repeated) = (Some(at), at + header.len());
            }
            (next_header, at) = (at, at + header.len());
        }
    }

    fn header_len(&self) -> usize {
        self.repeated + self.next_header.map_or(0, |_| FRAGMENT_HEADER_LEN)
    }

    /// Completes the headers of the fragment whose data begins `offset` bytes into the whole.
    fn finish_headers(&self, frame: &mut [u8], offset: usize, id: u32) {
        let (l3, more) = (self.layout.l3, self.repeated + offset + self.size < self.layout.end());
        if let Some(at) = self.next_header {
            let protocol = std::mem::replace(&mut frame[at], extension::FRAGMENT);
            write::<2>(frame, self.repeated, u16::from(protocol) << 8);
            write::<2>(frame, self.repeated + 2, offset as u16 | u16::from(more));
            write::<4>(frame, self.repeated + 4, id);
        } else {
            let flags = read16(frame, l3 + 6) & DONT_FRAGMENT | (u16::from(more) * MORE_FRAGMENTS);
            write::<2>(frame, l3 + 6, flags | (offset / 8) as u16);
            if offset > 0 {
                blank_uncopied_options(&mut frame[l3 + IPV4_LEN..self.repeated]);
            }
        }
        let (ip_header_len, l3_len) = (self.repeated - l3, frame.len() - l3);
        Layout { ip_header_len, l3_len, ..self.layout }.write_ip_length(frame);
    }
}

/// Overwrites the IPv4 options that belong in the first fragment only.
fn blank_uncopied_options(mut options: &mut [u8]) {
    const NO_OPERATION: u8 = 1;
    const COPIED: u8 = 0x80;
    while let [kind @ 1..=255, len, ..] = *options {
        let len = if kind == NO_OPERATION { 1 } else { usize::from(len).clamp(2, options.len()) };
        let (option, rest) = options.split_at_mut(len);
        if kind & COPIED == 0 {
            option.fill(NO_OPERATION);
        }
        options = rest;
    }
}

impl Packet {
    /// Undoes the reassembly of this extracted packet: emits fragments no longer than
    /// [`Self::fragment_size`], extracted and with its metadata. A packet that fits is copied.
    pub fn fragment(
        &self,
        pool: &mut Pool,
        mut emit: impl FnMut(Box<Packet>),
    ) -> Result<(), CannotSegment> {
        let layout = self.layout.find_ip(self.bytes()).ok_or(CannotSegment)?;
        match (Plan::of(self, layout), self.offload.checksum) {
            (None, _) => {
                let mut copy = pool.duplicate(self);
                copy.fragment_size = 0;
                emit(copy);
            }
            (Some(plan), Checksum::Partial { .. }) => {
                let mut finished = pool.duplicate(self);
                finished.finish_checksum();
                finished.emit_fragments(&plan, pool, emit);
                pool.recycle(finished);
            }
            (Some(plan), _) => self.emit_fragments(&plan, pool, emit),
        }
        Ok(())
    }

    fn emit_fragments(&self, plan: &Plan, pool: &mut Pool, mut emit: impl FnMut(Box<Packet>)) {
        let (headers, data) = self.bytes()[..plan.layout.end()].split_at(plan.repeated);
        for (index, data) in data.chunks(plan.size).enumerate() {
            let mut fragment = pool.take_like(self, plan.header_len() + data.len());
            let frame = fragment.bytes_mut();
            frame[..headers.len()].copy_from_slice(headers);
            frame[plan.header_len()..].copy_from_slice(data);
            plan.finish_headers(frame, index * plan.size, self.fragment_id);
            fragment.extract_again();
            emit(fragment);
        }
    }

    pub(crate) fn longest_fragment(&self) -> Option<usize> {
        let plan = Plan::of(self, self.layout.find_ip(self.bytes())?)?;
        Some(plan.header_len() + plan.size)
    }
}
