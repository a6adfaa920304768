//! A BPF array that this process has in its own memory.
#![expect(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU32, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};

pub(super) struct Mapped(MmapRaw);

impl Mapped {
    /// The first `len` bytes of `array`.
    pub(super) fn new(array: impl AsFd, len: usize) -> io::Result<Self> {
        MmapOptions::new().len(len).map_raw(array.as_fd().as_raw_fd()).map(Self)
    }

    #[inline]
    pub(super) fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping starts at a page and lives as long as `self`. Any bytes make a valid
        // atomic, and each array is used either through this or through `half_words`.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }

    pub(super) fn half_words(&self) -> &[AtomicU32] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 4) }
    }
}
