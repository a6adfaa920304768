//! A frame, with the state that travels with it.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use crate::layout::{Layout, Network};
use crate::{Key, key};

/// The longest frame: a full IP datagram behind link and tunnel headers.
pub(crate) const MAX_FRAME: usize = 65536 + 512;
/// Room in front of a received frame, enough for tags and a tunnel header with options.
pub(crate) const HEADROOM: usize = 384;
/// The size of a buffer that holds any frame.
pub(crate) const LARGE_BUFFER: usize = HEADROOM + MAX_FRAME;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the frame would be too long")]
pub struct TooLong;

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

/// The checksum and segmentation work that the sender left to a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offload {
    pub checksum: Checksum,
    /// If not 0, this is a large frame (TSO or GSO), which goes on the wire as segments with this
    /// much TCP or UDP payload each.
    pub segment_size: u16,
}

/// How many VLAN tags are looked through. Behind that many, a further tag is the Ethernet type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VlanLimit {
    #[default]
    One = 1,
    Two = 2,
}

/// An Ethernet frame that owns its bytes. It is large, so it travels in a `Box`.
#[derive(Debug)]
pub struct Packet {
    pub key: Key,
    pub offload: Offload,
    /// If not 0, the packet was reassembled, and this is the IP length of its longest fragment.
    pub fragment_size: u16,
    /// The identification in the fragment headers that IPv6 reassembly removed.
    pub fragment_id: u32,
    /// The number of the queue that it is to leave by, plus one. 0 leaves that to the port.
    pub queue: u16,
    pub(crate) tunnel_options: Vec<u8>,
    pub(crate) layout: Layout,
    pub(crate) vlan_limit: VlanLimit,
    pub(crate) buffer: Box<[u8]>,
    pub(crate) head: usize,
    pub(crate) tail: usize,
}

impl Packet {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.head..self.tail]
    }

    /// The length of [`Self::bytes`].
    #[inline]
    pub fn frame_len(&self) -> usize {
        self.tail - self.head
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[self.head..self.tail]
    }

    /// The frame with `prefix` in front of it, for a device that wants both in one piece.
    #[inline]
    pub fn behind<const N: usize>(&mut self, prefix: [u8; N]) -> &[u8] {
        if self.head < N {
            self.move_to_large_buffer(HEADROOM);
        }
        let bytes = &mut self.buffer[self.head - N..self.tail];
        bytes[..N].copy_from_slice(&prefix);
        bytes
    }

    /// Where the IP or ARP header is, if the packet has a sound one.
    #[inline]
    pub fn l3_offset(&self) -> Option<usize> {
        (self.layout.is_ip() || self.layout.network == Network::Arp).then_some(self.layout.l3)
    }

    /// Where an IP packet's payload is: its transport header, or a later fragment's data.
    #[inline]
    pub fn l4_offset(&self) -> Option<usize> {
        self.layout.is_ip().then(|| self.layout.l4())
    }

    /// The bytes from [`Self::l4_offset`] on, without Ethernet padding; none if it is not IP.
    #[inline]
    pub fn l4(&self) -> &[u8] {
        let range = self.layout.l4_range();
        &self.buffer[self.head + range.start..self.head + range.end]
    }

    #[inline]
    pub fn l4_mut(&mut self) -> &mut [u8] {
        let range = self.layout.l4_range();
        &mut self.bytes_mut()[range]
    }

    /// Shortens the frame to at most `len` bytes. If that cuts more than padding, the key stays,
    /// but the frame counts as having no headers until it is extracted again.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.tail = self.tail.min(self.head.saturating_add(len));
        if len < self.layout.end() {
            self.layout = Layout::default();
        }
    }

    /// The Geneve options that the frame came with or leaves with, as on the wire.
    #[inline]
    pub fn tunnel_options(&self) -> &[u8] {
        &self.tunnel_options
    }

    /// Replaces the options, and their digest in the key.
    #[inline]
    pub fn set_tunnel_options(&mut self, options: &[u8]) {
        options.clone_into(&mut self.tunnel_options);
        self.key.set(key::TUN_OPTIONS, options_digest(options).into());
    }

    /// Opens a gap of `len` bytes at `at`, and returns it. The caller must update the layout.
    #[inline]
    pub(crate) fn insert(&mut self, at: usize, len: usize) -> Result<&mut [u8], TooLong> {
        if self.bytes().len() + len > MAX_FRAME {
            return Err(TooLong);
        }
        if let Checksum::Partial { start, .. } = &mut self.offload.checksum {
            *start = u16::try_from(usize::from(*start) + len).map_err(|_| TooLong)?;
        }
        if self.head < len {
            self.move_to_large_buffer(HEADROOM + len);
        }
        self.buffer.copy_within(self.head..self.head + at, self.head - len);
        self.head -= len;
        Ok(&mut self.bytes_mut()[at..at + len])
    }

    /// Takes out `len` bytes at `at`. The caller must update the layout.
    #[inline]
    pub(crate) fn remove(&mut self, at: usize, len: usize) {
        self.buffer.copy_within(self.head..self.head + at, self.head + len);
        self.head += len;
        if let Checksum::Partial { start, offset } = self.offload.checksum {
            self.offload.checksum = match usize::from(start).checked_sub(at + len) {
                Some(behind) => Checksum::Partial { start: (at + behind) as u16, offset },
                None => Checksum::Unverified,
            };
        }
    }

    #[cold]
    fn move_to_large_buffer(&mut self, head: usize) {
        let (mut buffer, tail) = (vec![0; LARGE_BUFFER], head + self.bytes().len());
        buffer[head..tail].copy_from_slice(self.bytes());
        (self.buffer, self.head, self.tail) = (buffer.into(), head, tail);
    }
}

/// The value of [`key::TUN_OPTIONS`] for `options`. The hash has a secret key, so that a sender
/// cannot make up options that pass for others.
#[inline]
pub fn options_digest(options: &[u8]) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    if options.is_empty() { 0 } else { HASHER.hash_one(options).max(1) }
}
