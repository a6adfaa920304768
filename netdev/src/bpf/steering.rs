//! The filters that divide a device's frames between two packet sockets.
//!
//! Plain frames go to the socket with a ring. Each other frame goes to the queue of the second, and
//! leaves a [`Note`] of what no socket would tell.

use std::io;
use std::sync::Arc;

use aya::programs::SocketFilter;
use bytemuck::{Pod, Zeroable};
use socket2::Socket;

use super::ring_buffer::RingBuffer;
use super::{Gate, Selection, Shortcut};
use crate::handles::Handles;

pub(crate) const MAX_PLAIN_LEN: usize = 1920;
/// The most frames that the ring is given to hold, but for a few that processors race to add.
pub(crate) const MAX_RING_FRAMES: usize = 1024;
/// The notes that can wait to be read. Each has a header of 8 bytes in the kernel's ring.
pub(crate) const MAX_NOTES: usize = NOTES_SIZE / (size_of::<Note>() + 8).next_multiple_of(8);
const NOTES_SIZE: usize = 256 << 10;
const HEAD_LEN: usize = 64;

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
    notes: RingBuffer,
    pub gate: Arc<Gate>,
}

impl Steering {
    /// `sockets` are the ring's and the queue's. With `shortcut`, the filters keep the frames that take it
    /// from both, once the gate is opened; a new gate is muted until then.
    pub(crate) fn attach(
        sockets: [&Socket; 2],
        selection: Selection,
        shortcut: Option<&Shortcut>,
        handles: &Handles,
    ) -> io::Result<Self> {
        let object = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/steering.o"));
        let mut object = super::load(object)?;
        let gate = Arc::new(Gate::new(&object, selection, handles)?);
        gate.set_muted(shortcut.is_some() && !handles.are_inherited());
        let notes = RingBuffer::new(super::keep_map(&object, "notes", handles)?, NOTES_SIZE)?;
        let names = match shortcut {
            Some(shortcut) => {
                shortcut.lend_maps(&object).map(|()| ["vswitch_ring", "vswitch_queue"])?
            }
            None => ["vswitch_ring_all", "vswitch_queue_all"],
        };
        for (name, socket) in names.into_iter().zip(sockets) {
            let filter: &mut SocketFilter = super::program(&mut object, name);
            filter.load().and_then(|()| filter.attach(socket)).map_err(super::refusal)?;
        }
        Ok(Self { notes, gate })
    }

    #[inline]
    pub(crate) fn next_note(&mut self) -> Option<Note> {
        self.notes.next(bytemuck::pod_read_unaligned)
    }
}
