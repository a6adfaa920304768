//! Keeping the table's copies up to date: the [records](super::records), and a successor's table.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::chunks::Chunks;
use super::records::{self, RecordMemory, WORDS};
use super::slab::{PAGE_CELLS, Page};
use super::{CAPACITY, CellId, Locked, Table};

pub(super) struct Copies {
    memory: OnceLock<Arc<dyn RecordMemory>>,
    /// The cells below this have had their records from the start, or have been given them.
    recorded: AtomicUsize,
    /// The cells that have had a connection with a role, of which a record holds too little.
    helped: Mutex<BTreeSet<u32>>,
    is_followed: AtomicBool,
    /// For each page, a bit for each cell that has changed.
    changed: Chunks<AtomicU32, 4096>,
}

impl Copies {
    pub fn new() -> Self {
        let (memory, recorded, helped, is_followed) = Default::default();
        let changed = Chunks::new(CAPACITY / PAGE_CELLS as usize);
        Self { memory, recorded, helped, is_followed, changed }
    }

    /// The caller must hold the cell's lock.
    pub fn note_removal(&self, cell: CellId) {
        self.record(cell).into_iter().for_each(records::erase);
        self.mark(cell);
    }

    #[inline]
    fn record(&self, cell: CellId) -> Option<&[AtomicU64; WORDS]> {
        self.memory.get()?.words().as_chunks().0.get(cell.0 as usize)
    }

    #[inline]
    fn mark(&self, cell: CellId) {
        if self.is_followed.load(Relaxed) {
            self.changed_in(cell.page()).fetch_or(1 << (cell.0 % PAGE_CELLS), Relaxed);
        }
    }

    fn changed_in(&self, page: Page) -> &AtomicU32 {
        self.changed.get_or_make(page.0 as usize)
    }
}

impl Table {
    /// Must follow an insertion, and any change but of expiry or of windows.
    #[inline(never)]
    pub fn note_change(&self, entry: &Locked) {
        self.copies.record(entry.cell).into_iter().for_each(|it| records::write(it, entry));
        self.copies.mark(entry.cell);
        if entry.role().is_some() {
            self.copies.helped.lock().insert(entry.cell.0);
        }
    }

    /// How many cells were ever used.
    pub fn extent(&self) -> usize {
        (self.slab.page_count() * PAGE_CELLS) as usize
    }

    /// Writes the records that `memory` has had no room for until now. It is the same at every call.
    pub fn record_in(&self, memory: Arc<dyn RecordMemory>) {
        let room = self.copies.memory.get_or_init(|| memory).words().len() / WORDS;
        let new = self.copies.recorded.swap(room, Relaxed)..room.min(self.extent());
        new.filter_map(|cell| self.lock(CellId(cell as u32))).for_each(|it| self.note_change(&it));
    }

    pub fn visit_helped(&self, mut visit: impl FnMut(&Locked)) {
        let cells = std::mem::take(&mut *self.copies.helped.lock());
        let entries = cells.into_iter().filter_map(|cell| self.lock(CellId(cell)));
        for entry in entries.filter(|entry| entry.role().is_some()) {
            self.copies.helped.lock().insert(entry.cell.0);
            visit(&entry);
        }
    }

    /// Once it is followed, every cell counts as changed.
    pub fn set_followed(&self, is_followed: bool) {
        self.copies.is_followed.store(is_followed, Relaxed);
        for page in (0..self.slab.page_count()).filter(|_| is_followed).map(Page) {
            self.copies.changed_in(page).store(u32::MAX, Relaxed);
        }
    }

    /// Visits the cells that have changed since the last call.
    pub fn take_changed(&self, mut visit: impl FnMut(CellId, Option<&Locked>)) {
        let pages = (0..self.slab.page_count()).map(Page);
        for page in pages.filter(|&page| self.copies.changed_in(page).load(Relaxed) != 0) {
            let changed = self.copies.changed_in(page).swap(0, Relaxed);
            for cell in page.cells().filter(|cell| changed >> (cell.0 % PAGE_CELLS) & 1 != 0) {
                visit(cell, self.lock(cell).as_ref());
            }
        }
    }
}
