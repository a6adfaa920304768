//! Each zone's limit, count and pages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::chunks::Chunks;
use super::slab::{CellId, PAGE_CELLS, Page, Slab};
use super::{Line, Source};
use crate::tick::Tick;
use crate::{Refusal, Zone};

/// A zone's limit, where 0 means none, and its number of connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ZoneLimit {
    pub zone: Zone,
    pub limit: u32,
    pub count: u32,
}

#[derive(Default)]
struct Account {
    limit: Option<u32>,
    count: u32,
    /// The part of the count of each source that has one.
    held: BTreeMap<Source, u32>,
    pages: BTreeSet<Page>,
    /// The pages that have room, with a bit for each vacant cell.
    vacancies: BTreeMap<Page, u32>,
    /// Where the search for a due page goes on.
    hand: Page,
    /// When that search last found nothing. Until time moves, it would find nothing again.
    clean_at: Tick,
}

impl Account {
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
    accounts: Chunks<Line<Mutex<Account>>, 64>,
    pub default_limit: AtomicU32,
}

impl Zones {
    pub fn new() -> Self {
        Self { accounts: Chunks::new(1 << u16::BITS), default_limit: AtomicU32::new(0) }
    }

    pub fn set_limit(&self, zone: Zone, limit: Option<u32>) {
        self.lock(zone).limit = limit;
    }

    /// The zones that have a limit of their own.
    pub fn limited(&self) -> impl Iterator<Item = Zone> {
        let account = |zone: Zone| self.accounts.get(zone.0.into());
        let is_limited = move |zone| account(zone).is_some_and(|it| it.0.lock().limit.is_some());
        (0..=u16::MAX).map(Zone).filter(move |&zone| is_limited(zone))
    }

    /// The count includes connections that have expired and are not yet removed.
    pub(super) fn usage(&self, zone: Zone) -> ZoneLimit {
        let account = self.lock(zone);
        ZoneLimit { zone, limit: self.limit(&account), count: account.count }
    }

    pub(super) fn admits(&self, zone: Zone, source: Source) -> bool {
        let account = self.lock(zone);
        account.admits(source, self.limit(&account))
    }

    pub(super) fn pages(&self, zone: Zone) -> Vec<Page> {
        self.lock(zone).pages.iter().copied().collect()
    }

    pub(super) fn next_due(&self, zone: Zone, slab: &Slab, now: Tick) -> Option<Page> {
        let mut account = self.lock(zone);
        if now <= account.clean_at {
            return None;
        }
        let mut round =
            account.pages.range(account.hand..).chain(account.pages.range(..account.hand));
        let due = round.find(|&&page| slab.is_due(page, now)).copied();
        match due {
            Some(page) => account.hand = page,
            None => account.clean_at = now,
        }
        due
    }

    /// Takes the lowest vacant cell, so that a zone that shrinks empties its other pages.
    pub(super) fn take_cell(
        &self,
        zone: Zone,
        source: Source,
        slab: &Slab,
    ) -> Result<CellId, Refusal> {
        let mut account = self.lock(zone);
        if !account.admits(source, self.limit(&account)) {
            return Err(Refusal::ZoneLimit);
        }
        if account.vacancies.is_empty() {
            let page = slab.take_page().ok_or(Refusal::TableFull)?;
            account.pages.insert(page);
            account.vacancies.insert(page, u32::MAX);
        }
        account.count += 1;
        *account.held.entry(source).or_default() += 1;
        let mut page = account.vacancies.first_entry().expect("a page was just added if needed");
        let vacant = *page.get();
        let cell = page.key().cell(vacant.trailing_zeros());
        match vacant & (vacant - 1) {
            0 => page.remove(),
            rest => page.insert(rest),
        };
        Ok(cell)
    }

    pub(super) fn return_cell(&self, zone: Zone, source: Source, slab: &Slab, cell: CellId) {
        let mut account = self.lock(zone);
        account.count -= 1;
        let held = account.held.get_mut(&source).expect("a cell's source was counted");
        *held -= 1;
        if *held == 0 {
            account.held.remove(&source);
        }
        let vacant = account.vacancies.entry(cell.page()).or_default();
        *vacant |= 1 << (cell.0 % PAGE_CELLS);
        if *vacant == u32::MAX {
            account.vacancies.remove(&cell.page());
            account.pages.remove(&cell.page());
            slab.return_page(cell.page());
        }
    }

    fn limit(&self, account: &Account) -> u32 {
        account.limit.unwrap_or_else(|| self.default_limit.load(Relaxed))
    }

    fn lock(&self, zone: Zone) -> MutexGuard<'_, Account> {
        self.accounts.get_or_make(zone.0.into()).0.lock()
    }
}
