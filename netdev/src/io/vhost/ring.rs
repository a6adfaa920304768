//! The device's side of a split virtqueue (Virtio 1.2, section 2.7).

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, fence};

use smallvec::SmallVec;
use virtio_bindings::virtio_ring::{
    VRING_AVAIL_F_NO_INTERRUPT, VRING_DESC_F_INDIRECT, VRING_DESC_F_NEXT, VRING_DESC_F_WRITE,
    VRING_USED_F_NO_NOTIFY,
};
use vm_memory::{VolatileArrayRef, VolatileMemory, VolatileSlice};
use vswitch_packet::{prefetch, prefetch_to_write};

use super::features::Features;
use super::memory::Memory;

/// The most that is read for one frame. It also ends a chain that leads in a circle.
const MAX_DESCRIPTORS: usize = 1024;
/// The available and the used ring each begin with their flags and their index.
const HEAD_LEN: usize = 4;

type Descriptors<'a> = VolatileArrayRef<'a, [u64; 2]>;

/// Where the three parts of a ring are, in the front end's addresses.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub descriptors: u64,
    pub available: u64,
    pub used: u64,
}

pub(super) struct Ring {
    memory: Arc<Memory>,
    placement: Placement,
    size: u16,
    /// Interrupts the guest.
    call: Option<Arc<File>>,
    pub features: Features,
    /// The index of the next chain to take, which is also that of the next to give back.
    position: u16,
}

impl Ring {
    /// `None` unless all its parts are in `memory`.
    pub fn start(
        memory: Arc<Memory>,
        placement: Placement,
        size: u16,
        call: Option<Arc<File>>,
        features: Features,
    ) -> Option<Self> {
        let mut ring = Self { memory, placement, size, call, features, position: 0 };
        ring.position = ring.visit(|visit| u16::from_le(visit.used_index.load(Relaxed)))?;
        Some(ring).filter(|_| size != 0)
    }

    pub fn position(&self) -> u16 {
        self.position
    }

    /// Lets `work` take chains, and then shows the guest those that it has given back.
    #[inline]
    pub fn visit<T>(&mut self, work: impl FnOnce(&mut Visit) -> T) -> Option<T> {
        let (memory, size) =
            (Some(&*self.memory).filter(|it| !it.is_lost())?, usize::from(self.size));
        let descriptors = memory.of_front_end(self.placement.descriptors, 16 * size)?;
        let available = memory.of_front_end(self.placement.available, HEAD_LEN + 2 * size)?;
        let used = memory.of_front_end(self.placement.used, HEAD_LEN + 8 * size)?;
        let available_flags: &AtomicU16 = available.get_atomic_ref(0).ok()?;
        let mut visit = Visit {
            memory,
            descriptors: descriptors.get_array_ref(0, size).ok()?,
            heads: available.get_array_ref(HEAD_LEN, size).ok()?,
            available_index: available.get_atomic_ref(2).ok()?,
            completions: used.get_array_ref(HEAD_LEN, size).ok()?,
            used_flags: used.get_atomic_ref(0).ok()?,
            used_index: used.get_atomic_ref(2).ok()?,
            position: self.position.into(),
        };
        let result = work(&mut visit);
        if visit.position != usize::from(self.position) {
            self.position = visit.position as u16;
            visit.used_index.store(self.position.to_le(), Release);
            // The guest asks for interrupts and then reads our index. One of us must see the other.
            fence(SeqCst);
            let flags = u32::from(u16::from_le(available_flags.load(Relaxed)));
            if let Some(call) =
                self.call.as_deref().filter(|_| flags & VRING_AVAIL_F_NO_INTERRUPT == 0)
            {
                // It fails only if the guest has yet to see an earlier one.
                let _ = (&*call).write(&1u64.to_ne_bytes());
            }
        }
        Some(result)
    }
}

/// The guest's buffers for one frame.
#[derive(Default)]
pub(super) struct Buffers<'a> {
    pub slices: SmallVec<[VolatileSlice<'a>; 4]>,
    pub len: usize,
    descriptors: usize,
}

impl Buffers<'_> {
    #[inline]
    pub fn clear(&mut self) {
        self.slices.clear();
        (self.len, self.descriptors) = (0, 0);
    }
}

pub(super) struct Visit<'a> {
    memory: &'a Memory,
    descriptors: Descriptors<'a>,
    heads: VolatileArrayRef<'a, u16>,
    available_index: &'a AtomicU16,
    completions: VolatileArrayRef<'a, u64>,
    used_flags: &'a AtomicU16,
    used_index: &'a AtomicU16,
    /// It does not wrap around.
    position: usize,
}

impl<'a> Visit<'a> {
    /// How many chains the guest offers. None, if it claims more than the ring holds.
    #[inline]
    pub fn offered(&self) -> usize {
        let end = u16::from_le(self.available_index.load(Acquire));
        let count = usize::from(end.wrapping_sub(self.position as u16));
        if count <= self.heads.len() { count } else { 0 }
    }

    /// The first descriptor of the chain that has `ahead` others before it.
    #[inline]
    pub fn head(&self, ahead: usize) -> u16 {
        u16::from_le(self.heads.load(self.slot(ahead)))
    }

    /// The whole of a chain that is one buffer, as most are.
    #[inline(always)]
    pub fn sole_buffer(&self, head: u16, to_write: bool) -> Option<VolatileSlice<'a>> {
        let Descriptor { address, len, flags, .. } = Descriptor::read(&self.descriptors, head)?;
        let is_sole = flags == if to_write { VRING_DESC_F_WRITE } else { 0 };
        self.memory.of_guest(address, len).filter(|buffer| is_sole && buffer.len() == len)
    }

    /// Starts to fetch the header and the first bytes of the next `count` frames, which another
    /// processor has in its cache.
    #[inline(always)]
    pub fn prefetch(&self, count: usize, to_write: bool) {
        for buffer in (0..count).filter_map(|ahead| self.sole_buffer(self.head(ahead), to_write)) {
            let byte = |offset| buffer.get_atomic_ref::<AtomicU8>(offset).ok();
            byte(0).into_iter().for_each(prefetch);
            let fetch = if to_write { prefetch_to_write } else { prefetch };
            byte(64).into_iter().for_each(fetch);
        }
    }

    /// Adds a chain's buffers, which must all be for us to write, or all to read. `None` if it is broken.
    #[inline]
    pub fn gather(&self, head: u16, to_write: bool, buffers: &mut Buffers<'a>) -> Option<()> {
        let descriptor = Descriptor::read(&self.descriptors, head)?;
        if descriptor.flags & VRING_DESC_F_INDIRECT == 0 {
            return self.follow(&self.descriptors, descriptor, to_write, buffers);
        }
        let table = self.memory.of_guest(descriptor.address, descriptor.len)?;
        let table = table.get_array_ref(0, table.len() / 16).ok()?;
        self.follow(&table, Descriptor::read(&table, 0)?, to_write, buffers)
    }

    #[inline(always)]
    fn follow(
        &self,
        table: &Descriptors,
        mut descriptor: Descriptor,
        to_write: bool,
        buffers: &mut Buffers<'a>,
    ) -> Option<()> {
        let expected = if to_write { VRING_DESC_F_WRITE } else { 0 };
        loop {
            let Descriptor { mut address, mut len, flags, next } = descriptor;
            buffers.descriptors += 1;
            let is_sound = flags & (VRING_DESC_F_WRITE | VRING_DESC_F_INDIRECT) == expected;
            (is_sound && buffers.descriptors <= MAX_DESCRIPTORS).then_some(())?;
            buffers.len += len;
            // A buffer may go on in the next region.
            while len > 0 {
                let slice = self.memory.of_guest(address, len)?;
                (address, len) = (address.checked_add(slice.len() as u64)?, len - slice.len());
                buffers.slices.push(slice);
            }
            if flags & VRING_DESC_F_NEXT == 0 {
                return Some(());
            }
            descriptor = Descriptor::read(table, next)?;
        }
    }

    /// Gives the next chain back, with the number of bytes that were written to it.
    #[inline]
    pub fn complete(&mut self, head: u16, written: usize) {
        self.completions.store(self.slot(0), (u64::from(head) | (written as u64) << 32).to_le());
        self.position += 1;
    }

    /// Whether the guest should signal each time that it offers chains, which costs it an exit.
    #[inline]
    pub fn want_kicks(&self, is_wanted: bool) {
        let flags = if is_wanted { 0 } else { VRING_USED_F_NO_NOTIFY as u16 }.to_le();
        if self.used_flags.load(Relaxed) != flags {
            self.used_flags.store(flags, Relaxed);
            // The guest offers and then reads our flags. One of us must see the other.
            fence(SeqCst);
        }
    }

    #[inline(always)]
    fn slot(&self, ahead: usize) -> usize {
        (self.position + ahead) & (self.heads.len() - 1)
    }
}

struct Descriptor {
    address: u64,
    len: usize,
    flags: u32,
    next: u16,
}

impl Descriptor {
    #[inline(always)]
    fn read(table: &Descriptors, index: u16) -> Option<Self> {
        let index = Some(usize::from(index)).filter(|&index| index < table.len())?;
        let [address, rest] = table.load(index).map(u64::from_le);
        let (len, flags, next) = (rest as u32, (rest >> 32) as u16, (rest >> 48) as u16);
        Some(Self { address, len: len as usize, flags: flags.into(), next })
    }
}
