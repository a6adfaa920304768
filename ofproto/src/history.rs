//! The latest changes to flows, groups, meters and the database.
//!
//! A change keeps the rule or the group that it is about, and is put into words only when somebody
//! asks. Each subject has a ring of its own, so that busy flows do not push the database's changes out.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use vswitch_openflow::message::{Bucket, Meter, RemovalReason};
use vswitch_openflow::{Action, action};
use vswitch_packet::Time;
pub use vswitch_report::history::{Subject, Verb};
use vswitch_tables::groups::GroupEntry;
pub use vswitch_tables::rule::Author;
use vswitch_tables::rule::Rule;

/// About how much memory one subject's changes may keep.
const RING_BYTES: usize = 4 << 20;
/// What a change keeps apart from actions and text: itself, a rule with its match, and its client.
const CHANGE_BYTES: usize = 512;
/// The rest of a transaction's changes are only counted, or one bundle would fill a ring.
const MAX_LISTED: usize = 1000;

#[derive(Clone)]
pub(crate) enum Object {
    Flow { rule: Arc<Rule>, old_actions: Option<Arc<[Action]>>, reason: Option<RemovalReason> },
    Group(Arc<GroupEntry>),
    Meter(Meter),
    Text(Subject, String),
}

impl Object {
    pub fn subject(&self) -> Subject {
        match self {
            Self::Flow { .. } => Subject::Flow,
            Self::Group(_) => Subject::Group,
            Self::Meter(_) => Subject::Meter,
            Self::Text(subject, _) => *subject,
        }
    }

    fn bytes(&self) -> usize {
        let of_actions = |list: &[Action]| action::walk(list).count() * size_of::<Action>();
        let of_bucket = |it: &Bucket| size_of::<Bucket>() + of_actions(&it.actions);
        CHANGE_BYTES
            + match self {
                Self::Flow { rule, old_actions, .. } => {
                    of_actions(&rule.actions) + old_actions.as_deref().map_or(0, of_actions)
                }
                Self::Group(entry) => entry.group.buckets.iter().map(of_bucket).sum(),
                Self::Meter(_) => 0,
                Self::Text(_, text) => text.len(),
            }
    }
}

/// The changes of one transaction.
pub struct Batch {
    pub(crate) author: Arc<Author>,
    listed: Vec<(Verb, Object)>,
    unlisted: Vec<(Verb, Subject, usize)>,
}

impl Batch {
    pub fn new(author: Arc<Author>) -> Self {
        Self { author, listed: Vec::new(), unlisted: Vec::new() }
    }

    /// For what the switch does by itself, such as removing the flows that have expired.
    pub(crate) fn of_switch() -> Self {
        Self::new(Arc::new(Author("the switch".to_owned())))
    }

    pub fn describe(&mut self, verb: Verb, subject: Subject, text: impl FnOnce() -> String) {
        self.add(verb, subject, || Object::Text(subject, text()));
    }

    pub(crate) fn add(&mut self, verb: Verb, subject: Subject, object: impl FnOnce() -> Object) {
        if self.listed.len() < MAX_LISTED {
            return self.listed.push((verb, object()));
        }
        match self.unlisted.iter_mut().find(|it| (it.0, it.1) == (verb, subject)) {
            Some((.., count)) => *count += 1,
            None => self.unlisted.push((verb, subject, 1)),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub number: u64,
    pub time: Time,
    pub author: Arc<Author>,
    pub bridge: Option<Arc<str>>,
    pub verb: Verb,
    pub object: Object,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct History(Mutex<Rings>);

#[derive(Default)]
struct Rings {
    last_number: u64,
    /// By subject, each with its bytes.
    rings: [(VecDeque<Entry>, usize); 4],
}

impl History {
    pub fn record(&self, batch: Batch, bridge: Option<Arc<str>>, time: Time) {
        let Batch { author, listed, unlisted } = batch;
        let counts = unlisted.into_iter().map(|(verb, subject, count)| {
            (verb, Object::Text(subject, format!("{count} more, which are not listed")))
        });
        let Rings { last_number, rings } = &mut *self.0.lock();
        for (verb, object) in listed.into_iter().chain(counts) {
            let ((ring, total), bytes) = (&mut rings[object.subject() as usize], object.bytes());
            *total += bytes;
            while let Some(oldest) = ring.pop_front_if(|_| *total > RING_BYTES) {
                *total -= oldest.bytes;
            }
            *last_number += 1;
            let (number, author, bridge) = (*last_number, Arc::clone(&author), bridge.clone());
            ring.push_back(Entry { number, time, author, bridge, verb, object, bytes });
        }
    }

    /// The entries after the one numbered `seen`, in order, and how many more there have been.
    pub fn after(&self, seen: u64) -> (Vec<Entry>, u64) {
        let rings = self.0.lock();
        let newer = rings.rings.iter().flat_map(|(ring, _)| {
            ring.range(ring.partition_point(|entry| entry.number <= seen)..).cloned()
        });
        let (mut entries, last_number) = (Vec::from_iter(newer), rings.last_number);
        drop(rings);
        entries.sort_by_key(|entry| entry.number);
        let forgotten = last_number.saturating_sub(seen) - entries.len() as u64;
        (entries, forgotten)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(history: &History, subject: Subject, count: usize) {
        let mut batch = Batch::of_switch();
        (0..count).for_each(|_| batch.describe(Verb::Added, subject, String::new));
        history.record(batch, None, Time(0));
    }

    #[test]
    fn busy_flows_push_out_only_older_flows() {
        let history = History::default();
        record(&history, Subject::Database, 1);
        (0..20).for_each(|_| record(&history, Subject::Flow, 1000));
        let (entries, forgotten) = history.after(0);
        assert_eq!(entries[0].object.subject(), Subject::Database);
        assert_eq!((entries.len(), forgotten), (1 + 8192, 20_000 - 8192));
        let (entries, forgotten) = history.after(19_999);
        assert_eq!((entries[0].number, entries.len(), forgotten), (20_000, 2, 0));
    }

    #[test]
    fn a_large_transaction_is_counted() {
        let history = History::default();
        record(&history, Subject::Flow, 100_000);
        let (entries, _) = history.after(1000);
        let [Entry { object: Object::Text(_, text), .. }] = &entries[..] else { panic!() };
        assert_eq!(text, "99000 more, which are not listed");
    }
}
