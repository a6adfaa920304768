//! Receiving from a device, through two packet sockets.
//!
//! A ring is the quick way to read small frames, but it must never be offered a large one: where
//! the kernel cannot describe a frame's offloads it drops the frame, and many kernels then leave the
//! ring stuck for good. So BPF filters give the ring plain frames only. All others wait in the queue
//! of a second socket, and each leaves a note of its place among the ring's frames, which keeps the
//! two in order.
//!
//! A note is written just before its frame is queued. So the frame of a note may still be on its way,
//! or may have found no room, and frames from several processors may swap places.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use socket2::Socket;
use vswitch_dataplane::shortcut::Entrance;
use vswitch_dataplane::{BATCH, Batch, DropReason, Drops, RxQueue};
use vswitch_packet::Pool;

use super::queue::Queue;
use super::ring::{Ring, SLOTS};
use crate::bpf::steering::{MAX_NOTES, Note, Steering};
use crate::bpf::{Gate, Selection, Shortcut};
use crate::device::Claim;
use crate::handles::{Handles, decode_position, encode_position};
use crate::io::packet_socket::{self, set_option, take_overflows};
use crate::sys;

/// A batch ends at this size, so that its bytes are still in the cache when they are sent.
const BATCH_BYTES: usize = 256 << 10;
/// Empty polls between looks for an error, which cost system calls.
const POLLS_PER_ERROR_CHECK: u32 = 1024;

/// Where frames are taken from.
#[derive(Clone, Copy)]
pub(super) struct Tap {
    pub index: u32,
    pub selection: Selection,
}

impl Tap {
    fn bind(self, socket: &Socket) -> io::Result<()> {
        // Another device's frames pass an ifb device on their way out.
        let is_own_device = self.selection.only_from.is_none();
        set_option(socket, libc::PACKET_IGNORE_OUTGOING, is_own_device.into())?;
        sys::bind_to_link(socket, self.index, libc::ETH_P_ALL as u16)
    }
}

/// How a tap's frames are read.
pub(super) enum Method {
    /// With the gate of its filters.
    Steered(Arc<Gate>),
    /// Without BPF every frame goes through the queue. This says why.
    Queued(io::Error),
}

pub(super) fn open(
    tap: Tap,
    claim: Arc<Claim>,
    shortcut: Option<&Shortcut>,
    handles: &Handles,
) -> io::Result<(Box<dyn RxQueue>, Method)> {
    const RING: &str = "packet ring";
    let (queue, is_new) = (Queue::open(handles)?, !handles.are_inherited());
    let may_fall_back = if is_new {
        tap.selection.only_from.is_none() && shortcut.is_none()
    } else {
        handles.lack(RING)
    };
    let steered = handles.attempt(|handles| {
        let socket = handles.take_or_make(RING, packet_socket::open)?;
        let steering =
            Steering::attach([&socket, &queue.socket], tap.selection, shortcut, handles)?;
        Ok((socket, steering))
    });
    match steered {
        Ok((socket, steering)) => {
            if is_new {
                Ring::prepare(&socket)?;
                tap.bind(&queue.socket).and_then(|()| tap.bind(&socket))?;
            }
            let (ring, gate) = (Ring::map(socket)?, Arc::clone(&steering.gate));
            let (pending, passed, orphans, overflows) = Default::default();
            let notes = Notes { steering, pending, passed, orphans, overflows };
            let rx =
                SteeredRx { ring, ring_frames: 0, queue, notes, empty_polls: 0, _claim: claim };
            Ok((Box::new(rx), Method::Steered(gate)))
        }
        Err(cause) if may_fall_back => {
            if tap.selection.wants_marks {
                // Before Linux 5.19 frames then arrive without their mark.
                sys::set_option(&queue.socket, libc::SOL_SOCKET, libc::SO_RCVMARK, 1).ok();
            }
            if is_new {
                tap.bind(&queue.socket)?;
            }
            Ok((Box::new(QueuedRx { queue, _claim: claim }), Method::Queued(cause)))
        }
        Err(cause) => Err(cause),
    }
}

/// Fills a batch with `read`, which gives the length of each frame until there is none.
#[inline]
fn fill(
    batch: &mut Batch,
    drops: &Drops,
    mut read: impl FnMut(&mut Batch) -> Option<Result<usize, DropReason>>,
) {
    // Dropped frames count too, or a stream of them would hold the thread. Returning nothing lets
    // it sleep, though, so that takes as many as can wait: whatever is behind those has arrived
    // meanwhile, and wakes it.
    let (mut frames, mut bytes, mut limit) = (0, 0, SLOTS + MAX_NOTES);
    while frames < limit && bytes < BATCH_BYTES {
        frames += 1;
        match read(batch) {
            Some(Ok(len)) => (limit, bytes) = (BATCH, bytes + len),
            Some(Err(reason)) => drops.add(reason, 1),
            None => return,
        }
    }
}

struct SteeredRx {
    ring: Ring,
    /// How many frames the ring has given or dropped.
    ring_frames: u64,
    queue: Queue,
    notes: Notes,
    empty_polls: u32,
    _claim: Arc<Claim>,
}

impl SteeredRx {
    #[inline]
    fn gate(&self) -> &Gate {
        &self.notes.steering.gate
    }

    #[inline]
    fn read(&mut self, pool: &mut Pool, batch: &mut Batch) -> Option<Result<usize, DropReason>> {
        // Look at the ring first: whatever came before the frame there has then left its note.
        let ring_has_frame = self.ring.has_frame();
        if let Some(ring_frames) = self.notes.oldest().map(|note| note.ring_frames) {
            let is_due = (self.ring_frames as u32).wrapping_sub(ring_frames).cast_signed() >= 0;
            if is_due || !self.ring.has_frame() {
                return self.read_queue(pool, batch, ring_has_frame);
            }
        } else if !ring_has_frame {
            return None;
        }
        self.read_ring(pool, batch)
    }

    #[inline]
    fn read_ring(
        &mut self,
        pool: &mut Pool,
        batch: &mut Batch,
    ) -> Option<Result<usize, DropReason>> {
        let packet = self.ring.take(pool)?;
        self.ring_frames += 1;
        Some(packet.map(|packet| {
            let len = packet.frame_len();
            batch.push(packet);
            len
        }))
    }

    fn read_queue(
        &mut self,
        pool: &mut Pool,
        batch: &mut Batch,
        ring_had_frame: bool,
    ) -> Option<Result<usize, DropReason>> {
        let mut was_oldest = true;
        let read = self.queue.read(pool, batch, |frame| {
            let (note, skipped) = self.notes.take(frame);
            was_oldest = skipped == 0;
            note
        });
        if read.is_none() || !was_oldest {
            self.notes.discard_orphans(&self.queue.socket);
        }
        read.or_else(|| ring_had_frame.then(|| self.read_ring(pool, batch))?)
    }

    /// A link that goes down leaves an error on a socket, which keeps it ready until it is read.
    fn note_empty_poll(&mut self) {
        self.empty_polls += 1;
        if self.empty_polls == POLLS_PER_ERROR_CHECK {
            self.empty_polls = 0;
            let _ = (self.ring.socket.take_error(), self.queue.socket.take_error());
        }
    }
}

impl RxQueue for SteeredRx {
    fn receive(&mut self, pool: &mut Pool, batch: &mut Batch, drops: &Drops) {
        let before = batch.len();
        self.gate().set_done(self.ring_frames + self.notes.passed);
        fill(batch, drops, |batch| self.read(pool, batch));
        self.gate().set_ring_taken(self.ring_frames);
        if batch.len() == before { self.note_empty_poll() } else { self.empty_polls = 0 }
    }

    fn readiness(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.ring.socket.as_fd(), self.queue.socket.as_fd()]
    }

    fn entrance(&self) -> Option<Entrance> {
        self.gate().entrance()
    }

    fn collect_drops(&mut self, drops: &Drops) {
        let of_ring = u64::from(take_overflows(&self.ring.socket));
        self.ring_frames += of_ring;
        self.notes.count_overflows(&self.queue.socket);
        let of_queue = std::mem::take(&mut self.notes.overflows);
        drops.add(DropReason::RxOverflow, of_ring + of_queue + self.gate().take_lost());
    }

    fn position(&mut self) -> Vec<u8> {
        let Notes { pending, passed, orphans, .. } = &self.notes;
        let pending: Vec<_> = pending.iter().map(bytemuck::bytes_of).collect();
        encode_position(&(self.ring.position(), self.ring_frames, pending, passed, orphans))
    }

    fn seek(&mut self, position: &[u8]) -> io::Result<()> {
        let (slot, pending): (_, Vec<Vec<u8>>);
        (slot, self.ring_frames, pending, self.notes.passed, self.notes.orphans) =
            decode_position(position)?;
        self.ring.seek(slot);
        self.gate().forget_losses();
        let note = |bytes: Vec<u8>| bytemuck::try_pod_read_unaligned(&bytes).ok();
        let pending = pending.into_iter().map(note).collect::<Option<_>>();
        self.notes.pending = pending.ok_or(io::ErrorKind::InvalidData)?;
        Ok(())
    }
}

/// One note for each frame that the queue has, will have, or had no room for.
struct Notes {
    steering: Steering,
    pending: VecDeque<Note>,
    /// How many have been used or discarded.
    passed: u64,
    /// How many notes are known to have no frame. Which they are is not known.
    orphans: usize,
    /// Frames that found no room, and have yet to be counted as drops.
    overflows: u64,
}

impl Notes {
    #[inline]
    fn oldest(&mut self) -> Option<&Note> {
        if self.pending.is_empty() {
            self.pending.push_back(self.steering.next_note()?);
        }
        self.pending.front()
    }

    /// The note of `frame`, and how many older ones there are. A frame whose note was taken for an
    /// orphan uses up the oldest instead, so that the count stays right.
    fn take(&mut self, frame: &[u8]) -> (Option<Note>, usize) {
        for place in 0..MAX_NOTES {
            if place == self.pending.len() {
                self.pending.extend(self.steering.next_note());
            }
            match self.pending.get(place) {
                Some(note) if note.describes(frame) => return (self.pass(place), place),
                Some(_) => {}
                None => break,
            }
        }
        self.pass(0);
        (None, 0)
    }

    fn pass(&mut self, place: usize) -> Option<Note> {
        self.pending.remove(place).inspect(|_| self.passed += 1)
    }

    fn count_overflows(&mut self, socket: &Socket) {
        let overflows = take_overflows(socket);
        if overflows > 0 {
            self.steering.gate.note_overflow();
        }
        self.orphans += overflows as usize;
        self.overflows += u64::from(overflows);
    }

    /// Call when the queue has passed over all pending notes, or is empty.
    fn discard_orphans(&mut self, socket: &Socket) {
        self.count_overflows(socket);
        while self.orphans > 0 && self.pass(0).is_some() {
            self.orphans -= 1;
        }
    }
}

/// Every frame through the queue, at two system calls each.
struct QueuedRx {
    queue: Queue,
    _claim: Arc<Claim>,
}

impl RxQueue for QueuedRx {
    fn receive(&mut self, pool: &mut Pool, batch: &mut Batch, drops: &Drops) {
        fill(batch, drops, |batch| self.queue.read(pool, batch, |_| None));
    }

    fn readiness(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.queue.socket.as_fd()]
    }

    fn collect_drops(&mut self, drops: &Drops) {
        drops.add(DropReason::RxOverflow, take_overflows(&self.queue.socket).into());
    }
}
