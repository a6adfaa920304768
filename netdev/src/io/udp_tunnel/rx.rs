//! Receiving tunnelled frames.

use std::net::IpAddr;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::{mem, ptr};

use socket2::Socket;
use vswitch_dataplane::{BATCH, Batch, DropReason, Drops, RxQueue};
use vswitch_packet::Pool;
use vswitch_packet::tunnel::{self, Kind};

use super::control::Arrival;

/// The number of reads in one system call.
const SLOTS: usize = 16;

/// Room for one read: a datagram, or a train of them.
struct Slot {
    data: Box<[u8]>,
    /// A `sockaddr_in` or `sockaddr_in6`.
    sender: [u8; size_of::<libc::sockaddr_in6>()],
    control: [u8; 256],
    /// More than `data` holds if the rest was lost.
    len: usize,
    control_len: usize,
}

impl Slot {
    fn new() -> Self {
        let data = vec![0; Pool::MAX_FRAME].into();
        Self { data, sender: [0; _], control: [0; _], len: 0, control_len: 0 }
    }

    fn sender(&self) -> IpAddr {
        let [f0, f1, _, _, a, b, c, d, ipv6 @ .., _, _, _, _] = self.sender;
        let is_ipv4 = i32::from(u16::from_ne_bytes([f0, f1])) == libc::AF_INET;
        if is_ipv4 { [a, b, c, d].into() } else { ipv6.into() }
    }
}

pub(super) struct Receiver {
    kind: Kind,
    socket: Socket,
    slots: [Slot; SLOTS],
    /// The slots that were filled but did not fit in the last batch.
    waiting: Range<usize>,
    overflows: u32,
}

impl Receiver {
    pub fn new(kind: Kind, socket: Socket) -> Self {
        let slots = std::array::from_fn(|_| Slot::new());
        Self { kind, socket, slots, waiting: 0..0, overflows: 0 }
    }

    /// Reads what the socket has, and returns the number of slots that this filled.
    #[expect(unsafe_code)]
    fn fill_slots(&mut self) -> usize {
        // SAFETY: these are C structures of integers and pointers, for which zero is valid.
        let (mut headers, mut vectors): ([libc::mmsghdr; SLOTS], [libc::iovec; SLOTS]) =
            unsafe { mem::zeroed() };
        for ((slot, header), vector) in self.slots.iter_mut().zip(&mut headers).zip(&mut vectors) {
            let header = &mut header.msg_hdr;
            (vector.iov_base, vector.iov_len) = (slot.data.as_mut_ptr().cast(), slot.data.len());
            (header.msg_iov, header.msg_iovlen) = (vector, 1);
            header.msg_name = slot.sender.as_mut_ptr().cast();
            header.msg_namelen = slot.sender.len() as _;
            header.msg_control = slot.control.as_mut_ptr().cast();
            header.msg_controllen = slot.control.len() as _;
        }
        let (socket, first) = (self.socket.as_raw_fd(), headers.as_mut_ptr());
        // SAFETY: each of the headers points to buffers of the lengths that it gives, which live
        // and are not otherwise used until the call returns.
        let count = unsafe {
            libc::recvmmsg(socket, first, SLOTS as _, libc::MSG_TRUNC as _, ptr::null_mut())
        };
        let count = usize::try_from(count).unwrap_or(0);
        for (slot, header) in self.slots.iter_mut().zip(&headers[..count]) {
            (slot.len, slot.control_len) =
                (header.msg_len as _, header.msg_hdr.msg_controllen as _);
        }
        count
    }

    fn unpack(&mut self, index: usize, pool: &mut Pool, batch: &mut Batch, drops: &Drops) {
        let slot = &self.slots[index];
        let arrival = Arrival::read(slot.sender(), &slot.control[..slot.control_len]);
        if let Some(overflows) = arrival.overflows.filter(|&count| count != self.overflows) {
            drops.add(DropReason::RxOverflow, overflows.wrapping_sub(self.overflows).into());
            self.overflows = overflows;
        }
        let Some(bytes) = slot.data.get(..slot.len) else {
            return drops.add(DropReason::RxTooLong, 1);
        };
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
}
