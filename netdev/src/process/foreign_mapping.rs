//! A mapping of another program's file, which that program may shorten at any time.
//!
//! Touching a page beyond a file's end raises SIGBUS. The handler then puts empty memory in the
//! mapping's place, and the access goes on.
#![expect(unsafe_code)]

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use vm_memory::{FileOffset, MmapRegion};

const MAX_MAPPINGS: usize = 16_384;
/// Half of a process's addresses.
const MAX_TOTAL_LEN: usize = 64 << 40;

/// A free one has no length. A signal handler can read these, where it could take no lock.
struct Record {
    start: AtomicUsize,
    len: AtomicUsize,
    is_lost: AtomicBool,
}

static RECORDS: [Record; MAX_MAPPINGS] = [const {
    Record { start: AtomicUsize::new(0), len: AtomicUsize::new(0), is_lost: AtomicBool::new(false) }
}; MAX_MAPPINGS];
static CLAIMING: Mutex<()> = Mutex::new(());

pub(crate) struct ForeignMapping {
    bytes: MmapRegion,
    record: &'static Record,
}

impl ForeignMapping {
    pub fn new(file: File, offset: u64, len: usize) -> io::Result<Self> {
        super::faults::mend_bus_errors(absorb_fault)?;
        let _claiming = CLAIMING.lock();
        let total = RECORDS.iter().map(|record| record.len.load(Relaxed)).sum::<usize>();
        let record = RECORDS.iter().find(|record| record.len.load(SeqCst) == 0);
        let record = record.filter(|_| total.saturating_add(len) <= MAX_TOTAL_LEN);
        let record =
            record.ok_or_else(|| io::Error::other("the switch has mapped all that it can"))?;
        let bytes =
            MmapRegion::from_file(FileOffset::new(file, offset), len).map_err(io::Error::other)?;
        // SAFETY: the range is mapped, and the advice only keeps it out of our core dumps.
        unsafe { libc::madvise(bytes.as_ptr().cast(), len, libc::MADV_DONTDUMP) };
        record.is_lost.store(false, SeqCst);
        record.start.store(bytes.as_ptr() as usize, SeqCst);
        record.len.store(len, SeqCst);
        Ok(Self { bytes, record })
    }

    #[inline]
    pub fn bytes(&self) -> &MmapRegion {
        &self.bytes
    }

    /// Whether it has been replaced, and so is no longer shared.
    #[inline]
    pub fn is_lost(&self) -> bool {
        self.record.is_lost.load(Relaxed)
    }
}

impl Drop for ForeignMapping {
    fn drop(&mut self) {
        self.record.len.store(0, SeqCst);
    }
}

/// Returns whether a bus error at `address` was in such a mapping, and is mended.
fn absorb_fault(address: usize) -> bool {
    RECORDS.iter().any(|record| {
        // A length that is the same before and after belongs to the start.
        let (len, start) = (record.len.load(SeqCst), record.start.load(SeqCst));
        if address.wrapping_sub(start) >= len || record.len.load(SeqCst) != len {
            return false;
        }
        record.is_lost.store(true, SeqCst);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the faulting thread is using the mapping, so it is not being dropped. Its bytes are only
        // ever read as volatile ones, which may change at any time.
        unsafe { libc::mmap(start as *mut _, len, access, flags, -1, 0) != libc::MAP_FAILED }
    })
}
