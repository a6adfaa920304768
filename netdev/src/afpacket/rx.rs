//! Receiving from a packet socket.
//!
//! Every frame takes a slot of the ring, which fixes their order. One that is too large for its
//! slot also waits whole in the socket's queue, and is read from there straight into a packet.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::Socket;
use vswitch_dataplane::{BATCH, Batch, DropReason, Drops, RxQueue};
use vswitch_packet::key::PKT_MARK;
use vswitch_packet::{Packet, Pool};

use super::ring::{Ring, SLOTS, Slot};
use super::{Role, SOCKET_BUFFER, hold_promiscuous, new_socket, set_option, vnet};
use crate::claim::Claim;
use crate::host::Link;
use crate::sys;

const SLOT_SIZE: usize = 2048;
/// The ring has no place for a mark, so on an internal port these leave no room for any frame, and
/// all go through the socket's queue. The ring still tells their lengths, and when there are none.
const MARKED_SLOT_SIZE: usize = 128;
const MARKED_SLOT_PADDING: u32 = 48;

/// A batch ends at this size, so that its bytes are still in the cache when they are sent.
const BATCH_BYTES: usize = 256 << 10;
/// Empty polls between looks for an error, which costs a system call.
const POLLS_PER_ERROR_CHECK: u32 = 1024;

pub(super) struct PacketRx {
    ring: Ring,
    socket: Socket,
    empty_polls: u32,
    _claim: Claim,
}

impl PacketRx {
    pub(super) fn open(link: &Link, role: Role, claim: Claim) -> io::Result<Self> {
        let socket = new_socket()?;
        for option in
            [libc::PACKET_VNET_HDR, libc::PACKET_IGNORE_OUTGOING, libc::PACKET_COPY_THRESH]
        {
            set_option(&socket, option, 1)?;
        }
        setsockopt(&socket, sockopt::RcvBufForce, &SOCKET_BUFFER)?;
        let ring = if role == Role::Internal {
            sys::set_option(&socket, libc::SOL_SOCKET, libc::SO_RCVMARK, 1)?;
            set_option(&socket, libc::PACKET_RESERVE, MARKED_SLOT_PADDING)?;
            Ring::new(&socket, MARKED_SLOT_SIZE)?
        } else {
            Ring::new(&socket, SLOT_SIZE)?
        };
        if link.filters_addresses() {
            hold_promiscuous(&socket, link)?;
        }
        sys::bind_to_link(&socket, link.index, libc::ETH_P_ALL as u16)?;
        Ok(Self { ring, socket, empty_polls: 0, _claim: claim })
    }

    /// A link that goes down leaves an error on the socket, which keeps it ready until it is read.
    fn note_empty_poll(&mut self) {
        self.empty_polls += 1;
        if self.empty_polls == POLLS_PER_ERROR_CHECK {
            self.empty_polls = 0;
            let _ = self.socket.take_error();
        }
    }
}

impl RxQueue for PacketRx {
    fn receive(&mut self, pool: &mut Pool, batch: &mut Batch, drops: &Drops) {
        // Dropped frames count too, or a stream of them would hold the thread. Returning nothing
        // lets it sleep, though, so that takes a whole lap of the ring: whatever waits after one has
        // arrived meanwhile, and wakes it.
        let (mut frames, mut bytes, mut limit) = (0, 0, SLOTS);
        while frames < limit && bytes < BATCH_BYTES {
            frames += 1;
            match self.ring.take(|slot| read(&slot, &self.socket, pool)) {
                Some(Ok(packet)) => {
                    limit = BATCH;
                    bytes += packet.bytes().len();
                    self.empty_polls = 0;
                    batch.push(packet);
                }
                Some(Err(reason)) => drops.add(reason, 1),
                None => return self.note_empty_poll(),
            }
        }
    }

    fn readiness(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    fn collect_drops(&mut self, drops: &Drops) {
        let statistics = sys::get_option(&self.socket, libc::SOL_PACKET, libc::PACKET_STATISTICS);
        let [_received, dropped]: [u32; 2] = statistics.unwrap_or_default();
        drops.add(DropReason::RxOverflow, dropped.into());
    }
}

fn read(slot: &Slot, socket: &Socket, pool: &mut Pool) -> Result<Box<Packet>, DropReason> {
    let tag = slot.stripped_tag();
    let gap = tag.map_or(0, |tag| tag.len());
    let len = slot.header.tp_len as usize;
    let mut packet = pool.take(gap + len);
    let frame = &mut packet.bytes_mut()[gap..];
    let filled = if slot.header.tp_status & libc::TP_STATUS_COPY != 0 {
        read_queued(socket, frame)
    } else {
        // A large frame is cut short and not queued when the socket's buffer is full.
        slot.copy_to(frame).map(|header| (header, 0)).ok_or(DropReason::RxOverflow)
    };
    match filled {
        Ok((header, mark)) => {
            packet.offload = header.offload(gap as u16);
            packet.key.set(PKT_MARK, mark.into());
            if let Some(tag) = tag {
                restore_tag(packet.bytes_mut(), tag);
            }
            Ok(packet)
        }
        Err(reason) => {
            pool.recycle(packet);
            Err(reason)
        }
    }
}

/// Fills `frame` from the socket's queue, and returns its header and mark.
fn read_queued(socket: &Socket, frame: &mut [u8]) -> Result<(vnet::Header, u32), DropReason> {
    let mut header = vnet::Header::default();
    let room = vnet::Header::LEN + frame.len();
    let mut parts = [bytemuck::bytes_of_mut(&mut header), frame].map(IoSliceMut::new);
    loop {
        match sys::receive(socket, &mut parts) {
            // The socket reports that its link went down before it gives the frame.
            Err(Errno::ENETDOWN) => {}
            Ok((len, mark)) if len == room => return Ok((header, mark)),
            Ok((len, _)) if len > room => return Err(DropReason::RxTooLong),
            _ => return Err(DropReason::Malformed),
        }
    }
}

/// Moves the gap at the start of `frame` behind the addresses, and puts `tag` in it.
fn restore_tag(frame: &mut [u8], tag: [u8; 4]) {
    if let Some(start) = frame.first_chunk_mut::<16>() {
        start.copy_within(4.., 0);
        start[12..].copy_from_slice(&tag);
    }
}
