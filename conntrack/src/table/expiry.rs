//! Finding and removing the connections that have expired.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::{Page, Table, ZoneLimit};
use crate::Zone;
use crate::tick::Tick;

/// At most a few milliseconds of work. Commits make their own room if the sweep falls behind.
const PAGES_PER_SWEEP: usize = 1024;

/// The state of the search for a due page, which goes round the slab.
#[derive(Default)]
pub struct SweepCursor {
    page: AtomicU32,
    /// When the search last found nothing. Until time moves, it would find nothing again.
    none_due_at: AtomicU32,
}

impl Table {
    pub fn sweep(&self, now: Tick) {
        self.expire_pages(PAGES_PER_SWEEP, now);
    }

    pub fn len(&self, now: Tick) -> usize {
        self.expire_pages(usize::MAX, now);
        self.len.0.load(Relaxed)
    }

    pub fn usage(&self, zone: Zone, now: Tick) -> ZoneLimit {
        while let Some(page) = self.zones.next_due(zone, &self.slab, now) {
            self.expire(page, now);
        }
        self.zones.usage(zone)
    }

    pub(super) fn next_due(&self, now: Tick) -> Option<Page> {
        let cursor = &self.cursor.0;
        if now.0 <= cursor.none_due_at.load(Relaxed) {
            return None;
        }
        let start = cursor.page.load(Relaxed);
        let mut round = (start..self.slab.page_count()).chain(0..start).map(Page);
        let due = round.find(|&page| self.slab.is_due(page, now));
        match due {
            Some(page) => cursor.page.store(page.0, Relaxed),
            None => cursor.none_due_at.store(now.0, Relaxed),
        }
        due
    }

    /// Removes what has expired in `page`, which is then no longer due.
    pub(super) fn expire(&self, page: Page, now: Tick) {
        self.slab.clear_due(page);
        for entry in page.cells().filter_map(|cell| self.lock(cell)) {
            if entry.is_expired(now) {
                self.remove(entry);
            } else {
                self.note_expiry(&entry);
            }
        }
    }

    fn expire_pages(&self, most: usize, now: Tick) {
        for page in std::iter::from_fn(|| self.next_due(now)).take(most) {
            self.expire(page, now);
        }
    }
}
