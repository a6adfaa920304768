//! Telling a journal, and whoever else follows, of each change to the switch's state.
//!
//! A transaction leaves a section in a queue before the next one on its tables begins. A flush moves the
//! queue to the journal in one piece, and nothing is acknowledged before that. The sections only say what
//! each flow, group and meter has become. So a [`Feed`] can copy the tables while they change: what it has
//! collected meanwhile puts the copy right.

mod feed;

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use vswitch_packet::Time;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::Routing;
use vswitch_protocols::Protocol;
use vswitch_tables::Tables;
use vswitch_tables::rule::Rule;
use vswitch_tables::tlv::TlvTable;

pub use self::feed::Feed;
use super::Switch;
use crate::records::{encode, format, sections};

/// A flush of so many flows, groups and meters is no longer quick.
const LONG_QUEUE: usize = 1024;
/// How often what only traffic has changed is written again: the counters of ports, and the ages of addresses.
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

/// Where the sections outlast the process.
pub trait Journal: Send {
    /// Adds all of `pieces` or none. Returns false if it has failed, and will never be read.
    #[must_use]
    fn append(&mut self, pieces: &[Vec<u8>]) -> bool;
}

/// What the switch's owner knows, and keeps with the saved state.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Surroundings {
    /// Tells one database from another.
    pub database: u128,
    /// What an operator has added to the host's.
    pub routing: Routing,
    /// By name.
    pub bridges: BTreeMap<String, BridgeIdentity>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BridgeIdentity {
    /// Tells the bridge from a later one of the same name.
    pub uuid: u128,
    /// The port numbers that have been in use, and that flows may still name.
    pub spent_ports: Vec<u16>,
}

/// What a journal has been given since it was begun.
#[derive(Clone, Copy, Default)]
pub struct JournalUse {
    pub bytes: usize,
    /// Flows, groups and meters that it has been told of, and how many of them are no more.
    pub entries: usize,
    pub outdated_entries: usize,
    /// The bytes of all other sections.
    pub other_bytes: usize,
}

#[derive(Default)]
pub(super) struct Recorder {
    /// Whether anyone has ever followed.
    is_on: AtomicBool,
    queue: Mutex<Queue>,
    /// Taken before `outputs`, so that a barrier does not wait while a large table of addresses is read.
    checkpoints: Mutex<Checkpoints>,
    outputs: Mutex<Outputs>,
}

#[derive(Default)]
struct Queue {
    changes: Vec<Queued>,
    added: usize,
    outdated: usize,
    surroundings: Surroundings,
    /// Whether those, or anything of a bridge but its pipeline, has changed.
    has_new_settings: bool,
}

impl Queue {
    fn is_short(&self) -> bool {
        self.added + self.outdated < LONG_QUEUE
    }
}

enum Queued {
    Encoded(Vec<u8>),
    /// A poll thread has no time to encode it.
    Raw(Box<Commit>),
}

#[derive(Default)]
struct Outputs {
    journal: Option<(Box<dyn Journal>, JournalUse)>,
    feeds: Vec<Weak<Mutex<Vec<u8>>>>,
}

#[derive(Default)]
struct Checkpoints {
    /// Changes with each bridge's addresses.
    fingerprints: HashMap<BridgeId, u64>,
    refreshed: Time,
}

/// A change to a pipeline, whose flows have yet to be encoded.
pub(super) struct Commit {
    pub record: format::Change,
    pub rules: Vec<Arc<Rule>>,
    pub tlv: TlvTable,
}

impl Commit {
    /// As if one transaction had made `tables`.
    fn of_all(tables: &Tables, now: Time) -> Self {
        let tlv = tables.flows.tlv.clone();
        let tlv_table = Some(encode::tlv_table(&tlv));
        let record = format::Change { tlv_table, ..format::Change::new(tables.id.0, now.0) };
        Self { record, rules: tables.rules(), tlv }
    }

    fn encode(Self { record, rules, tlv }: Self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(64 + 96 * rules.len());
        let authors = encode::authors(record.pipeline, &rules);
        let flows = encode::lazy_flows(rules, tlv, Time(record.at));
        sections::append(&record.with_flows(flows), &mut bytes);
        authors.iter().for_each(|authors| sections::append(authors, &mut bytes));
        bytes
    }
}

impl Recorder {
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// The caller must hold the `writer` of the tables, unless they are new.
    pub fn note_commit(&self, commit: Commit, may_encode: bool) {
        let format::Change { meters, groups, removed_flows, .. } = &commit.record;
        // A group or a meter most likely takes the place of another.
        let others = meters.len() + groups.len();
        let (added, outdated) = (commit.rules.len() + others, removed_flows.len() + others);
        let change = match may_encode {
            true => Queued::Encoded(Commit::encode(commit)),
            false => Queued::Raw(Box::new(commit)),
        };
        let mut queue = self.queue.lock();
        queue.changes.push(change);
        (queue.added, queue.outdated) = (queue.added + added, queue.outdated + outdated);
    }

    pub fn note_new_tables(&self, tables: &Tables, now: Time) {
        if self.is_on() {
            self.note_commit(Commit::of_all(tables, now), true);
        }
    }

    pub fn note_discarded(&self, tables: &Tables) {
        let flows: usize = tables.flows.iter().map(|(_, table)| table.active as usize).sum();
        self.queue.lock().outdated += flows + tables.groups.size() + tables.meters.size();
    }

    /// Call after the change, while `control` is still held.
    pub fn note_new_settings(&self) {
        self.queue.lock().has_new_settings = true;
    }
}

impl Switch {
    pub fn set_surroundings(&self, surroundings: Surroundings) {
        let mut queue = self.recorder.queue.lock();
        queue.has_new_settings |= queue.surroundings != surroundings;
        queue.surroundings = surroundings;
    }

    /// Puts every change so far in the journal.
    pub fn flush_journal(&self) {
        let outputs = &self.recorder.outputs;
        let is_quick = || self.recorder.queue.lock().is_short();
        match outputs.try_lock().filter(|_| is_quick()) {
            Some(mut outputs) => self.flush(&mut outputs, Vec::new()),
            None => self.blocking(|| self.flush(&mut outputs.lock(), Vec::new())),
        }
    }

    /// The same, with the time and with what nobody is promised, such as learned addresses.
    pub fn checkpoint(&self) {
        let mut checkpoints = self.recorder.checkpoints.lock();
        if self.now() - checkpoints.refreshed >= REFRESH_INTERVAL {
            self.refresh(&mut checkpoints);
        }
        let unpromised = self.record_unpromised(&mut checkpoints);
        self.flush(&mut self.recorder.outputs.lock(), unpromised);
    }

    /// `None` if there is no journal.
    pub fn journal_use(&self) -> Option<JournalUse> {
        self.recorder.outputs.lock().journal.as_ref().map(|&(_, used)| used)
    }

    fn record_unpromised(&self, checkpoints: &mut Checkpoints) -> Vec<u8> {
        let (now, mut bytes) = (self.now(), Vec::new());
        sections::append(&encode::clock(now), &mut bytes);
        let (bridges, neighbours) = self.read(|state| {
            let own = state.bridges.values().map(|it| {
                (it.id, it.spec.name.clone(), Arc::clone(&it.macs), Arc::clone(&it.multicast))
            });
            (Vec::from_iter(own), state.neighbours.all())
        });
        let mut known = std::mem::take(&mut checkpoints.fingerprints);
        for (id, name, macs, multicast) in bridges {
            let (neighbours, mut hasher) =
                (encode::neighbours(&neighbours, id), DefaultHasher::new());
            (macs.version(), multicast.version()).hash(&mut hasher);
            neighbours.iter().for_each(|it| (it.address, it.mac).hash(&mut hasher));
            checkpoints.fingerprints.insert(id, hasher.finish());
            if known.remove(&id) != Some(hasher.finish()) {
                if multicast.version() > 0 {
                    sections::append(&encode::multicast(name.clone(), &multicast), &mut bytes);
                }
                let stations = encode::stations(&macs, now);
                sections::append(&format::Addresses { name, stations, neighbours }, &mut bytes);
            }
        }
        self.record_links(&mut bytes);
        sections::append_with(sections::CONNECTIONS, &mut bytes, |out| {
            self.dataplane.conntrack.save_unrecorded(now, out);
        });
        bytes
    }

    /// BFD is left out: there may be thousands of sessions, and each comes up again within seconds.
    fn record_links(&self, out: &mut Vec<u8>) {
        let sessions = self.save_link_protocols(|kind| kind != Protocol::Bfd);
        if !sessions.is_empty() {
            sections::append(&format::Links { sessions }, out);
        }
    }

    /// Has the next checkpoint say all but the pipelines again.
    fn refresh(&self, checkpoints: &mut Checkpoints) {
        checkpoints.fingerprints.clear();
        checkpoints.refreshed = self.now();
        self.recorder.note_new_settings();
    }

    fn flush(&self, outputs: &mut Outputs, mut others: Vec<u8>) {
        // The bridges come first, so that the queue has all of the pipelines that they name.
        let mut queue = self.recorder.queue.lock();
        if std::mem::take(&mut queue.has_new_settings) {
            let surroundings = record_surroundings(&queue.surroundings);
            MutexGuard::unlocked(&mut queue, || {
                sections::append(&surroundings, &mut others);
                self.read(|state| {
                    for bridge in state.bridges.values() {
                        sections::append(&encode::bridge(&self.dataplane, bridge), &mut others);
                        sections::append(&encode::table_modes(bridge), &mut others);
                        encode::balances(bridge)
                            .iter()
                            .for_each(|it| sections::append(it, &mut others));
                    }
                });
                self.record_links(&mut others);
            });
        }
        let Queue { changes, added, outdated, .. } = &mut *queue;
        let (changes, added, outdated) =
            (std::mem::take(changes), std::mem::take(added), std::mem::take(outdated));
        drop(queue);
        if changes.is_empty() && others.is_empty() {
            return;
        }

        let other_bytes = others.len();
        let encoded = changes.into_iter().map(|change| match change {
            Queued::Encoded(bytes) => bytes,
            Queued::Raw(commit) => Commit::encode(*commit),
        });
        let pieces: Vec<_> = encoded.chain([others]).collect();
        outputs.feeds.retain(|feed| {
            feed.upgrade()
                .map(|it| pieces.iter().for_each(|piece| it.lock().extend(piece)))
                .is_some()
        });
        outputs.journal.take_if(|(journal, used)| {
            used.bytes += pieces.iter().map(Vec::len).sum::<usize>();
            used.other_bytes += other_bytes;
            used.entries += added;
            used.outdated_entries += outdated;
            !journal.append(&pieces)
        });
    }
}

fn record_surroundings(surroundings: &Surroundings) -> format::Surroundings {
    let (addresses, routes) = encode::routing(&surroundings.routing);
    let bridges = surroundings.bridges.iter();
    let bridges = bridges.map(|(name, it)| (name.clone(), it.uuid, it.spent_ports.clone()));
    format::Surroundings {
        database: surroundings.database,
        addresses,
        routes,
        bridges: bridges.collect(),
    }
}
