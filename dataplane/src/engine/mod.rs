//! One thread's way from received packets to transmitted ones.
//!
//! Each packet of a batch runs to its end before the next begins. That keeps a flow in order
//! whether its packets hit or miss and however many passes they take, and makes a batch behave
//! exactly as its packets would one by one. What batching can still hide is memory latency: the
//! first lookups are done ahead, and the connections that they lead to are prefetched.

mod execute;
mod upkeep;

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use vswitch_conntrack::{BucketHint, ConnectionHint, probably_same_connection};
use vswitch_packet::{Packet, ParseStatus, Pool, Time};

pub(crate) use self::upkeep::Goal;
use crate::action::Dice;
use crate::cache::{Cache, EntryId, Epoch, Program, TableId};
use crate::ports::{Egress, Snapshot};
use crate::promotion::{Promotions, Stage};
use crate::{Batch, DpPort, DropReason, Port, RxQueue, SharedState, SlowPath, Tally, Translation};

/// The most passes that a packet may take.
pub const MAX_PASSES: u32 = 32;
/// The most passes that a packet and all its copies may take together.
const PASS_BUDGET: u32 = 4096;

pub struct Engine<'a, S: SlowPath> {
    shared: &'a SharedState,
    slow_path: &'a S,
    cache: Cache<'a, S>,
    promotions: Promotions<S>,
    pool: Pool,
    dice: Dice,
    egress: Egress,
    epoch: Epoch,
    snapshot: Arc<Snapshot>,
    now: Time,
    budget: u32,
    batch: Batch,
    /// The entry that each packet of the batch was found to hit, before its turn.
    ahead: Vec<Option<EntryId>>,
    /// For each packet that will be tracked, unless it is like the one before it.
    hints: Vec<Option<BucketHint>>,
    guesses: Vec<Option<ConnectionHint>>,
    /// Where the connection of the running packet probably is.
    guess: ConnectionHint,
}

impl<'a, S: SlowPath> Engine<'a, S> {
    /// An engine that caches at most `flow_limit` translations.
    pub fn new(shared: &'a SharedState, slow_path: &'a S, flow_limit: usize) -> Self {
        Self {
            shared,
            slow_path,
            cache: Cache::new(slow_path, &shared.epochs, flow_limit),
            promotions: Promotions::new(),
            pool: Pool::default(),
            dice: Dice::new(),
            egress: Egress::default(),
            epoch: shared.epochs.current(),
            snapshot: shared.snapshot(),
            now: shared.clock.now(),
            budget: 0,
            batch: Batch::new(),
            ahead: Vec::new(),
            hints: Vec::new(),
            guesses: Vec::new(),
            guess: ConnectionHint::default(),
        }
    }

    /// What is received from now on leaves by this queue of each port, or the one that it wraps around to.
    #[inline]
    pub(crate) fn transmit_on(&mut self, queue: usize) {
        self.egress.choose_queue(queue, &self.snapshot, &mut self.pool);
    }

    pub(crate) fn shared(&self) -> &'a SharedState {
        self.shared
    }

    /// Forwards a batch from `queue`, up to [`Self::flush`], and returns its size. `real` is a
    /// recent reading of the clock's real time.
    pub fn receive(&mut self, port: &Port, queue: &mut dyn RxQueue, real: Time) -> usize {
        queue.receive(&mut self.pool, &mut self.batch, &port.drops);
        let received = self.batch.len();
        if received == 0 {
            return 0;
        }
        // Only now, so that a change made before these packets arrived is seen.
        self.catch_up();
        self.now = self.shared.clock.switch_time(real);

        let mut batch = std::mem::take(&mut self.batch);
        let root = self.cache.root(port.number);
        self.extract(port, &mut batch);
        let entrance = queue.entrance();
        if let (Some(_), Some(table)) = (entrance, &self.snapshot.shortcut) {
            self.promotions.observe(table, port, &batch);
        }
        let before = (self.epoch, self.cache.removals);
        self.look_ahead(root, &batch);
        for (index, packet) in batch.drain(..).enumerate() {
            let found = self.ahead[index].filter(|_| (self.epoch, self.cache.removals) == before);
            self.budget = PASS_BUDGET;
            self.guess = self.guesses[index].unwrap_or(self.guess);
            self.run_passes(root, found, packet, 0);
        }
        self.batch = batch;
        if let Some(entrance) = entrance.filter(|_| self.promotions.has_due()) {
            let (promotions, mut stage) = self.promotions_and_stage();
            promotions.promote_due(&mut stage, port, entrance);
        }
        self.cache.free_orphans();
        received
    }

    /// Forwards and transmits a packet that the caller has extracted and translated.
    pub fn inject(
        &mut self,
        input: DpPort,
        translation: Translation<S::Continuation, S::Record>,
        packet: Box<Packet>,
    ) {
        self.catch_up();
        self.budget = PASS_BUDGET;
        let program = self.cache.miss(input, translation, None, &packet, self.now);
        self.run_to_end(&program, &program.actions, packet, 1);
        self.flush();
        self.cache.free_orphans();
    }

    pub fn flush(&mut self) {
        self.egress.flush(&self.snapshot, &mut self.pool);
    }

    /// Whether the last flush left packets waiting for a device, which the next one tries again.
    pub fn has_backlog(&self) -> bool {
        self.egress.has_backlog()
    }

    fn promotions_and_stage(&mut self) -> (&mut Promotions<S>, Stage<'_, 'a, S>) {
        let Self {
            shared, slow_path, ref snapshot, ref mut cache, ref mut pool, epoch, now, ..
        } = *self;
        (
            &mut self.promotions,
            Stage { shared, slow_path, snapshot, cache, pool, dice: &mut self.dice, epoch, now },
        )
    }

    #[inline]
    fn catch_up(&mut self) {
        let epoch = self.shared.epochs.current();
        if epoch != self.epoch {
            self.epoch = epoch;
            let snapshot = self.shared.snapshot();
            if !Arc::ptr_eq(&snapshot, &self.snapshot) {
                // What is waiting was addressed by the old numbers.
                self.flush();
                self.snapshot = snapshot;
            }
        }
    }

    fn extract(&mut self, port: &Port, batch: &mut Batch) {
        let mut received = Tally::default();
        batch.retain_mut(|packet| {
            received.count(packet);
            let status = packet.extract(self.snapshot.vlan_limit);
            match status {
                ParseStatus::Valid => {}
                ParseStatus::Malformed => _ = port.malformed.fetch_add(1, Ordering::Relaxed),
                ParseStatus::Runt => port.drops.add(DropReason::Malformed, 1),
            }
            status != ParseStatus::Runt
        });
        port.received.add(received);
    }

    fn look_ahead(&mut self, root: TableId, batch: &Batch) {
        let conntrack = &self.shared.conntrack;
        let mut previous: Option<&Packet> = None;
        self.ahead.clear();
        self.ahead.extend(batch.iter().map(|packet| self.cache.lookup(root, packet, self.epoch)));
        self.hints.clear();
        self.hints.extend(batch.iter().zip(&self.ahead).map(|(packet, &entry)| {
            let zone = self.cache.first_zone(entry?)?;
            let is_in_train =
                previous.replace(packet).is_some_and(|it| probably_same_connection(it, packet));
            (!is_in_train).then(|| conntrack.prefetch_bucket(packet, zone))
        }));
        self.guesses.clear();
        self.guesses.extend(self.hints.iter().map(|&hint| Some(conntrack.guess_connection(hint?))));
    }

    /// Takes a packet that has had `passes` through `table`, where it may have been `found`
    /// already, and through all that follows.
    #[inline]
    fn run_passes(
        &mut self,
        mut table: TableId,
        mut found: Option<EntryId>,
        mut packet: Box<Packet>,
        mut passes: u32,
    ) {
        while passes < MAX_PASSES && self.budget > 0 {
            passes += 1;
            self.budget -= 1;
            let program =
                match found.take().or_else(|| self.cache.lookup(table, &packet, self.epoch)) {
                    Some(id) => self.cache.hit(id, &packet, self.now),
                    None => self.translate(table, &packet),
                };
            match self.run(&program, &program.actions, program.ending, packet, passes) {
                Some(next) => (table, packet) = next,
                None => return,
            }
        }
        self.count_drop(self.cache.origin(table).0, DropReason::TooManyPasses);
    }

    #[cold]
    fn translate(&mut self, table: TableId, packet: &Packet) -> Rc<Program<S>> {
        let (input, ref continuation) = **self.cache.origin(table);
        let translation = self.slow_path.translate(input, continuation.as_ref(), packet, self.now);
        let program =
            self.cache.miss(input, translation, Some((table, self.epoch)), packet, self.now);
        // What the packet taught the switch holds for the next one, and the translation may name
        // a port that is newer than the snapshot.
        self.catch_up();
        program
    }

    #[cold]
    fn count_drop(&self, input: DpPort, reason: DropReason) {
        if let Some(port) = self.snapshot.port(input) {
            port.drops.add(reason, 1);
        }
    }
}
