//! One of the four rings of an AF_XDP socket. Both places in it are kept only in the shared memory, so
//! another process can go on from there.
#![expect(unsafe_code)]

use std::io;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::{Pod, Zeroable};
use memmap2::{MmapOptions, MmapRaw};
use socket2::Socket;

/// The kernel's `xdp_ring_offset`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Offsets {
    producer: u64,
    consumer: u64,
    entries: u64,
    flags: u64,
}

/// This side either only produces or only consumes.
pub(super) struct Ring<T> {
    memory: MmapRaw,
    offsets: Offsets,
    /// A power of two.
    size: u32,
    entry: PhantomData<T>,
}

impl<T: Pod> Ring<T> {
    /// `offsets` must be what the kernel has given for the ring at `place`.
    pub fn map(socket: &Socket, place: u64, offsets: Offsets, size: u32) -> io::Result<Self> {
        let len = offsets.entries as usize + size as usize * size_of::<T>();
        let memory = MmapOptions::new().offset(place).len(len).map_raw(socket)?;
        Ok(Self { memory, offsets, size, entry: PhantomData })
    }

    /// There must be room for them.
    #[inline]
    pub fn produce(&mut self, entries: impl IntoIterator<Item = T>) {
        let start = self.word(self.offsets.producer).load(Relaxed);
        let end = entries.into_iter().fold(start, |place, entry| {
            // SAFETY: the entry lies within the mapping and is aligned. The kernel reads it only after
            // the store below.
            unsafe { self.entry(place).write(entry) };
            place.wrapping_add(1)
        });
        if end != start {
            self.word(self.offsets.producer).store(end, Release);
        }
    }

    /// What the kernel has produced, and this side has yet to consume.
    #[inline]
    pub fn waiting(&self) -> impl Iterator<Item = T> + Clone {
        let start = self.word(self.offsets.consumer).load(Relaxed);
        let count = self.word(self.offsets.producer).load(Acquire).wrapping_sub(start);
        // SAFETY: the entry lies within the mapping and is aligned. The kernel has finished with it, and
        // does not use it again until it is consumed.
        (0..count).map(move |index| unsafe { self.entry(start.wrapping_add(index)).read() })
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        if count > 0 {
            let place = self.word(self.offsets.consumer);
            place.store(place.load(Relaxed).wrapping_add(count as u32), Release);
        }
    }

    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        self.word(self.offsets.flags).load(Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0
    }

    #[inline]
    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel has put an aligned word there, before the entries, and writes it whole.
        unsafe { AtomicU32::from_ptr(self.memory.as_mut_ptr().add(offset as usize).cast()) }
    }

    #[inline]
    fn entry(&self, place: u32) -> *mut T {
        let entries = self.memory.as_mut_ptr().wrapping_add(self.offsets.entries as usize);
        entries.cast::<T>().wrapping_add((place & (self.size - 1)) as usize)
    }
}
