//! The filters that divide a device's frames between two packet sockets.
//!
//! Plain frames go to the socket with a ring. Each other frame goes to the queue of the second, and
//! leaves a [`Note`] of what no socket would tell.

use std::io;

use aya::maps::{Array, MapData, RingBuf};
use aya::programs::SocketFilter;
use bytemuck::{Pod, Zeroable};
use socket2::Socket;

use crate::error::os_error;

pub(crate) const MAX_PLAIN_LEN: usize = 1920;
/// The notes that can wait to be read. Each has a header of 8 bytes in the kernel's ring.
pub(crate) const MAX_NOTES: usize = (256 << 10) / (size_of::<Note>() + 8).next_multiple_of(8);
const HEAD_LEN: usize = 64;

/// The places in `struct state`.
const LOST: usize = 1;
const ONLY_FROM: usize = 2;
const WANTS_MARKS: usize = 3;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Selection {
    /// Take only the frames that came in by the device with this index.
    pub only_from: Option<u32>,
    /// Whether a frame's mark matters.
    pub wants_marks: bool,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Note {
    /// How many frames the ring had been given before this one. It wraps around.
    pub ring_frames: u32,
    len: u32,
    pub mark: u32,
    pub gso_size: u32,
    /// The number of segments, or 0 if a virtual machine left them uncounted.
    pub gso_segs: u32,
    head: [u32; HEAD_LEN / 4],
}

impl Note {
    pub(crate) fn describes(&self, frame: &[u8]) -> bool {
        self.len as usize == frame.len()
            && bytemuck::bytes_of(&self.head).starts_with(&frame[..frame.len().min(HEAD_LEN)])
    }
}

pub(crate) struct Steering {
    notes: RingBuf<MapData>,
    state: Array<MapData, [u32; 4]>,
    lost: u32,
}

impl Steering {
    pub(crate) fn attach(ring: &Socket, queue: &Socket, selection: Selection) -> io::Result<Self> {
        let object = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/steering.o"));
        let mut object = super::load(object)?;
        let mut steering = Self {
            notes: super::take_map(&mut object, "notes")?,
            state: super::take_map(&mut object, "states")?,
            lost: 0,
        };
        let mut state = [0; 4];
        state[ONLY_FROM] = selection.only_from.unwrap_or(0);
        state[WANTS_MARKS] = selection.wants_marks.into();
        steering.state.set(0, state, 0).map_err(os_error)?;
        for (name, socket) in [("vswitch_ring", ring), ("vswitch_queue", queue)] {
            let filter: &mut SocketFilter = super::program(&mut object, name);
            filter.load().and_then(|()| filter.attach(socket)).map_err(super::refusal)?;
        }
        Ok(steering)
    }

    #[inline]
    pub(crate) fn next_note(&mut self) -> Option<Note> {
        self.notes.next().map(|bytes| bytemuck::pod_read_unaligned(&bytes))
    }

    /// How many frames were dropped since the last call, for want of room for their notes.
    pub(crate) fn take_lost(&mut self) -> u32 {
        let total = self.state.get(&0, 0).map_or(self.lost, |state| state[LOST]);
        total.wrapping_sub(std::mem::replace(&mut self.lost, total))
    }
}
