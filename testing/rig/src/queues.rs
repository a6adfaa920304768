//! Queues that make no system call.

use std::io::Stdin;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use parking_lot::Mutex;
use vswitch_dataplane::shortcut::Entrance;
use vswitch_dataplane::{BATCH, Batch, Drops, RxQueue, Tally, TxQueue};
use vswitch_packet::{Packet, Pool};

/// Receives the same frames round and round, copying each as a real port does.
pub struct Replay {
    /// Back to back, as in a ring.
    bytes: Vec<u8>,
    lengths: Vec<u16>,
    next: usize,
    offset: usize,
    allowed: usize,
    entrance: Option<Entrance>,
    /// Stands in for a descriptor, since nobody waits for this queue.
    never_read: Stdin,
}

impl Replay {
    pub fn new(frames: &[Vec<u8>]) -> Self {
        let lengths = frames.iter().map(|frame| frame.len() as u16).collect();
        Self {
            bytes: frames.concat(),
            lengths,
            next: 0,
            offset: 0,
            allowed: 0,
            entrance: None,
            never_read: std::io::stdin(),
        }
    }

    pub(crate) fn at(self, entrance: Entrance) -> Self {
        Self { entrance: Some(entrance), ..self }
    }

    pub(crate) fn allow(&mut self, count: usize) {
        self.allowed = count;
    }
}

impl RxQueue for Replay {
    fn receive(&mut self, pool: &mut Pool, batch: &mut Batch, _: &Drops) {
        let count = self.allowed.min(BATCH);
        self.allowed -= count;
        for _ in 0..count {
            if self.next == self.lengths.len() {
                (self.next, self.offset) = (0, 0);
            }
            let len = usize::from(self.lengths[self.next]);
            batch.push(pool.copy_in(&self.bytes[self.offset..][..len]));
            (self.next, self.offset) = (self.next + 1, self.offset + len);
        }
    }

    fn readiness(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.never_read.as_fd()]
    }

    fn entrance(&self) -> Option<Entrance> {
        self.entrance
    }
}

type Frames = Vec<(u32, Vec<u8>)>;

/// Keeps the frames that ports transmit, while it is on.
#[derive(Clone, Default)]
pub struct Capture(Arc<Mutex<Option<Frames>>>);

impl Capture {
    /// Each frame that is transmitted during `action`, with its port: by port, then in order.
    pub fn during(&self, action: impl FnOnce()) -> Frames {
        *self.0.lock() = Some(Vec::new());
        action();
        let mut frames = self.0.lock().take().unwrap_or_default();
        frames.sort_by_key(|&(port, _)| port);
        frames
    }

    pub(crate) fn add(&self, port: u32, frame: Vec<u8>) {
        if let Some(frames) = &mut *self.0.lock() {
            frames.push((port, frame));
        }
    }

    pub(crate) fn queue(&self, port: u32) -> Box<dyn TxQueue> {
        Box::new(CaptureQueue { capture: self.clone(), port })
    }
}

struct CaptureQueue {
    capture: Capture,
    port: u32,
}

impl TxQueue for CaptureQueue {
    fn transmit(&mut self, packets: &mut [Box<Packet>], _: &mut Pool, _: &Drops) -> Tally {
        if let Some(frames) = &mut *self.capture.0.lock() {
            frames.extend(packets.iter().map(|packet| (self.port, packet.bytes().to_vec())));
        }
        let mut sent = Tally::default();
        packets.iter().for_each(|packet| sent.count(packet));
        sent
    }
}
