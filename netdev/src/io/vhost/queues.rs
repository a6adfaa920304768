//! Copying frames out of a guest's rings and into them.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use vm_memory::{VolatileMemory, VolatileSlice};
use vswitch_dataplane::{BATCH, Batch, DropReason, Drops, PortIo, RxQueue, Tally, TxQueue};
use vswitch_packet::key::{IP_PROTO, ip_proto};
use vswitch_packet::{Checksum, Packet, Pool};

use super::features::Features;
use super::ring::{Buffers, Ring, Visit};
use crate::io::vnet::Header;

/// Empty while the ring is stopped. Whoever holds the lock may use the guest's memory.
pub(super) type SharedRing = Arc<Mutex<Option<Ring>>>;

/// The rings that run. Those from the guest each have the file that it signals.
#[derive(Clone, Default)]
pub(super) struct Queues {
    pub features: Features,
    pub from_guest: Vec<(SharedRing, Arc<File>)>,
    pub to_guest: Vec<SharedRing>,
}

impl Queues {
    pub fn into_io(self) -> PortIo {
        let rx =
            self.from_guest.into_iter().map(|(ring, kick)| Box::new(FromGuest { ring, kick }) as _);
        let tx = self.to_guest.into_iter().map(|ring| Box::new(ToGuest(ring)) as _);
        PortIo { rx: rx.collect(), tx: tx.collect(), offloads: self.features.offloads() }
    }
}

impl PartialEq for Queues {
    fn eq(&self, other: &Self) -> bool {
        let kicks =
            |all: &Self| Vec::from_iter(all.from_guest.iter().map(|(_, it)| Arc::as_ptr(it)));
        let rings = |all: &Self| Vec::from_iter(all.to_guest.iter().map(Arc::as_ptr));
        (self.features, kicks(self), rings(self)) == (other.features, kicks(other), rings(other))
    }
}

struct FromGuest {
    ring: SharedRing,
    /// It is never read: each signal is a new event to a poll thread, whatever the count.
    kick: Arc<File>,
}

impl RxQueue for FromGuest {
    fn receive(&mut self, pool: &mut Pool, batch: &mut Batch, drops: &Drops) {
        let Some(ring) = &mut *self.ring.lock() else { return };
        let features = ring.features;
        ring.visit(|visit| {
            let count = visit.offered().min(BATCH);
            if count > 0 {
                visit.want_kicks(false);
            }
            visit.prefetch(count, false);
            for _ in 0..count {
                let head = visit.head(0);
                let packet = match visit.sole_buffer(head, false) {
                    Some(buffer) => read_frame(&[buffer], buffer.len(), features, pool),
                    None => read_chain(visit, head, features, pool),
                };
                match packet {
                    Ok(packet) => batch.push(packet),
                    Err(reason) => drops.add(reason, 1),
                }
                visit.complete(head, 0);
            }
        });
    }

    fn prepare_to_wait(&mut self) -> bool {
        let is_empty = |visit: &mut Visit| {
            visit.want_kicks(true);
            visit.offered() == 0
        };
        self.ring.lock().as_mut().and_then(|ring| ring.visit(is_empty)).unwrap_or(true)
    }

    fn readiness(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.kick.as_fd()]
    }
}

#[inline(never)]
fn read_chain(
    visit: &Visit,
    head: u16,
    features: Features,
    pool: &mut Pool,
) -> Result<Box<Packet>, DropReason> {
    let mut buffers = Buffers::default();
    visit.gather(head, false, &mut buffers).ok_or(DropReason::Malformed)?;
    read_frame(&buffers.slices, buffers.len, features, pool)
}

/// The `buffers` have `len` bytes in all.
#[inline(always)]
fn read_frame(
    buffers: &[VolatileSlice],
    len: usize,
    features: Features,
    pool: &mut Pool,
) -> Result<Box<Packet>, DropReason> {
    let len = len.checked_sub(features.header_len()).ok_or(DropReason::Malformed)?;
    if len > Pool::MAX_FRAME {
        return Err(DropReason::RxTooLong);
    }
    let mut packet = pool.take(len);
    if features.contains(Features::SENDS_PARTIAL) {
        let mut header = Header::default();
        read(buffers, 0, bytemuck::bytes_of_mut(&mut header));
        // A guest's word that a checksum is right would let a wrong one past connection tracking.
        let offload =
            Some(header.offload()).filter(|it| matches!(it.checksum, Checksum::Partial { .. }));
        packet.offload = offload.unwrap_or_default();
    }
    read(buffers, features.header_len(), packet.bytes_mut());
    Ok(packet)
}

/// Fills `target` from `buffers`, after their first `skip` bytes.
#[inline(always)]
fn read(buffers: &[VolatileSlice], mut skip: usize, mut target: &mut [u8]) {
    for slice in buffers {
        let copied = slice.offset(skip).map_or(0, |rest| rest.copy_to(target));
        (skip, target) = (skip.saturating_sub(slice.len()), &mut target[copied..]);
    }
}

struct ToGuest(SharedRing);

impl TxQueue for ToGuest {
    fn transmit(&mut self, packets: &mut [Box<Packet>], pool: &mut Pool, drops: &Drops) -> Tally {
        let mut sent = Tally::default();
        let visited = self.0.lock().as_mut().and_then(|ring| {
            let features = ring.features;
            ring.visit(|visit| {
                let offered = visit.offered();
                visit.want_kicks(false);
                visit.prefetch(offered.min(packets.len()), true);
                let mut filler = Filler { visit, features, offered, buffers: Buffers::default() };
                for packet in &mut *packets {
                    match filler.send_plain(packet).map_or_else(|| filler.send(packet, pool), Ok) {
                        Ok(()) => sent.count(packet),
                        Err(reason) => drops.add(reason, 1),
                    }
                }
            })
        });
        if visited.is_none() {
            drops.add(DropReason::TxFailed, packets.len() as u64);
        }
        sent
    }

    fn is_up(&mut self) -> bool {
        self.0.lock().is_some()
    }
}

/// One batch on its way into a ring.
struct Filler<'v, 'a> {
    visit: &'v mut Visit<'a>,
    features: Features,
    /// How many chains are left.
    offered: usize,
    buffers: Buffers<'a>,
}

impl Filler<'_, '_> {
    /// Sends a frame that has no offloads into one buffer, or does nothing.
    ///
    /// Writes to the guest wait for its processor's cache, and so would any load that the processor cannot serve
    /// from its pending writes. So nothing is assembled in memory first, and a header that is right is left alone.
    #[inline(always)]
    fn send_plain(&mut self, packet: &Packet) -> Option<()> {
        /// Nothing to do, and one buffer.
        const HEADER: [u32; 3] = [0, 0, (1u32 << 16).to_le()];
        let is_plain = packet.offload.segment_size == 0
            && !matches!(packet.offload.checksum, Checksum::Partial { .. });
        let header_len = self.features.header_len();
        (is_plain && header_len == size_of_val(&HEADER) && self.offered > 0).then_some(())?;
        let (head, bytes) = (self.visit.head(0), packet.bytes());
        let buffer = self.visit.sole_buffer(head, true)?;
        let (header, frame) = (
            buffer.get_array_ref::<u32>(0, HEADER.len()).ok()?,
            buffer.subslice(header_len, bytes.len()).ok()?,
        );
        for (index, word) in HEADER.into_iter().enumerate() {
            if header.load(index) != word {
                header.store(index, word);
            }
        }
        frame.copy_from(bytes);
        self.visit.complete(head, header_len + bytes.len());
        self.offered -= 1;
        Some(())
    }

    /// The guest takes no large UDP, and may have given up its offloads since the packet was prepared.
    #[inline(never)]
    fn send(&mut self, packet: &mut Packet, pool: &mut Pool) -> Result<(), DropReason> {
        let takes_large = || {
            self.features.offloads().segmentation
                && packet.key.get(IP_PROTO) == ip_proto::TCP.into()
        };
        if packet.offload.segment_size == 0 || takes_large() {
            return self.send_whole(packet);
        }
        let mut segments = Batch::new();
        packet
            .segment(pool, |segment| segments.push(segment))
            .map_err(|_| DropReason::BadOffload)?;
        let result = segments.iter_mut().try_for_each(|segment| self.send_whole(segment));
        segments.into_iter().for_each(|segment| pool.recycle(segment));
        result
    }

    #[inline]
    fn send_whole(&mut self, packet: &mut Packet) -> Result<(), DropReason> {
        if !self.features.offloads().checksum {
            packet.finish_checksum();
        }
        let header_len = self.features.header_len();
        let mut chains = SmallVec::new();
        self.reserve(header_len + packet.frame_len(), &mut chains)?;

        let mut header = [0; Header::LEN + 2];
        let padding = header.len() - header_len;
        header[Header::LEN..].copy_from_slice(&(chains.len() as u16).to_le_bytes());
        header[padding..][..Header::LEN].copy_from_slice(bytemuck::bytes_of(&Header::of(packet)));
        let mut bytes = &packet.behind(header)[padding..];
        for slice in &self.buffers.slices {
            slice.copy_from(bytes);
            bytes = bytes.get(slice.len()..).unwrap_or_default();
        }
        self.give_back(&chains);
        Ok(())
    }

    /// Gathers buffers for `len` bytes. Adds each chain's head to `chains`, with its share of those bytes.
    #[inline]
    fn reserve(&mut self, len: usize, chains: &mut Chains) -> Result<(), DropReason> {
        self.buffers.clear();
        while self.buffers.len < len {
            if !chains.is_empty() && !self.features.contains(Features::MERGEABLE) {
                return Err(DropReason::OverMtu);
            }
            if chains.len() == self.offered {
                // The rest of the batch would only search the same chains again.
                self.offered = 0;
                return Err(DropReason::TxFull);
            }
            let (head, before) = (self.visit.head(chains.len()), self.buffers.len);
            if self.visit.gather(head, true, &mut self.buffers).is_none() {
                // Left in the ring, it would stop every later frame too.
                chains.push((head, 0));
                chains.iter_mut().for_each(|(_, written)| *written = 0);
                self.give_back(chains);
                return Err(DropReason::TxRefused);
            }
            chains.push((head, self.buffers.len.min(len) - before));
        }
        Ok(())
    }

    #[inline]
    fn give_back(&mut self, chains: &Chains) {
        chains.iter().for_each(|&(head, written)| self.visit.complete(head, written));
        self.offered -= chains.len();
    }
}

type Chains = SmallVec<[(u16, usize); 4]>;
