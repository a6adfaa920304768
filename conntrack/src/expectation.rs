//! The connections that helpers expect.
//!
//! A control connection has at most one expectation, which is removed with it. So the limits on
//! connections bound these too, and none needs sweeping. The lock is taken after a cell's.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;

use crate::entry::{Entry, Role};
use crate::tick::Tick;
use crate::tuple::Tuple;

#[derive(Clone, Copy)]
pub struct Expectation {
    /// The original tuple of the control connection.
    pub parent: Tuple,
    /// What the first packet looks like once translated, but for its source port.
    pub target: Tuple,
    pub expires: Tick,
}

#[derive(Default)]
pub struct Expectations {
    /// Lets new connections skip the lock while nothing is expected.
    any: AtomicBool,
    /// By the first packet's tuple, with source port 0.
    by_key: RwLock<HashMap<Tuple, Expectation>>,
}

impl Expectations {
    #[inline]
    pub fn find(&self, first: &Tuple, now: Tick) -> Option<Expectation> {
        if !self.any.load(Relaxed) {
            return None;
        }
        self.by_key.read().get(&key_of(first)).copied().filter(|it| now < it.expires)
    }

    /// Adds it under the first key that no live expectation holds for another target, and returns
    /// that key.
    pub fn add(
        &self,
        mut keys: impl Iterator<Item = Tuple>,
        new: Expectation,
        now: Tick,
    ) -> Option<Tuple> {
        let mut by_key = self.by_key.write();
        let is_replaceable = |old: &Expectation| old.expires <= now || old.target == new.target;
        let key = keys.find(|key| by_key.get(key).is_none_or(is_replaceable))?;
        by_key.insert(key, new);
        self.any.store(true, Relaxed);
        Some(key)
    }

    /// Removes the expectation that `first` would meet, if it is still `parent`'s.
    pub fn withdraw(&self, first: &Tuple, parent: &Tuple) {
        let (mut by_key, key) = (self.by_key.write(), key_of(first));
        if by_key.get(&key).is_some_and(|it| it.parent == *parent) {
            by_key.remove(&key);
            self.any.store(!by_key.is_empty(), Relaxed);
        }
    }

    /// For a connection that is being removed.
    #[inline]
    pub fn withdraw_for(&self, entry: &Entry) {
        if let Some(Role::Control(control)) = entry.role()
            && let Some(key) = &control.expected
        {
            self.withdraw(key, entry.original());
        }
    }
}

fn key_of(first: &Tuple) -> Tuple {
    first.with_ports(0, first.dst_port())
}
