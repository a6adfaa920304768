//! Sharing a poll thread's time among queues that want more than there is.
//!
//! A batch from each queue in turn is fair only while batches cost the same. A batch of misses,
//! commits or fragments costs many times more, so a port that sends them would get nearly all the
//! time. Instead each queue owes the time that its batches took. Each round forgives everyone a
//! little more than the cheapest full batch took, and a queue that still owes sits the round out.
//! Its packets wait in its own ring, which drops the excess at no cost to the thread.
//!
//! A round that found no queue with a backlog forgives everything, so no time goes unused.

use std::time::Duration;

use crate::BATCH;

/// A batch of this many suggests that more are waiting.
const BACKLOG: usize = BATCH / 2;
/// A batch also takes long when the thread loses its processor, which is not the queue's fault.
const MAX_DEBT: Duration = Duration::from_millis(10);

/// The time that a queue has had beyond its share.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Debt(Duration);

#[derive(Debug, Default)]
pub(crate) struct Turns {
    /// What this round forgives; everything if `None`.
    allowance: Option<Duration>,
    /// The cheapest batch of this round that left a backlog.
    cheapest: Option<Duration>,
}

impl Turns {
    /// Whether a queue is served in this round. Ask once for each.
    pub fn admit(&self, debt: &mut Debt) -> bool {
        debt.0 = debt.0.saturating_sub(self.allowance.unwrap_or(Duration::MAX));
        debt.0.is_zero()
    }

    /// Notes that an admitted queue's batch of `packets` took `time`.
    pub fn charge(&mut self, debt: &mut Debt, packets: usize, time: Duration) {
        debt.0 = time.min(MAX_DEBT);
        if packets >= BACKLOG {
            self.cheapest = Some(self.cheapest.map_or(time, |other| other.min(time)));
        }
    }

    pub fn end_round(&mut self) {
        // The margin keeps queues of about equal cost in step.
        self.allowance = self.cheapest.take().map(|time| time + time / 4);
    }

    /// Has the next round serve every queue.
    pub fn clear_debts(&mut self) {
        self.allowance = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The packets that each queue gets through in 100 ms, given its batch size and the
    /// nanoseconds that each of its packets takes.
    fn served<const N: usize>(queues: [(usize, u64); N]) -> [usize; N] {
        let (mut turns, mut debts, mut served) = (Turns::default(), [Debt::default(); N], [0; N]);
        let mut left = Duration::from_millis(100);
        while !left.is_zero() {
            for (index, (packets, cost)) in queues.into_iter().enumerate() {
                if turns.admit(&mut debts[index]) {
                    let time = Duration::from_nanos(cost * packets as u64);
                    turns.charge(&mut debts[index], packets, time);
                    served[index] += packets;
                    left = left.saturating_sub(time);
                }
            }
            turns.end_round();
        }
        served
    }

    #[test]
    fn costly_packets_take_no_more_from_a_neighbour_than_ordinary_ones() {
        let ordinary = (BATCH, 100);
        let [beside_ordinary, _] = served([ordinary; 2]);
        for cost in [120, 130, 250, 1000, 30_000] {
            for batch in [3, BATCH] {
                let [kept, costly] = served([ordinary, (batch, cost)]);
                assert!(kept * 100 >= beside_ordinary * 85, "{batch} of {cost} ns: {kept}");
                assert!(costly as u64 * cost >= (batch as u64 * cost).min(3000) * 10_000);
            }
        }
    }

    #[test]
    fn a_costly_queue_has_all_the_time_that_others_leave() {
        let [quiet, costly] = served([(1, 100), (BATCH, 10_000)]);
        assert_eq!(costly, quiet * BATCH);
    }

    #[test]
    fn a_quiet_queue_waits_for_at_most_one_costly_batch_of_each_other() {
        let [quiet, one, other] = served([(1, 100), (BATCH, 2000), (BATCH, 50_000)]);
        assert!(quiet * BATCH >= one.max(other));
    }
}
