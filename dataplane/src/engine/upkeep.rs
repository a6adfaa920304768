//! The work that no packet asks for, on the cache and on the flows in the shortcut.

use std::sync::Arc;
use std::time::Duration;

use mio::Waker;

use super::Engine;
use crate::cache::{Cache, Progress};
use crate::{CacheStats, ShortcutStats, SlowPath};

/// How far that work must get for someone who waits.
#[derive(Clone, Copy)]
pub(crate) struct Goal {
    cache: Progress,
    review: u64,
}

impl<'a, S: SlowPath> Engine<'a, S> {
    /// Tells the slow path of every packet that has hit the cache or taken the shortcut, and makes the
    /// shortcut agree with every change.
    pub fn credit(&mut self) {
        self.plan_sync();
        while self.keep_up() {}
    }

    /// Makes the shortcut agree with every change, as a poll thread does by itself.
    pub fn settle(&mut self) {
        while self.keep_up() {}
    }

    pub fn cache_stats(&self) -> CacheStats {
        self.cache.stats()
    }

    pub fn shortcut_stats(&self) -> ShortcutStats {
        self.promotions.stats()
    }

    pub(crate) fn cache(&mut self) -> &mut Cache<'a, S> {
        &mut self.cache
    }

    /// Asks for what [`Self::credit`] does.
    pub(crate) fn plan_sync(&mut self) -> Goal {
        Goal { cache: self.cache.plan_credit(), review: self.promotions.plan_review(true) }
    }

    /// The same, and for a sweep of the whole cache.
    pub(crate) fn plan_sweep(&mut self) -> Goal {
        Goal {
            cache: self.cache.plan_sweep(Duration::MAX),
            review: self.promotions.plan_review(true),
        }
    }

    /// Asks only that the shortcut agree with every change.
    pub(crate) fn plan_settling(&mut self) -> Goal {
        Goal { cache: Progress::default(), review: self.promotions.plan_review(false) }
    }

    pub(crate) fn has_reached(&self, goal: Goal) -> bool {
        self.cache.has_reached(goal.cache) && self.promotions.has_finished(goal.review)
    }

    /// Call before the last [`Self::keep_up`] ahead of a sleep, since the shortcut does not sleep.
    pub(crate) fn wake_for_changes(&self, waker: &Arc<Waker>) {
        if !self.promotions.is_empty() {
            self.shared.epochs.wake_at_next_change(waker);
        }
    }

    /// Does a slice of the work that is planned, and returns whether more is left.
    pub(crate) fn keep_up(&mut self) -> bool {
        self.catch_up();
        self.now = self.shared.clock.now();
        // First, so that the sweep finds the entries that only the shortcut uses to be in use.
        if self.promotions.needs_review(self.epoch) {
            let (promotions, mut stage) = self.promotions_and_stage();
            promotions.review(&mut stage);
        }
        self.cache.keep_up(self.epoch, self.now) | self.promotions.needs_review(self.epoch)
    }

    /// Takes the thread's flows out of the shortcut, and credits everything.
    pub(crate) fn stop(&mut self) {
        self.promotions.end_all();
        self.credit();
    }
}
