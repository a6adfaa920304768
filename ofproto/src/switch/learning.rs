//! Adding the flows that packets learn.
//!
//! A learned flow is added before the next packet is handled. But whoever forwards a packet must not
//! wait for a controller's long transaction, so then the flow waits instead, with all that come after it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::Part;
use vswitch_pipeline::translate::LearnedFlow;

use super::{Switch, Target};

/// The flows that may wait in one bridge.
const MAX_DEFERRED: usize = 4096;

/// A bridge has an entry from when a flow first waits until a job has added the last.
pub(super) type Deferred = HashMap<BridgeId, Waiting>;

#[derive(Default)]
pub(super) struct Waiting {
    flows: Vec<LearnedFlow>,
    has_overflowed: bool,
}

impl Switch {
    pub(super) fn learn(&self, learned: LearnedFlow) {
        let (bridge, target) = (learned.bridge, Target::Tables(learned.tables));
        let may_go_first = !self.deferred.lock().contains_key(&bridge);
        let outcome =
            may_go_first.then(|| self.try_transact(bridge, target, |it| it.learn(&learned)));
        match outcome.flatten() {
            Some(Ok(())) => {}
            Some(Err(error)) => tracing::debug!("cannot learn a flow: {error}"),
            None => self.defer(learned),
        }
    }

    /// Returns once the flows that have been learned so far are in their tables.
    pub fn finish_learning(&self) {
        let bridges: Vec<_> = self.deferred.lock().keys().copied().collect();
        bridges.into_iter().for_each(|bridge| self.finish_learning_in(bridge));
    }

    /// Makes a controller's packets wait, rather than lose what they teach.
    pub(crate) fn make_room_to_learn(&self, bridge: BridgeId) {
        if self.deferred.lock().get(&bridge).is_some_and(|it| it.flows.len() > MAX_DEFERRED / 2) {
            self.finish_learning_in(bridge);
        }
    }

    pub(crate) fn finish_learning_in(&self, bridge: BridgeId) {
        if !self.deferred.lock().contains_key(&bridge) {
            return;
        }
        let take = || self.deferred.lock().get_mut(&bridge).map(std::mem::take).unwrap_or_default();
        let mut has_overflowed = false;
        let outcome = self.transact(bridge, Target::Live, |transaction| {
            // Only now, so that nobody takes them for added while they are on their way.
            let waiting = take();
            has_overflowed = waiting.has_overflowed;
            transaction.learn_late(&waiting.flows)
        });
        if outcome.is_err() {
            take();
        }
        // The packets whose flows found no room must be translated again.
        self.changed(has_overflowed.then_some(Part::Bridge(bridge)));
    }

    fn defer(&self, learned: LearnedFlow) {
        let (bridge, mut deferred) = (learned.bridge, self.deferred.lock());
        let is_first = !deferred.contains_key(&bridge);
        let waiting = deferred.entry(bridge).or_default();
        match waiting.flows.len() < MAX_DEFERRED {
            true => waiting.flows.push(learned),
            false => waiting.has_overflowed = true,
        }
        drop(deferred);
        if is_first {
            self.spawn(move |switch| switch.drain(bridge));
        }
    }

    fn drain(&self, bridge: BridgeId) {
        loop {
            self.finish_learning_in(bridge);
            if let Entry::Occupied(waiting) = self.deferred.lock().entry(bridge)
                && waiting.get().flows.is_empty()
            {
                waiting.remove();
                return;
            }
        }
    }
}
