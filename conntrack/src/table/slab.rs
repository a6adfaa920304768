//! Where connections live: cells with a lock each, in pages that belong to one zone at a time.
//!
//! Each page has a time before which none of its connections expires. Finding what has expired
//! reads those times, four bytes for [`PAGE_CELLS`] connections, and visits only the pages that
//! are *due*: those whose time has passed.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use spin::mutex::SpinMutex;
use spin::relax::Yield;

use super::chunks::Chunks;
use super::{CAPACITY, CacheLine};
use crate::entry::Entry;
use crate::tick::Tick;

pub const PAGE_CELLS: u32 = u32::BITS;
const PAGES: usize = CAPACITY / PAGE_CELLS as usize;

/// Two cache lines, which processors fetch as a pair. The lock is held for some nanoseconds, and a
/// spin lock, having no waiters to wake, is released by a plain store.
#[derive(Default)]
#[repr(align(128))]
pub struct Cell(pub SpinMutex<Option<Entry>, Yield>);

const _: () = assert!(size_of::<Cell>() == 128);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CellId(pub u32);

impl CellId {
    pub fn page(self) -> Page {
        Page(self.0 / PAGE_CELLS)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Page(pub u32);

impl Page {
    pub fn cell(self, index: u32) -> CellId {
        CellId(self.0 * PAGE_CELLS + index)
    }

    pub fn cells(self) -> impl Iterator<Item = CellId> {
        (0..PAGE_CELLS).map(move |index| self.cell(index))
    }
}

pub struct Slab {
    cells: Chunks<Cell, 2048>,
    due: Chunks<AtomicU32, 4096>,
    /// How many pages were ever used. It changes under the lock of `spare`.
    pages: CacheLine<AtomicU32>,
    spare: CacheLine<Mutex<Vec<Page>>>,
}

impl Slab {
    pub fn new() -> Self {
        Self {
            cells: Chunks::new(CAPACITY),
            due: Chunks::new(PAGES),
            pages: CacheLine::default(),
            spare: CacheLine::default(),
        }
    }

    #[inline(always)]
    pub fn cell(&self, id: CellId) -> &Cell {
        self.cells.get_or_make(id.0 as usize)
    }

    pub fn page_count(&self) -> u32 {
        self.pages.0.load(Relaxed)
    }

    pub fn take_page(&self) -> Option<Page> {
        let mut spare = self.spare.0.lock();
        spare.pop().or_else(|| {
            let page = Page(self.page_count());
            ((page.0 as usize) < PAGES).then(|| {
                self.clear_due(page);
                self.pages.0.store(page.0 + 1, Relaxed);
                page
            })
        })
    }

    pub fn return_page(&self, page: Page) {
        self.spare.0.lock().push(page);
    }

    pub fn is_due(&self, page: Page, now: Tick) -> bool {
        self.due(page).load(Relaxed) <= now.0
    }

    /// The caller must go on to lock every cell of the page, and note each expiry again.
    pub fn clear_due(&self, page: Page) {
        self.due(page).store(Tick::NEVER.0, Relaxed);
    }

    /// The caller must hold the cell's lock, which orders this against [`Self::clear_due`].
    pub fn note_expiry(&self, cell: CellId, expires: Tick) {
        let due = self.due(cell.page());
        if expires.0 < due.load(Relaxed) {
            due.fetch_min(expires.0, Relaxed);
        }
    }

    fn due(&self, page: Page) -> &AtomicU32 {
        self.due.get_or_make(page.0 as usize)
    }
}
