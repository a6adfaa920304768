//! A packet socket's receive ring. The first word of each slot says whether it is the kernel's or
//! ours; both sides go through the slots in order.
#![expect(unsafe_code)]

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use socket2::Socket;
use vswitch_dataplane::DropReason;
use vswitch_packet::{Packet, Pool};

use super::queue::{restore_tag, stripped_tag};
use crate::bpf::steering::{MAX_PLAIN_LEN, MAX_RING_FRAMES};
use crate::io::packet_socket::set_option;
use crate::io::vnet;
use crate::sys;

pub(super) const SLOTS: usize = MAX_RING_FRAMES + BLOCK_SIZE / SLOT_SIZE;
/// The kernel's headers in front of a frame take less than the difference.
const SLOT_SIZE: usize = MAX_PLAIN_LEN + 128;
/// A multiple of any page size and of the slot size, so that the slots lie end to end.
const BLOCK_SIZE: usize = 64 << 10;
const LEN: usize = SLOTS * SLOT_SIZE;

pub(super) struct Ring {
    memory: MmapRaw,
    pub socket: Socket,
    next: usize,
}

impl Ring {
    /// Gives a new socket its ring.
    pub(super) fn prepare(socket: &Socket) -> io::Result<()> {
        set_option(socket, libc::PACKET_VNET_HDR, 1)?;
        set_option(socket, libc::PACKET_VERSION, libc::tpacket_versions::TPACKET_V2 as u32)?;
        let request = [BLOCK_SIZE, LEN / BLOCK_SIZE, SLOT_SIZE, SLOTS].map(|size| size as u32);
        sys::set_option(socket, libc::SOL_PACKET, libc::PACKET_RX_RING, request)
    }

    pub(super) fn map(socket: Socket) -> io::Result<Self> {
        Ok(Self { memory: MmapOptions::new().len(LEN).map_raw(&socket)?, socket, next: 0 })
    }

    pub(super) fn position(&self) -> usize {
        self.next
    }

    pub(super) fn seek(&mut self, position: usize) {
        self.next = position % SLOTS;
    }

    #[inline]
    fn slot(&self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(self.next * SLOT_SIZE)
    }

    #[inline]
    fn status(&self) -> &AtomicU32 {
        // SAFETY: the slot lies within the mapping and is aligned, and the kernel writes this word
        // whole.
        unsafe { AtomicU32::from_ptr(self.slot().cast()) }
    }

    #[inline]
    pub(super) fn has_frame(&self) -> bool {
        self.status().load(Ordering::Acquire) & libc::TP_STATUS_USER != 0
    }

    /// Copies out the next frame, if there is one, and gives its slot back to the kernel.
    #[inline]
    pub(super) fn take(&mut self, pool: &mut Pool) -> Option<Result<Box<Packet>, DropReason>> {
        if !self.has_frame() {
            return None;
        }
        // SAFETY: a slot starts with this header, and the kernel writes to none of it until the
        // store below, which the borrows do not outlive.
        let (header, slot) =
            unsafe { (&*self.slot().cast(), std::slice::from_raw_parts(self.slot(), SLOT_SIZE)) };
        let packet = copy_out(header, slot, pool).ok_or(DropReason::RxTooLong);
        self.status().store(libc::TP_STATUS_KERNEL, Ordering::Release);
        self.next = (self.next + 1) % SLOTS;
        Some(packet)
    }
}

#[inline]
fn copy_out(header: &libc::tpacket2_hdr, slot: &[u8], pool: &mut Pool) -> Option<Box<Packet>> {
    let (before, frame) = slot.split_at_checked(header.tp_mac.into())?;
    let vnet: vnet::Header = bytemuck::cast(*before.last_chunk::<{ vnet::Header::LEN }>()?);
    let mut packet = pool.copy_in(frame.get(..header.tp_len as usize)?);
    packet.offload = vnet.offload();
    let tag = stripped_tag(header.tp_status, header.tp_vlan_tpid, header.tp_vlan_tci);
    restore_tag(&mut packet, tag);
    Some(packet)
}
