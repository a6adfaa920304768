//! Sharing a bond's traffic among its members. Packets hash into buckets, and each bucket has a member.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use vswitch_dataplane::{Selector, mix};
use vswitch_openflow::OfPort;
use vswitch_packet::{Mac, Time};
use vswitch_tables::counters::Counters;

const BUCKETS: usize = 256;
/// A difference of fewer bytes than this is not worth reordering a flow for.
const MIN_IMBALANCE: u64 = 100_000;

#[derive(Clone, Debug)]
pub struct Balance {
    /// The members that have buckets.
    usable: Vec<OfPort>,
    members: Arc<[OfPort; BUCKETS]>,
    basis: u32,
    /// Gives a connection's bucket.
    pub selector: Arc<Selector>,
    traffic: Arc<Traffic>,
}

#[derive(Debug)]
struct Traffic {
    counters: [Arc<Counters>; BUCKETS],
    reckoning: Mutex<Reckoning>,
}

/// How things stood when the bond was last rebalanced.
#[derive(Debug)]
struct Reckoning {
    at: Time,
    bytes: [u64; BUCKETS],
    /// Half of each bucket's load then.
    carried_over: [u64; BUCKETS],
}

impl PartialEq for Balance {
    fn eq(&self, other: &Self) -> bool {
        (self.basis, &self.members) == (other.basis, &other.members)
    }
}

impl Balance {
    /// `old` stays as it is, if it hashes in the same way.
    pub(super) fn new(old: Option<&Self>, basis: u32, now: Time) -> Self {
        old.filter(|old| old.basis == basis).cloned().unwrap_or_else(|| {
            let reckoning = Reckoning { at: now, bytes: [0; BUCKETS], carried_over: [0; BUCKETS] };
            let counters = std::array::from_fn(|_| Arc::default());
            let buckets = (0..BUCKETS as u32).map(|bucket| (bucket, 1));
            Self {
                usable: Vec::new(),
                members: Arc::new([OfPort::ANY; BUCKETS]),
                basis,
                selector: Arc::new(Selector::new(basis.into(), buckets)),
                traffic: Arc::new(Traffic { counters, reckoning: reckoning.into() }),
            }
        })
    }

    /// The bucket of a station in a `balance-slb` bond.
    pub fn bucket_of(source: Mac, vlan: u16, basis: u32) -> u8 {
        mix(basis.into(), source.to_bits() << 16 | u128::from(vlan)) as u8
    }

    pub fn members(&self) -> &[OfPort] {
        &*self.members
    }

    /// Whether a member that had buckets in `earlier` is no longer in use.
    pub(super) fn has_lost_member(&self, earlier: &Self) -> bool {
        earlier.usable.iter().any(|member| !self.usable.contains(member))
    }

    /// What a bucket's packets count towards.
    pub fn counters(&self, bucket: u8) -> &Arc<Counters> {
        &self.traffic.counters[usize::from(bucket)]
    }

    /// Does nothing if the member is not in use.
    pub(super) fn assign(&mut self, bucket: u8, member: OfPort) {
        if self.usable.contains(&member) {
            Arc::make_mut(&mut self.members)[usize::from(bucket)] = member;
        }
    }

    /// If other members are in use now, gives each an equal number of buckets, and moves as few as that takes.
    pub(super) fn spread(&mut self, usable: Vec<OfPort>) {
        if usable == self.usable {
            return;
        }
        let (members, mut counts) = (Arc::make_mut(&mut self.members), vec![0; usable.len()]);
        let mut homeless = Vec::new();
        for member in members.iter_mut() {
            let place = usable.iter().position(|it| it == member);
            match place.filter(|&place| counts[place] < BUCKETS.div_ceil(usable.len())) {
                Some(place) => counts[place] += 1,
                None => homeless.push(member),
            }
        }
        for member in homeless {
            let fewest = (0..usable.len()).min_by_key(|&place| counts[place]);
            fewest.into_iter().for_each(|place| counts[place] += 1);
            *member = fewest.map_or(OfPort::ANY, |place| usable[place]);
        }
        self.usable = usable;
    }

    /// Each bucket's recent bytes. Those of each earlier interval count half as much.
    pub fn loads(&self) -> [u64; BUCKETS] {
        self.loads_since(&self.traffic.reckoning.lock())
    }

    pub fn next_rebalance(&self, interval: Duration) -> Time {
        self.traffic.reckoning.lock().at + interval
    }

    /// Ends an interval, and returns the moves that would even out the members' loads.
    pub fn reckon(&self, now: Time) -> Vec<(u8, OfPort)> {
        let mut reckoning = self.traffic.reckoning.lock();
        let loads = self.loads_since(&reckoning);
        let bytes = std::array::from_fn(|bucket| self.traffic.counters[bucket].tally().bytes);
        *reckoning = Reckoning { at: now, bytes, carried_over: loads.map(|load| load / 2) };
        let mut members = *self.members;
        let next_move = || {
            let (bucket, to) = self.best_move(&members, &loads)?;
            members[bucket] = to;
            Some((bucket as u8, to))
        };
        std::iter::from_fn(next_move).take(BUCKETS).collect()
    }

    /// One from the busiest member that can spare a bucket to the idlest, if that narrows their gap by a tenth.
    fn best_move(&self, members: &[OfPort; BUCKETS], loads: &[u64]) -> Option<(usize, OfPort)> {
        let buckets = |member| (0..BUCKETS).filter(move |&bucket| members[bucket] == member);
        let total = |&member: &OfPort| (buckets(member).map(|it| loads[it]).sum::<u64>(), member);
        let mut totals: Vec<_> = self.usable.iter().map(total).collect();
        totals.sort_by_key(|&total| Reverse(total));
        let (least, idlest) = totals.pop()?;
        totals.into_iter().find_map(|(load, member)| {
            let gap = Some(load - least).filter(|&gap| gap >= MIN_IMBALANCE.max(load / 32))?;
            let gap_after = |&bucket: &usize| gap.abs_diff(2 * loads[bucket]);
            let bucket = buckets(member).min_by_key(gap_after)?;
            (gap_after(&bucket) <= gap - gap / 10).then_some((bucket, idlest))
        })
    }

    fn loads_since(&self, reckoning: &Reckoning) -> [u64; BUCKETS] {
        std::array::from_fn(|bucket| {
            let bytes = self.traffic.counters[bucket].tally().bytes;
            reckoning.carried_over[bucket] + bytes - reckoning.bytes[bucket]
        })
    }
}

#[cfg(test)]
mod tests {
    use vswitch_dataplane::Tally;

    use super::*;

    fn among(members: &[u32]) -> Vec<OfPort> {
        members.iter().copied().map(OfPort).collect()
    }

    #[test]
    fn only_the_buckets_of_a_member_that_goes_or_comes_move() {
        let mut balance = Balance::new(None, 0, Time(0));
        balance.spread(among(&[1, 2, 3, 4]));
        for (usable, changed) in [(&[1, 2, 4][..], 3), (&[1, 2, 4, 5], 5)] {
            let before = *balance.members;
            balance.spread(among(usable));
            let moves = before.into_iter().zip(*balance.members).filter(|(old, new)| old != new);
            let moves = Vec::from_iter(moves.map(|(old, new)| [old.0, new.0]));
            assert!(moves.len() == 64 && moves.iter().all(|it| it.contains(&changed)), "{moves:?}");
        }
    }

    #[test]
    fn heavy_buckets_are_parted_and_a_lone_one_stays() {
        let mut balance = Balance::new(None, 0, Time(0));
        balance.spread(among(&[1, 2]));
        let load = |balance: &Balance, bucket| {
            balance.counters(bucket).credit(Tally { packets: 1, bytes: 1_000_000 }, Time(0));
        };
        load(&balance, 0);
        assert_eq!(balance.reckon(Time(1)), []);
        load(&balance, 2);
        assert_eq!(balance.reckon(Time(2)), [(0, OfPort(2))]);
    }
}
