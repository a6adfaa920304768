//! A packet socket's receive ring. The first word of each slot says whether it is the kernel's or
//! ours; both sides go through the slots in order.
#![expect(unsafe_code)]

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use socket2::Socket;

use super::{set_option, vnet};
use crate::sys;

pub(super) const SLOTS: usize = 1024;
/// A multiple of any page size and of any slot size, so that the slots lie end to end.
const BLOCK_SIZE: usize = 64 << 10;

pub(super) struct Ring {
    memory: MmapRaw,
    slot_size: usize,
    next: usize,
}

/// A frame as the ring has it.
pub(super) struct Slot<'a> {
    pub header: &'a libc::tpacket2_hdr,
    bytes: &'a [u8],
}

impl Slot<'_> {
    /// Fills `frame` and returns its header, unless the slot has only the start of the frame.
    pub(super) fn copy_to(&self, frame: &mut [u8]) -> Option<vnet::Header> {
        let (before, bytes) = self.bytes.split_at_checked(self.header.tp_mac.into())?;
        frame.copy_from_slice(bytes.get(..self.header.tp_snaplen as usize)?.get(..frame.len())?);
        Some(bytemuck::pod_read_unaligned(before.last_chunk::<{ vnet::Header::LEN }>()?))
    }

    /// The outer VLAN tag, which the kernel takes out of every frame that has one.
    pub(super) fn stripped_tag(&self) -> Option<[u8; 4]> {
        let tag = u32::from(self.header.tp_vlan_tpid) << 16 | u32::from(self.header.tp_vlan_tci);
        (self.header.tp_status & libc::TP_STATUS_VLAN_VALID != 0).then(|| tag.to_be_bytes())
    }
}

impl Ring {
    pub(super) fn new(socket: &Socket, slot_size: usize) -> io::Result<Self> {
        assert!(slot_size.is_power_of_two() && (128..=BLOCK_SIZE).contains(&slot_size));
        let len = SLOTS * slot_size;
        set_option(socket, libc::PACKET_VERSION, libc::tpacket_versions::TPACKET_V2 as u32)?;
        let request = [BLOCK_SIZE, len / BLOCK_SIZE, slot_size, SLOTS].map(|size| size as u32);
        sys::set_option(socket, libc::SOL_PACKET, libc::PACKET_RX_RING, request)?;
        Ok(Self { memory: MmapOptions::new().len(len).map_raw(socket)?, slot_size, next: 0 })
    }

    /// Shows `read` the next frame, if there is one, and gives its slot back to the kernel.
    pub(super) fn take<T>(&mut self, read: impl FnOnce(Slot) -> T) -> Option<T> {
        let start = self.memory.as_mut_ptr().wrapping_add(self.next * self.slot_size);
        // SAFETY: the slot lies within the mapping and is aligned, and the kernel writes this word
        // whole.
        let status = unsafe { AtomicU32::from_ptr(start.cast()) };
        if status.load(Ordering::Acquire) & libc::TP_STATUS_USER == 0 {
            return None;
        }
        // SAFETY: a slot starts with this header, and the kernel writes to none of it until the
        // store below, which the borrows cannot outlive.
        let (header, bytes) =
            unsafe { (&*start.cast(), std::slice::from_raw_parts(start, self.slot_size)) };
        let result = read(Slot { header, bytes });
        status.store(libc::TP_STATUS_KERNEL, Ordering::Release);
        self.next = (self.next + 1) % SLOTS;
        Some(result)
    }
}
