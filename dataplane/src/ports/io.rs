//! What a kind of port implements. Ports copy frames in and out, and never block.

use std::io;
use std::os::fd::BorrowedFd;

use vswitch_packet::{Packet, Pool};

use crate::Drops;
use crate::shortcut::Entrance;

/// The number of packets that a poll thread wants from a queue at a time.
pub const BATCH: usize = 32;

pub type Batch = Vec<Box<Packet>>;

/// A source of packets, owned by one poll thread.
pub trait RxQueue: Send {
    /// Appends about [`BATCH`] packets at most, with their offload state and with any mark or
    /// tunnel fields in their keys. It is called in a loop while the queue is busy, so finding
    /// nothing should be cheap. Appending nothing must mean that nothing is waiting, unless
    /// [`Self::has_backlog`] says otherwise. What earlier calls gave has been transmitted.
    fn receive(&mut self, pool: &mut Pool, batch: &mut Batch, drops: &Drops);

    /// Whether more may be waiting behind what the last call dropped. No new readiness would tell.
    fn has_backlog(&self) -> bool {
        false
    }

    /// Called before the thread relies on [`Self::readiness`]. Returns false if packets have come
    /// that it would not tell of.
    fn prepare_to_wait(&mut self) -> bool {
        true
    }

    /// One of these is readable while packets are waiting.
    fn readiness(&self) -> Vec<BorrowedFd<'_>>;

    /// The queue's name in the shortcut, if its frames can take that.
    fn entrance(&self) -> Option<Entrance> {
        None
    }

    /// Adds what the kernel has dropped since the last call, which was about a second ago.
    fn collect_drops(&mut self, _drops: &Drops) {}

    /// Whether it has taken packets from the kernel that [`Self::receive`] has yet to give.
    fn holds_packets(&self) -> bool {
        false
    }

    /// What another process, which has the same descriptors, needs in order to go on from here.
    fn position(&mut self) -> Vec<u8> {
        Vec::new()
    }

    /// Goes on from another's position. That one may yet go on instead, so nothing shared may change.
    fn seek(&mut self, _position: &[u8]) -> io::Result<()> {
        Ok(())
    }
}

/// A sink of packets, used by one poll thread at a time.
pub trait TxQueue: Send {
    /// Sends `packets` in order, counts each failure in `drops`, and returns what was sent.
    /// The packets fit the MTU and use only the port's [`Offloads`]. They may be overwritten.
    fn transmit(&mut self, packets: &mut [Box<Packet>], pool: &mut Pool, drops: &Drops) -> Tally;

    /// Whether packets wait for room in the device. A later call sends them, even with no more.
    fn has_backlog(&self) -> bool {
        false
    }

    /// Whether the device could send at this moment, which the control side learns only later.
    fn is_up(&mut self) -> bool {
        true
    }

    /// For a tunnel, the longest frame that could go whole where `packet` goes, if anything can.
    fn longest_frame(&mut self, _packet: &Packet) -> Option<usize> {
        None
    }

    /// As [`RxQueue::position`].
    fn position(&mut self) -> Vec<u8> {
        Vec::new()
    }

    /// As [`RxQueue::seek`].
    fn seek(&mut self, _position: &[u8]) -> io::Result<()> {
        Ok(())
    }
}

/// The work that a port takes over; the data plane does the rest before it transmits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offloads {
    pub checksum: bool,
    pub segmentation: bool,
}

/// An open port. Dropping it closes the port, which may block.
#[derive(Default)]
pub struct PortIo {
    pub rx: Vec<Box<dyn RxQueue>>,
    pub tx: Vec<Box<dyn TxQueue>>,
    pub offloads: Offloads,
}

/// An amount of traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub packets: u64,
    pub bytes: u64,
}

impl Tally {
    #[inline]
    pub fn count(&mut self, packet: &Packet) {
        self.packets += 1;
        self.bytes += packet.frame_len() as u64;
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.packets += other.packets;
        self.bytes += other.bytes;
    }
}
