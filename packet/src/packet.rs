//! A frame, with the state that travels with it.

use crate::Key;

/// Room in front of a received frame, enough for tags and a tunnel header with options.
pub(crate) const HEADROOM: usize = 384;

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

/// An Ethernet frame that owns its bytes. It is large, so it travels in a `Box`.
#[derive(Debug)]
pub struct Packet {
    pub key: Key,
    pub offload: Offload,
    /// The Geneve options that the frame came with or leaves with, as on the wire.
    pub tunnel_options: Vec<u8>,
    pub(crate) buffer: Box<[u8]>,
    pub(crate) head: usize,
    pub(crate) tail: usize,
}

impl Packet {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.head..self.tail]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[self.head..self.tail]
    }

    /// Shortens the frame to at most `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        self.tail = self.tail.min(self.head + len);
    }
}
