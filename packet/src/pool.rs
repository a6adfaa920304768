//! A thread's spare packets.

use crate::packet::{HEADROOM, Packet};
use crate::{Key, Offload};

const SMALL: usize = 2048;
const LARGE: usize = HEADROOM + Pool::MAX_FRAME;
const MAX_SPARE: [usize; 2] = [1024, 128];

/// Hands out packets without allocating. A packet that is not recycled is simply freed.
#[derive(Debug, Default)]
pub struct Pool {
    #[expect(clippy::vec_box, reason = "packets are handed out in their boxes")]
    spare: [Vec<Box<Packet>>; 2],
}

impl Pool {
    /// The longest frame: a full IP datagram behind link and tunnel headers.
    pub const MAX_FRAME: usize = 65536 + 512;

    /// A packet of `len` bytes, at most [`Self::MAX_FRAME`], for the caller to overwrite.
    pub fn take(&mut self, len: usize) -> Box<Packet> {
        let large = HEADROOM + len > SMALL;
        let mut packet = self.spare[usize::from(large)].pop().unwrap_or_else(|| {
            Box::new(Packet {
                key: Key::ZERO,
                offload: Offload::default(),
                tunnel_options: Vec::new(),
                buffer: vec![0; if large { LARGE } else { SMALL }].into(),
                head: 0,
                tail: 0,
            })
        });
        packet.key = Key::ZERO;
        packet.offload = Offload::default();
        packet.tunnel_options.clear();
        (packet.head, packet.tail) = (HEADROOM, HEADROOM + len.min(Self::MAX_FRAME));
        packet
    }

    /// A packet that holds `frame`.
    pub fn copy_in(&mut self, frame: &[u8]) -> Box<Packet> {
        let frame = &frame[..frame.len().min(Self::MAX_FRAME)];
        let mut packet = self.take(frame.len());
        packet.bytes_mut().copy_from_slice(frame);
        packet
    }

    pub fn recycle(&mut self, packet: Box<Packet>) {
        let class = usize::from(packet.buffer.len() > SMALL);
        if self.spare[class].len() < MAX_SPARE[class] {
            self.spare[class].push(packet);
        }
    }
}
