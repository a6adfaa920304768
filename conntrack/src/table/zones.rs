//! Each zone's limit, timeouts, count and pages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::chunks::Chunks;
use super::slab::{CellId, PAGE_CELLS, Page, Slab};
use super::{CacheLine, Source};
use crate::tick::Tick;
use crate::timeouts::{Policy, Timeouts};
use crate::{CommitError, Zone};

/// A zone's limit, where 0 means none, and its number of connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ZoneLimit {
    pub zone: Zone,
    pub limit: u32,
    pub count: u32,
}

#[derive(Default)]
struct ZoneState {
    limit: Option<u32>,
    count: u32,
    /// How much of `count` each source holds.
    held: BTreeMap<Source, u32>,
    pages: BTreeSet<Page>,
    /// The pages that have room, with a bit for each vacant cell.
    vacancies: BTreeMap<Page, u32>,
    /// Where the search for a due page goes on.
    cursor: Page,
    /// When that search last found nothing. Until time moves, it would find nothing again.
    none_due_at: Tick,
}

impl ZoneState {
    /// A zone that only one source uses is that source's to fill.
    fn admits(&self, source: Source, limit: u32) -> bool {
        if limit == 0 {
            return true;
        }
        let held = self.held.get(&source).copied().unwrap_or(0);
        let free = limit.saturating_sub(self.count);
        free > 0 && (held == self.count || source.may_take(held as usize, free as usize))
    }
}

pub struct Zones {
    states: Chunks<CacheLine<Mutex<ZoneState>>, 64>,
    pub default_limit: AtomicU32,
    policies: Chunks<Policy, 64>,
}

impl Zones {
    pub fn new() -> Self {
        let (states, policies) = (Chunks::new(1 << u16::BITS), Chunks::new(1 << u16::BITS));
        Self { states, default_limit: AtomicU32::new(0), policies }
    }

    pub fn policy(&self, zone: Zone) -> &Policy {
        self.policies.get_or_make(zone.0.into())
    }

    #[inline(always)]
    pub fn timeouts(&self, zone: Zone) -> Timeouts<'_> {
        Timeouts(self.policies.get(zone.0.into()))
    }

    pub fn set_limit(&self, zone: Zone, limit: Option<u32>) {
        self.lock(zone).limit = limit;
    }

    /// The zones that have a limit of their own.
    pub fn limited(&self) -> impl Iterator<Item = Zone> {
        let state = |zone: Zone| self.states.get(zone.0.into());
        let is_limited = move |zone| state(zone).is_some_and(|it| it.0.lock().limit.is_some());
        (0..=u16::MAX).map(Zone).filter(move |&zone| is_limited(zone))
    }

    /// The count includes connections that have expired and are not yet removed.
    pub(super) fn usage(&self, zone: Zone) -> ZoneLimit {
        let state = self.lock(zone);
        ZoneLimit { zone, limit: self.limit(&state), count: state.count }
    }

    pub(super) fn admits(&self, zone: Zone, source: Source) -> bool {
        let state = self.lock(zone);
        state.admits(source, self.limit(&state))
    }

    pub(super) fn pages(&self, zone: Zone) -> Vec<Page> {
        self.lock(zone).pages.iter().copied().collect()
    }

    pub(super) fn next_due(&self, zone: Zone, slab: &Slab, now: Tick) -> Option<Page> {
        let mut state = self.lock(zone);
        if now <= state.none_due_at {
            return None;
        }
        let mut round = state.pages.range(state.cursor..).chain(state.pages.range(..state.cursor));
        let due = round.find(|&&page| slab.is_due(page, now)).copied();
        match due {
            Some(page) => state.cursor = page,
            None => state.none_due_at = now,
        }
        due
    }

    /// Takes the lowest vacant cell, so that a zone that shrinks empties its other pages.
    pub(super) fn take_cell(
        &self,
        zone: Zone,
        source: Source,
        slab: &Slab,
    ) -> Result<CellId, CommitError> {
        let mut state = self.lock(zone);
        if !state.admits(source, self.limit(&state)) {
            return Err(CommitError::ZoneLimit);
        }
        if state.vacancies.is_empty() {
            let page = slab.take_page().ok_or(CommitError::TableFull)?;
            state.pages.insert(page);
            state.vacancies.insert(page, u32::MAX);
        }
        state.count += 1;
        *state.held.entry(source).or_default() += 1;
        let mut page = state.vacancies.first_entry().expect("a page was just added if needed");
        let vacant = *page.get();
        let cell = page.key().cell(vacant.trailing_zeros());
        match vacant & (vacant - 1) {
            0 => page.remove(),
            rest => page.insert(rest),
        };
        Ok(cell)
    }

    pub(super) fn return_cell(&self, zone: Zone, source: Source, slab: &Slab, cell: CellId) {
        let mut state = self.lock(zone);
        state.count -= 1;
        let held = state.held.get_mut(&source).expect("a cell's source was counted");
        *held -= 1;
        if *held == 0 {
            state.held.remove(&source);
        }
        let vacant = state.vacancies.entry(cell.page()).or_default();
        *vacant |= 1 << (cell.0 % PAGE_CELLS);
        if *vacant == u32::MAX {
            state.vacancies.remove(&cell.page());
            state.pages.remove(&cell.page());
            slab.return_page(cell.page());
        }
    }

    fn limit(&self, state: &ZoneState) -> u32 {
        state.limit.unwrap_or_else(|| self.default_limit.load(Relaxed))
    }

    fn lock(&self, zone: Zone) -> MutexGuard<'_, ZoneState> {
        self.states.get_or_make(zone.0.into()).0.lock()
    }
}
