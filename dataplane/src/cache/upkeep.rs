//! The work on a cache that no packet asks for: crediting hits, and removing what is stale, idle or
//! unreachable. It is done a slice at a time, so that packets never wait for long.

use std::time::Duration;

use vswitch_packet::Time;

use super::{Cache, Epoch, SlowPath};

/// The entries that one slice takes for each kind of work.
pub(super) const SLICE: usize = 128;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// The time in which the sweep visits every entry.
const SWEEP_PERIOD: Duration = Duration::from_secs(2);

/// How many entries have been credited, and how many slots swept, since the cache was made.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    credited: u64,
    swept: u64,
}

impl<S: SlowPath> Cache<'_, S> {
    /// Asks for every hit so far to be credited. Returns the progress at which they are.
    pub fn plan_credit(&mut self) -> Progress {
        self.owed.credited = self.done.credited + self.dirty.len() as u64;
        Progress { swept: 0, ..self.owed }
    }

    /// The same, and for as much of a sweep as suits the time `elapsed`.
    pub fn plan_sweep(&mut self, elapsed: Duration) -> Progress {
        let slots = self.entries.capacity() as u64;
        let share = (slots as f64 * elapsed.div_duration_f64(SWEEP_PERIOD).min(1.0)).ceil();
        self.owed.swept = (self.owed.swept + share as u64).min(self.done.swept + slots);
        self.plan_credit();
        self.owed
    }

    pub fn has_reached(&self, goal: Progress) -> bool {
        self.done.credited >= goal.credited && self.done.swept >= goal.swept
    }

    /// Does a slice of what is planned, and returns whether more is left. No packet may be on its way.
    pub fn keep_up(&mut self, epoch: Epoch, now: Time) -> bool {
        for _ in 0..(self.owed.credited - self.done.credited).min(SLICE as u64) {
            let id = self.dirty.pop_front().expect("only dirty entries are owed");
            self.entries.get_mut(id.0).into_iter().for_each(|it| it.credit(self.slow_path));
            self.done.credited += 1;
        }
        for _ in 0..(self.owed.swept - self.done.swept).min(SLICE as u64) {
            self.sweep_next(epoch, now);
        }
        self.tree.resume(SLICE);
        self.free_orphans();
        let has_more = !self.has_reached(self.owed) || self.tree.has_postponed();
        if !has_more && self.entries.is_empty() {
            self.entries.shrink_to_fit();
        }
        has_more
    }

    /// Frees tables that nothing leads to, with a slice of their entries. No packet may be on its way.
    pub fn free_orphans(&mut self) {
        let mut budget = SLICE;
        while let Some(orphan) = self.tree.next_orphan() {
            let ids: Vec<_> = self.tree.tables[orphan.0].entries.ids().take(budget).collect();
            budget -= ids.len();
            ids.into_iter().for_each(|id| self.remove(id));
            match self.tree.tables[orphan.0].entries.masks() {
                0 => self.tree.free(orphan),
                _ => self.tree.postpone(orphan),
            }
        }
    }

    fn sweep_next(&mut self, epoch: Epoch, now: Time) {
        self.done.swept += 1;
        let id = self.advance_hand();
        if let Some(entry) = self.entries.get_mut(id.0)
            && (now - entry.uncredited.last > IDLE_TIMEOUT
                || !entry.revalidate(self.slow_path, self.epochs, epoch))
        {
            self.remove(id);
        }
    }
}
