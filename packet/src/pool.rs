//! A thread's spare packets.

use crate::layout::{Layout, MAX_IP_LEN, Transport};
use crate::packet::{HEADROOM, LARGE_BUFFER, MAX_FRAME, Packet};
use crate::{Key, Offload, VlanLimit};

const SMALL_BUFFER: usize = 2048;
/// How many small and large packets are kept.
const MAX_SPARE: [usize; 2] = [1024, 128];

/// Hands out packets without allocating. A packet that is not recycled is simply freed.
#[derive(Debug, Default)]
pub struct Pool {
    #[expect(clippy::vec_box, reason = "packets are handed out in their boxes")]
    spare: [Vec<Box<Packet>>; 2],
}

impl Pool {
    /// The longest frame that a packet can hold.
    pub const MAX_FRAME: usize = MAX_FRAME;

    /// A packet of `len` bytes, at most [`Self::MAX_FRAME`], for the caller to overwrite.
    #[inline]
    pub fn take(&mut self, len: usize) -> Box<Packet> {
        let len = len.min(MAX_FRAME);
        let large = HEADROOM + len > SMALL_BUFFER;
        let mut packet = self.spare[usize::from(large)].pop().unwrap_or_else(|| allocate(large));
        packet.key = Key::ZERO;
        packet.offload = Offload::default();
        (packet.fragment_size, packet.fragment_id, packet.queue) = (0, 0, 0);
        packet.tunnel_options.clear();
        (packet.layout, packet.vlan_limit) = Default::default();
        (packet.head, packet.tail) = (HEADROOM, HEADROOM + len);
        packet
    }

    /// A packet that holds `frame`.
    #[inline]
    pub fn copy_in(&mut self, frame: &[u8]) -> Box<Packet> {
        let frame = &frame[..frame.len().min(MAX_FRAME)];
        let mut packet = self.take(frame.len());
        packet.bytes_mut().copy_from_slice(frame);
        packet
    }

    /// A copy of `original`, with all of its state.
    pub fn duplicate(&mut self, original: &Packet) -> Box<Packet> {
        let mut packet = self.take_like(original, original.bytes().len());
        packet.bytes_mut().copy_from_slice(original.bytes());
        (packet.layout, packet.offload) = (original.layout, original.offload);
        (packet.fragment_size, packet.fragment_id) = (original.fragment_size, original.fragment_id);
        packet
    }

    /// A copy of an extracted IP packet, with zeros added to its payload until the frame has `len` bytes.
    pub fn lengthened(&mut self, original: &Packet, len: usize) -> Box<Packet> {
        let (old, layout) = (original.bytes(), original.layout);
        let mut packet = self.take_like(original, len.min(layout.l3 + MAX_IP_LEN).max(old.len()));
        packet.layout = Layout { l3_len: packet.frame_len() - layout.l3, ..layout };
        let (layout, frame) = (packet.layout, packet.bytes_mut());
        frame.fill(0);
        frame[..old.len()].copy_from_slice(old);
        match layout.transport {
            Transport::Tcp | Transport::Udp => layout.write_lengths(frame),
            _ => layout.write_ip_length(frame),
        }
        packet
    }

    /// A packet of `len` bytes with the key, queue, options and VLAN limit of `original`, not extracted.
    pub fn take_like(&mut self, original: &Packet, len: usize) -> Box<Packet> {
        let mut packet = self.take(len);
        (packet.key, packet.queue) = (original.key, original.queue);
        packet.tunnel_options.clone_from(&original.tunnel_options);
        packet.vlan_limit = original.vlan_limit;
        packet
    }

    /// Makes room for the frame in `packet` to grow to `len` bytes, at most [`Self::MAX_FRAME`].
    #[inline]
    pub(crate) fn reserve(&mut self, packet: &mut Packet, len: usize) {
        if packet.head + len > packet.buffer.len() {
            let mut large = self.take(MAX_FRAME);
            let tail = HEADROOM + packet.bytes().len();
            large.buffer[HEADROOM..tail].copy_from_slice(packet.bytes());
            std::mem::swap(&mut packet.buffer, &mut large.buffer);
            (packet.head, packet.tail) = (HEADROOM, tail);
            self.recycle(large);
        }
    }

    #[inline]
    pub fn recycle(&mut self, packet: Box<Packet>) {
        let class = usize::from(packet.buffer.len() > SMALL_BUFFER);
        if self.spare[class].len() < MAX_SPARE[class] {
            self.spare[class].push(packet);
        }
    }
}

#[cold]
fn allocate(large: bool) -> Box<Packet> {
    Box::new(Packet {
        key: Key::ZERO,
        offload: Offload::default(),
        fragment_size: 0,
        fragment_id: 0,
        queue: 0,
        tunnel_options: Vec::new(),
        layout: Layout::default(),
        vlan_limit: VlanLimit::default(),
        buffer: vec![0; if large { LARGE_BUFFER } else { SMALL_BUFFER }].into(),
        head: 0,
        tail: 0,
    })
}
