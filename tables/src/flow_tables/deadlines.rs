//! The rules that have a timeout, in the order in which they may expire.
//!
//! Traffic prolongs a rule's life without telling anyone. So a rule is filed under the deadline that
//! it had then, and is filed again if it turns out to be alive at that time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use vswitch_openflow::message::RemovalReason;
use vswitch_packet::Time;

use crate::rule::{Rule, address};

/// It has a lock of its own, since poll threads carry out `fin_timeout`.
#[derive(Debug, Default)]
pub struct Deadlines(Mutex<Queue>);

#[derive(Debug, Default)]
struct Queue {
    /// By the rule's `due`, and its address.
    rules: BTreeMap<(Time, usize), Arc<Rule>>,
    shortened: Vec<Arc<Rule>>,
}

impl Deadlines {
    pub(super) fn insert(&self, rule: &Arc<Rule>) {
        if rule.deadline().is_some() {
            self.0.lock().insert(rule);
        }
    }

    /// Call once the rule is hidden.
    pub(super) fn remove(&self, rule: &Arc<Rule>) {
        self.0.lock().remove(rule);
    }

    /// Carries out `fin_timeout`. Zero means no limit.
    pub fn shorten(&self, rule: &Arc<Rule>, idle: u16, hard: u16) {
        if rule.shorten_timeouts(idle, hard) {
            let mut queue = self.0.lock();
            if rule.is_current() {
                queue.insert(rule);
                queue.shortened.push(Arc::clone(rule));
            }
        }
    }

    /// Whether [`Self::take_expired`] or [`Self::take_shortened`] may have anything.
    pub fn need_attention(&self, now: Time) -> bool {
        let queue = self.0.lock();
        !queue.shortened.is_empty() || queue.rules.keys().next().is_some_and(|&(due, _)| due < now)
    }

    /// Looks at up to `count` rules, and moves those that have expired to `expired`. Returns whether
    /// there may be more.
    pub fn take_expired(
        &self,
        now: Time,
        count: usize,
        expired: &mut Vec<(Arc<Rule>, RemovalReason)>,
    ) -> bool {
        let mut queue = self.0.lock();
        for _ in 0..count {
            let Some(first) = queue.rules.first_entry().filter(|it| it.key().0 < now) else {
                return false;
            };
            let rule = first.remove();
            match rule.expiry(now) {
                Some(reason) => expired.push((rule, reason)),
                None => queue.insert(&rule),
            }
        }
        true
    }

    /// The rules whose timeouts have been shortened since the last call.
    pub fn take_shortened(&self) -> Vec<Arc<Rule>> {
        std::mem::take(&mut self.0.lock().shortened)
    }
}

impl Queue {
    fn insert(&mut self, rule: &Arc<Rule>) {
        self.remove(rule);
        if let Some(due) = rule.deadline() {
            rule.due.store(due.0, Relaxed);
            self.rules.insert((due, address(rule)), Arc::clone(rule));
        }
    }

    fn remove(&mut self, rule: &Arc<Rule>) {
        self.rules.remove(&(Time(rule.due.load(Relaxed)), address(rule)));
    }
}
