//! Going over the promoted flows: to end those that a change has overtaken, and to collect their counts.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use vswitch_packet::Time;

use super::{Promoted, Promotions, Stage, give_back};
use crate::cache::Epoch;
use crate::{DropReason, SlowPath, Tally};

const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Far longer than the kernel takes over a packet that found a slot just before it was turned off.
const QUARANTINE: Duration = Duration::from_millis(100);
/// The work of one slice, in looks at a megaflow or a flow, and what a rehearsal counts as.
const SLICE: usize = 512;
const REHEARSAL_COST: usize = 32;

#[derive(Default)]
pub(super) struct Reviews {
    finished: u64,
    owed: u64,
    /// Whether the next one is to collect counts.
    wants_counts: bool,
    running: Option<Review>,
    /// As they were when the last one began.
    epoch: Epoch,
    exit_changes: u64,
}

#[derive(Clone, Copy)]
struct Review {
    phase: Phase,
    place: usize,
    visits_flows: bool,
    checks_exits: bool,
}

#[derive(Clone, Copy)]
enum Phase {
    CheckPasses,
    VisitFlows,
    CreditPasses,
}

impl<S: SlowPath> Promotions<S> {
    /// Asks for a review that begins after this moment. Returns what [`Self::has_finished`] takes.
    pub fn plan_review(&mut self, with_counts: bool) -> u64 {
        let reviews = &mut self.reviews;
        if self.flows.is_empty() && reviews.running.is_none() {
            return reviews.finished;
        }
        reviews.wants_counts |= with_counts;
        reviews.owed = reviews.finished + 1 + u64::from(reviews.running.is_some());
        reviews.owed
    }

    pub fn has_finished(&self, review: u64) -> bool {
        self.reviews.finished >= review
    }

    /// Whether there is a review to begin or to go on with.
    pub fn needs_review(&self, epoch: Epoch) -> bool {
        let Reviews { finished, owed, running, .. } = &self.reviews;
        running.is_some()
            || finished < owed
            || epoch != self.reviews.epoch && !self.flows.is_empty()
    }

    /// Does a slice of a review.
    pub fn review(&mut self, stage: &mut Stage<S>) {
        let mut review = self.reviews.running.take().unwrap_or_else(|| self.begin(stage));
        let (mut work, real) = (0, stage.shared.clock.real());
        while work < SLICE {
            let place = review.place;
            (review.place, work) = (place + 1, work + 1);
            match review.phase {
                Phase::CheckPasses if place < self.passes.places() => {
                    review.visits_flows |= self.passes.check(place, stage.cache, stage.epoch);
                }
                Phase::CheckPasses if review.visits_flows => review.enter(Phase::VisitFlows),
                Phase::VisitFlows if place < self.flows.capacity() => {
                    work += self.visit(place, review.checks_exits, stage, real);
                }
                Phase::VisitFlows => review.enter(Phase::CreditPasses),
                Phase::CreditPasses if place < self.passes.places() => {
                    self.passes.credit(place, stage.cache);
                }
                Phase::CheckPasses | Phase::CreditPasses => return self.finish(),
            }
        }
        self.reviews.running = Some(review);
    }

    /// Turns every slot off. A review then finds them so.
    pub fn end_all(&mut self) {
        self.flows.iter().for_each(|(_, flow)| flow.lease.end());
    }

    fn begin(&mut self, stage: &Stage<S>) -> Review {
        let (reviews, exit_changes) = (&mut self.reviews, stage.shared.exit_changes.load(SeqCst));
        let checks_exits =
            std::mem::replace(&mut reviews.exit_changes, exit_changes) != exit_changes;
        let visits_flows = std::mem::take(&mut reviews.wants_counts) || checks_exits;
        reviews.epoch = stage.epoch;
        Review { phase: Phase::CheckPasses, place: 0, visits_flows, checks_exits }
    }

    fn finish(&mut self) {
        self.reviews.finished += 1;
        if self.flows.is_empty() {
            self.flows.shrink_to_fit();
            self.passes.shrink();
        }
    }

    /// Returns the work that this was, beyond a look.
    fn visit(
        &mut self,
        place: usize,
        checks_exit: bool,
        stage: &mut Stage<S>,
        real: Time,
    ) -> usize {
        if !self.flows.contains(place) {
            return 0;
        }
        self.collect(place, stage);
        let Promoted { lease, route, ended, .. } = &self.flows[place];
        if let Some(ended) = *ended {
            if real - ended >= QUARANTINE {
                self.remove(place, stage);
            }
            return 0;
        }
        let is_in_use = lease.slot().is_on() && lease.slot().idle_time() <= IDLE_TIMEOUT;
        let is_in_doubt = route.passes.iter().any(|&(pass, _)| self.passes.is_stale(pass))
            || checks_exit && route.output.exit() != Some(route.exit);
        if !is_in_use || is_in_doubt && self.confirm(place, stage).is_none() {
            self.flows[place].lease.end();
            self.flows[place].ended = Some(real);
            self.collect(place, stage);
            self.stats.flows -= 1;
            stage.shared.shortcut_flows.fetch_sub(1, SeqCst);
        }
        usize::from(is_in_doubt) * REHEARSAL_COST
    }

    /// Has the flow follow the megaflows of today, if they do with it what its slot does.
    fn confirm(&mut self, place: usize, stage: &mut Stage<S>) -> Option<()> {
        let Promoted { lease, input, route, .. } = &self.flows[place];
        let recipe = lease.slot().recipe();
        let rehearsal = stage.rehearse(input.number, &recipe.witness(), true)?;
        let is_same = rehearsal.connections == route.connections;
        (is_same && recipe.is_implied_by(&rehearsal.recipe)).then_some(())?;
        let route = self.follow(rehearsal);
        let old = std::mem::replace(&mut self.flows[place].route, route);
        old.passes.into_iter().for_each(|(pass, _)| self.passes.leave(pass));
        Some(())
    }

    /// Counts the flow's new packets wherever the engine would have.
    fn collect(&mut self, place: usize, stage: &mut Stage<S>) {
        let Promoted { lease, input, route, counted, .. } = &mut self.flows[place];
        let (slot, total) = (lease.slot(), lease.slot().counts());
        let new = total.since(std::mem::replace(counted, total));
        let (refused, refused_bytes) = new.refused();
        self.stats.overtakings += u64::from(new.overtakings);
        if new.packets == 0 && new.bytes == 0 && refused == 0 {
            return;
        }
        let recipe = slot.recipe();
        let tagged =
            |tag_len| Tally { packets: new.packets, bytes: new.bytes + new.packets * tag_len };
        let last = Time(stage.now.0.saturating_sub(slot.idle_time().as_nanos() as u64));
        for &(pass, tag_len) in &route.passes {
            self.passes.count(pass, tagged(tag_len.into()), last);
        }
        route.connections.iter().for_each(|it| stage.shared.conntrack.keep_alive(it, last));

        for sampling in &route.samplings {
            let take =
                |record: &_, index, frame: &_| stage.slow_path.sample(record, index, frame, last);
            sampling.draw(tagged(0), recipe.longest.into(), (stage.dice, stage.pool), take);
        }

        let received = tagged(recipe.before.tag_len() as u64);
        input.received.add(received);
        self.stats.carried += received;
        // A frame's refusal is counted a moment after the frame, so perhaps in the next review.
        let packets = new.packets.saturating_sub(refused);
        let bytes =
            new.bytes.saturating_sub(refused_bytes) + packets * recipe.tag_len_after() as u64;
        route.output.sent.add(Tally { packets, bytes });
        route.output.drops.add(DropReason::TxRefused, refused);
        route.output.note_shortcut_output();
    }

    fn remove(&mut self, place: usize, stage: &Stage<S>) {
        let Promoted { lease, entrance, route, .. } = self.flows.remove(place);
        give_back(stage, lease, &route.connections);
        route.passes.into_iter().for_each(|(pass, _)| self.passes.leave(pass));
        let held = self.held.get_mut(&entrance).expect("each flow is counted");
        *held -= 1;
        if *held == 0 {
            self.held.remove(&entrance);
        }
    }
}

impl Review {
    fn enter(&mut self, phase: Phase) {
        (self.phase, self.place) = (phase, 0);
    }
}
