//! Which flows take the [shortcut](crate::shortcut), and for how long.
//!
//! A flow qualifies if its packets leave by one port, and change nothing but counters and expiry. That
//! is found out by a [`rehearsal`] over the thread's own megaflows, which then stand for the flow: they
//! get its counts, and while they hold, so does its slot. When one does not, its flows are rehearsed
//! again, and only those that would now go another way lose their slots. Their connections end the slots
//! themselves, at the moment that they change.
//!
//! All that is done in a [`review`], a slice at a time. Whoever promises that no packet meets an old
//! state [waits](crate::Dataplane::settle) for one.

mod candidates;
mod passes;
mod rehearsal;
mod review;
mod sampling;

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use slab::Slab;
use vswitch_conntrack::{Bypass, Watcher};
use vswitch_packet::Time;

use self::candidates::Candidates;
use self::passes::{PassId, Passes};
pub(crate) use self::rehearsal::Stage;
use self::rehearsal::{Rehearsal, Step};
use self::review::Reviews;
use self::sampling::Sampling;
use crate::shortcut::{Counts, Entrance, Exit, Headers, Lease, Table};
use crate::{Batch, Port, SlowPath, Tally};

/// A flow whose slot has had a packet this recently keeps it, though other packets of it do not fit.
const MIN_IDLE_TIME: Duration = Duration::from_millis(100);

/// What the shortcut has done for one thread's ports.
#[derive(Clone, Copy, Debug, Default)]
pub struct ShortcutStats {
    pub flows: usize,
    pub carried: Tally,
    /// How often a TCP flow has passed segments of its own that were still in the daemon.
    pub overtakings: u64,
}

/// One thread's flows in the shortcut.
pub(crate) struct Promotions<S: SlowPath> {
    candidates: Candidates,
    /// The flows of the current batch that have had enough packets.
    due: Vec<(u32, Headers)>,
    flows: Slab<Promoted<S>>,
    passes: Passes<S>,
    /// How many slots each port has.
    held: HashMap<Entrance, usize, foldhash::fast::RandomState>,
    reviews: Reviews,
    stats: ShortcutStats,
}

struct Promoted<S: SlowPath> {
    lease: Arc<Lease>,
    entrance: Entrance,
    input: Arc<Port>,
    route: Route<S>,
    counted: Counts,
    /// When the slot was found to be off, in real time.
    ended: Option<Time>,
}

/// What a flow's packets would pass in the engine.
struct Route<S: SlowPath> {
    /// Each with the bytes of the VLAN tags that packets have there.
    passes: Vec<(PassId, u8)>,
    connections: Vec<Bypass>,
    samplings: Vec<Sampling<S>>,
    output: Arc<Port>,
    exit: Exit,
}

impl<S: SlowPath> Promotions<S> {
    pub fn new() -> Self {
        let (candidates, due, flows, held, reviews, stats) = Default::default();
        Self { candidates, due, flows, passes: Passes::new(), held, reviews, stats }
    }

    pub fn stats(&self) -> ShortcutStats {
        self.stats
    }

    pub fn is_empty(&self) -> bool {
        self.flows.is_empty()
    }

    /// Counts a batch that has been extracted, and has yet to be changed.
    #[inline]
    pub fn observe(&mut self, table: &Table, input: &Port, batch: &Batch) {
        let counts = self.candidates.of(input.number);
        for packet in batch {
            let hash = packet.flow_hash();
            if counts.count(hash, table.threshold) {
                self.due.extend(Headers::of(packet).map(|headers| (hash, headers)));
            }
        }
    }

    #[inline]
    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Gives slots to the flows that [`Self::observe`] has found, now that their packets have run.
    pub fn promote_due(&mut self, stage: &mut Stage<S>, input: &Port, entrance: Entrance) {
        let Some(table) = stage.snapshot.shortcut.clone() else { return self.due.clear() };
        while let Some((hash, headers)) = self.due.pop() {
            let is_served = table.find(entrance, &headers).is_some_and(|slot| {
                slot.recipe().admits(&headers) || slot.idle_time() < MIN_IDLE_TIME
            });
            if !is_served && self.promote(stage, &table, input, entrance, &headers).is_none() {
                self.candidates.of(input.number).put_off(hash, table.threshold);
            }
        }
    }

    fn promote(
        &mut self,
        stage: &mut Stage<S>,
        table: &Arc<Table>,
        input: &Port,
        entrance: Entrance,
        headers: &Headers,
    ) -> Option<()> {
        let lease = table.lease(self.held.get(&entrance).copied().unwrap_or(0))?;
        let input = Arc::clone(stage.snapshot.port(input.number)?);
        let rehearsal = stage.rehearse(input.number, headers, false)?;

        // Whoever makes a change from here on sees the count, and waits for this thread's review.
        stage.shared.shortcut_flows.fetch_add(1, SeqCst);
        let is_started = !stage.shared.epochs.has_moved_from(stage.epoch)
            && watch(stage, &rehearsal, &lease)
            && lease.start(entrance, &rehearsal.recipe);
        if !is_started {
            stage.shared.shortcut_flows.fetch_sub(1, SeqCst);
            give_back(stage, lease, &rehearsal.connections);
            return Some(());
        }
        let route = self.follow(rehearsal);
        let counted = Counts::default();
        self.flows.insert(Promoted { lease, entrance, input, route, counted, ended: None });
        *self.held.entry(entrance).or_default() += 1;
        self.stats.flows += 1;
        Some(())
    }

    fn follow(
        &mut self,
        Rehearsal { steps, connections, samplings, output, exit, .. }: Rehearsal<S>,
    ) -> Route<S> {
        let follow =
            |Step { entry, program, tag_len }| (self.passes.follow(entry, program), tag_len);
        Route {
            passes: steps.into_iter().map(follow).collect(),
            connections,
            samplings,
            output,
            exit,
        }
    }
}

/// Has the rehearsal's connections end `lease` when they change. Returns false if one has already.
fn watch<S: SlowPath>(stage: &Stage<S>, rehearsal: &Rehearsal<S>, lease: &Arc<Lease>) -> bool {
    let watcher = || Arc::downgrade(lease) as Weak<dyn Watcher>;
    rehearsal.connections.iter().all(|it| stage.shared.conntrack.watch(it, watcher(), stage.now))
}

fn give_back<S: SlowPath>(stage: &Stage<S>, lease: Arc<Lease>, connections: &[Bypass]) {
    drop(lease);
    connections.iter().for_each(|it| stage.shared.conntrack.unwatch(it, stage.now));
}
