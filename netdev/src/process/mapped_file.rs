//! A file that is written by stores to memory. They count at once, whenever the process is killed.
#![expect(unsafe_code)]

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::fcntl::posix_fallocate;

/// Nobody else may change the file, or shorten it.
pub struct MappedFile {
    file: File,
    /// As long as the file may become, so that it never moves.
    map: MmapRaw,
    len: AtomicUsize,
}

impl MappedFile {
    /// `file` must be empty.
    pub fn new(file: File, max_len: usize) -> io::Result<Self> {
        Ok(Self { map: MmapOptions::new().len(max_len).map_raw(&file)?, file, len: 0.into() })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn size(&self) -> usize {
        self.len.load(Ordering::Acquire)
    }

    /// Takes the space now, since a store that found none would be fatal.
    pub fn grow_to(&self, len: usize) -> io::Result<()> {
        let old = self.size();
        if len > self.map.len() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if len > old {
            posix_fallocate(&self.file, old as _, (len - old) as _)?;
            self.len.fetch_max(len, Ordering::Release);
        }
        Ok(())
    }

    /// Spares later stores from `start` on their page faults, if the kernel can.
    pub fn prepare_from(&self, start: usize) {
        let _ =
            self.map.advise_range(Advice::PopulateWrite, start, self.size().saturating_sub(start));
    }

    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping starts at a page and lives as long as `self`, and the file has this much.
        // Any bytes make a valid atomic, and `bytes_mut` excludes every other use.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.size() / 8) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.map.as_mut_ptr(), self.size()) }
    }
}
