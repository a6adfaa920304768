//! The tc program of a kernel tunnel device, which hands the daemon what does not take the shortcut.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aya::programs::SchedClassifier;
use bytemuck::{Pod, Zeroable};
use vswitch_dataplane::shortcut::Tunnel;

use super::ring_buffer::RingBuffer;
use super::{Gate, Selection, Shortcut};
use crate::handles::Handles;

const RING_SIZE: usize = 16 << 20;

/// What comes before a frame in the ring.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Arrival {
    pub tunnel: Tunnel,
    len: u32,
    pub mark: u32,
    pub gso_size: u32,
    pub gso_segs: u32,
    /// The VLAN tag that the kernel has taken out, or zeros.
    pub tag: [u8; 4],
    options: [u8; 252],
}

impl Arrival {
    pub(crate) fn options(&self) -> &[u8] {
        self.options.get(..self.tunnel.options_len.into()).unwrap_or_default()
    }
}

pub(crate) struct Arrivals {
    ring: RingBuffer,
    pub gate: Gate,
}

impl Arrivals {
    pub(crate) const HANDLE: &str = "arrivals";

    /// Also returns the program.
    pub(crate) fn load(shortcut: &Shortcut, handles: &Handles) -> io::Result<(Self, OwnedFd)> {
        let mut object =
            super::load(aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/tunnel.o")))?;
        shortcut.lend_maps(&object)?;
        let gate = Gate::new(&object, Selection { only_from: None, wants_marks: true }, handles)?;
        let ring = RingBuffer::new(super::keep_map(&object, Self::HANDLE, handles)?, RING_SIZE)?;
        let program: &mut SchedClassifier = super::program(&mut object, "vswitch_tunnel");
        program.load().map_err(super::refusal)?;
        let program = super::descriptor(&object, "vswitch_tunnel").try_clone_to_owned()?;
        Ok((Self { ring, gate }, program))
    }

    /// Shows `read` the next frame, or none if that was too long for the ring.
    pub(crate) fn next<T>(&mut self, read: impl FnOnce(&Arrival, Option<&[u8]>) -> T) -> Option<T> {
        self.ring.next(|record| {
            let (arrival, room) = record.split_at(size_of::<Arrival>());
            let arrival: &Arrival = bytemuck::from_bytes(arrival);
            read(arrival, room.get(..arrival.len as usize))
        })
    }
}

impl AsFd for Arrivals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
