//! Receiving tunnelled frames.

use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::sys::socket::{MsgFlags, MultiHeaders, recvmmsg};
use socket2::Socket;
use vswitch_dataplane::{BATCH, Batch, DropReason, Drops, RxQueue};
use vswitch_packet::Pool;
use vswitch_packet::tunnel::{self, Kind};

use super::control::Arrival;
use super::socket::Family;
use crate::handles::{decode_position, encode_position};

/// The number of reads in one system call.
const SLOTS: usize = 16;
/// Room for the control messages of one read.
const CONTROL_LEN: usize = 256;

pub(super) struct Receiver {
    kind: Kind,
    /// A raw socket of IPv4 gives it with each packet.
    has_ip_header: bool,
    socket: Socket,
    /// Each has room for one read: a datagram, or a train of them.
    slots: [Box<[u8]>; SLOTS],
    /// For each slot that was filled, the length that was sent, and what came with it.
    arrivals: Vec<(usize, Arrival)>,
    /// The slots that were filled but did not fit in the last batch.
    waiting: Range<usize>,
    overflows: u32,
}

impl Receiver {
    pub fn new(kind: Kind, family: Family, socket: Socket) -> Self {
        let slots = std::array::from_fn(|_| vec![0; Pool::MAX_FRAME].into());
        let has_ip_header = (kind, family) == (Kind::Gre, Family::Ipv4);
        Self {
            kind,
            has_ip_header,
            socket,
            slots,
            arrivals: Vec::new(),
            waiting: 0..0,
            overflows: 0,
        }
    }

    /// Reads what the socket has, and returns the number of slots that this filled.
    fn fill_slots(&mut self) -> usize {
        // The kernel shortens the lengths in the headers, so they serve only once.
        let mut headers = MultiHeaders::preallocate(SLOTS, Some(vec![0; CONTROL_LEN]));
        let mut buffers = self.slots.each_mut().map(|slot| [IoSliceMut::new(slot)]);
        let fd = self.socket.as_raw_fd();
        let reads = recvmmsg(fd, &mut headers, &mut buffers, MsgFlags::MSG_TRUNC, None);
        self.arrivals.clear();
        for read in reads.into_iter().flatten() {
            let messages = read.cmsgs().into_iter().flatten();
            self.arrivals.push((read.bytes, Arrival::read(read.address, messages)));
        }
        self.arrivals.len()
    }

    fn unpack(&mut self, index: usize, pool: &mut Pool, batch: &mut Batch, drops: &Drops) {
        let (len, arrival) = &self.arrivals[index];
        if let Some(overflows) = arrival.overflows.filter(|&count| count != self.overflows) {
            drops.add(DropReason::RxOverflow, overflows.wrapping_sub(self.overflows).into());
            self.overflows = overflows;
        }
        let Some(bytes) = self.slots[index].get(..*len) else {
            return drops.add(DropReason::RxTooLong, 1);
        };
        let skipped =
            bytes.first().filter(|_| self.has_ip_header).map_or(0, |first| 4 * (first & 0xf));
        let bytes = bytes.get(skipped.into()..).unwrap_or_default();
        let stride = arrival.stride.unwrap_or(bytes.len());
        let emit = |packet| batch.push(packet);
        let bad = tunnel::unpack(self.kind, bytes, stride, &arrival.outer, pool, emit);
        if bad > 0 {
            drops.add(DropReason::BadTunnelHeader, bad);
        }
    }
}

impl RxQueue for Receiver {
    fn receive(&mut self, pool: &mut Pool, batch: &mut Batch, drops: &Drops) {
        if self.waiting.is_empty() {
            self.waiting = 0..self.fill_slots();
        }
        let enough = batch.len() + BATCH;
        while batch.len() < enough
            && let Some(index) = self.waiting.next()
        {
            self.unpack(index, pool, batch, drops);
        }
    }

    fn has_backlog(&self) -> bool {
        self.waiting.end == SLOTS
    }

    fn readiness(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.socket.as_fd()]
    }

    fn holds_packets(&self) -> bool {
        !self.waiting.is_empty()
    }

    fn position(&mut self) -> Vec<u8> {
        encode_position(&self.overflows)
    }

    fn seek(&mut self, position: &[u8]) -> io::Result<()> {
        decode_position(position).map(|overflows| self.overflows = overflows)
    }
}
