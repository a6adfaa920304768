//! Reading a BPF ring buffer. Unlike aya's reader, this keeps its place only in the shared memory, so
//! another process can go on from there.
#![expect(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use memmap2::{MmapOptions, MmapRaw};
use nix::unistd::{SysconfVar, sysconf};

const HEADER_LEN: usize = 8;
const IS_BEING_WRITTEN: u32 = 1 << 31;

/// Our programs discard no record that they have reserved.
pub(super) struct RingBuffer {
    map: OwnedFd,
    consumer: MmapRaw,
    /// A page with the producer's place, and then the data twice over, so that no record wraps.
    producer: MmapRaw,
    page: usize,
    size: usize,
}

impl RingBuffer {
    /// `size` is the one that the map was made with.
    pub fn new(map: OwnedFd, size: usize) -> io::Result<Self> {
        let page = sysconf(SysconfVar::PAGE_SIZE)?.expect("Linux has pages") as usize;
        let consumer = MmapOptions::new().len(page).map_raw(map.as_raw_fd())?;
        let mut producer = MmapOptions::new();
        let producer =
            producer.offset(page as u64).len(page + 2 * size).map_raw_read_only(map.as_raw_fd())?;
        Ok(Self { map, consumer, producer, page, size })
    }

    #[inline]
    pub fn next<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        // SAFETY: each mapping starts at a page, with a word that both sides write whole.
        let [consumed, produced] = [&self.consumer, &self.producer]
            .map(|it| unsafe { &*it.as_ptr().cast::<AtomicUsize>() });
        let place = consumed.load(Relaxed);
        if place == produced.load(Acquire) {
            return None;
        }
        let header = self.producer.as_ptr().wrapping_add(self.page + (place & (self.size - 1)));
        // SAFETY: a record starts here, within the first copy of the data, and is aligned.
        let len = unsafe { &*header.cast::<AtomicU32>() }.load(Acquire);
        if len & IS_BEING_WRITTEN != 0 {
            return None;
        }
        let len = (len as usize).min(self.size - HEADER_LEN);
        // SAFETY: it ends within the second copy, and the kernel leaves it alone until the store below.
        let result = read(unsafe { std::slice::from_raw_parts(header.add(HEADER_LEN), len) });
        // The kernel wakes only a reader that it sees to have caught up.
        consumed.store(place.wrapping_add((HEADER_LEN + len).next_multiple_of(8)), SeqCst);
        Some(result)
    }
}

impl AsFd for RingBuffer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}
