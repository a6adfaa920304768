//! The classifier against a linear scan.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use vswitch_openflow::message::{FlowCommand, FlowMod};
use vswitch_openflow::{Match, Names};
use vswitch_packet::{Bits, Time, key};
use vswitch_property::for_all;

use super::sorted::{Gap, Row, Sorted};
use super::*;

const FIELDS: [Bits; 7] = [
    layout::reg(0),
    key::CT_STATE,
    key::ETH_DST,
    key::IP_PROTO,
    key::IPV4_DST,
    key::IPV6_SRC,
    key::TP_DST,
];

/// Few values, close to each other, so that rules overlap and packets nearly miss.
fn values(bits: Bits) -> impl Strategy<Value = u128> {
    let flip = select(vec![0, 1, 2, 1 << (bits.width() / 2), 1 << (bits.width() - 1)]);
    (flip.clone(), flip).prop_map(|(first, second): (u128, u128)| (u128::MAX / 3) ^ first ^ second)
}

fn matches() -> impl Strategy<Value = Match> {
    let term = |bits: Bits| {
        let masks = vec![u128::MAX, u128::MAX << 1, u128::MAX << (bits.width() / 2), 0x0f0f];
        option::weighted(0.25, (Just(bits), values(bits), select(masks)))
    };
    FIELDS.map(term).prop_map(|terms| {
        let mut matches = Match::default();
        terms.into_iter().flatten().for_each(|(bits, value, mask)| matches.set(bits, value, mask));
        matches
    })
}

fn flow_of(values: [u128; FIELDS.len()]) -> Flow {
    let mut flow = Flow::ZERO;
    FIELDS.into_iter().zip(values).for_each(|(bits, value)| flow.set(bits, value));
    flow
}

fn rule(matches: Match, priority: u16, actions: Vec<Action>, version: TablesVersion) -> Arc<Rule> {
    let mut flow = FlowMod { priority, actions: actions.into(), ..FlowMod::new(FlowCommand::Add) };
    flow.filter.matches = matches;
    Arc::new(Rule::new(&flow, priority.into(), version, Time(0)))
}

fn pattern(matches: &Match) -> Pattern {
    matches.terms().iter().copied().collect()
}

fn is_match(rule: &Rule, flow: &Flow) -> bool {
    rule.matches
        .plain_terms()
        .unwrap()
        .all(|term| flow.0[usize::from(term.word)] & term.mask == term.value)
}

/// The documented rules of priority and conjunction, with nothing clever.
fn scan(rules: &[Arc<Rule>], flow: &Flow, version: TablesVersion) -> Option<u16> {
    let matching =
        |flow: Flow| rules.iter().filter(move |r| r.is_visible(version) && is_match(r, &flow));
    let plain = |flow| matching(flow).filter(|r| !r.is_conjunctive()).map(|r| r.priority).max();
    let best = plain(*flow);
    for priority in (0..4).rev().map(|level| level * 100).filter(|&p| Some(p) > best) {
        for id in 1..=2 {
            let has = |clause| {
                let wanted = Action::Conjunction { id, clause, clauses: 2 };
                matching(*flow)
                    .any(|rule| rule.priority == priority && rule.actions.contains(&wanted))
            };
            let mut joined = *flow;
            joined.set(layout::CONJ_ID, id.into());
            if let Some(found) = plain(joined).filter(|_| has(0) && has(1)) {
                return Some(found);
            }
        }
    }
    best
}

#[derive(Clone, Debug)]
enum Change {
    Add { matches: Match, priority: u16, actions: Vec<Action>, is_staged: bool },
    Remove(Index),
}

fn changes() -> impl Strategy<Value = Change> {
    let clause = (matches(), 0..4u16, 1..=2u32, 0..2u8).prop_map(|(matches, level, id, clause)| {
        (matches, level * 100, vec![Action::Conjunction { id, clause, clauses: 2 }])
    });
    let plain = (matches(), 0..320u16, option::weighted(0.33, 1..=2u128));
    let plain = plain.prop_map(|(mut matches, priority, conjunction)| {
        conjunction.into_iter().for_each(|id| matches.set(layout::CONJ_ID, id, u128::MAX));
        (matches, priority, Vec::new())
    });
    let add = (prop_oneof![3 => plain, 1 => clause], prop::bool::weighted(0.125));
    let add = add.prop_map(|((matches, priority, actions), is_staged)| Change::Add {
        matches,
        priority,
        actions,
        is_staged,
    });
    prop_oneof![2 => add, 1 => any::<Index>().prop_map(Change::Remove)]
}

#[test]
fn lookups_agree_with_a_linear_scan_and_consult_enough() {
    let (hits, conjunctive) = (Cell::new(0), Cell::new(0));
    let packets = vec([FIELDS.map(values), FIELDS.map(values)], 5);
    for_all(40, vec((changes(), packets), 0..160), |steps| {
        let (mut classifier, mut rules) = (Classifier::default(), Vec::<Arc<Rule>>::new());
        let now = TablesVersion::default();
        for (change, packets) in steps {
            match change {
                Change::Add { matches, priority, actions, is_staged } => {
                    let version = if is_staged { now.next() } else { now };
                    let new = rule(matches, priority, actions, version);
                    classifier.insert(pattern(&new.matches.unpack()), Arc::clone(&new));
                    rules.push(new);
                }
                Change::Remove(_) if rules.is_empty() => {}
                Change::Remove(which) => {
                    let gone = rules.swap_remove(which.index(rules.len()));
                    classifier.remove(&pattern(&gone.matches.unpack()), &gone);
                }
            }
            for [flow, mut twin] in packets.into_iter().map(|pair| pair.map(flow_of)) {
                let mut consulted = Flow::ZERO;
                let found = classifier.lookup(&flow, now, &mut consulted);
                assert_eq!(found.map(|rule| rule.priority), scan(&rules, &flow, now));
                hits.set(hits.get() + usize::from(found.is_some()));
                let is_conjunctive = found.is_some_and(|rule| !is_match(rule, &flow));
                conjunctive.set(conjunctive.get() + usize::from(is_conjunctive));

                // The twin differs only in bits that were not consulted.
                (0..twin.0.len())
                    .for_each(|w| twin.0[w] ^= (twin.0[w] ^ flow.0[w]) & consulted.0[w]);
                let again = classifier.lookup(&twin, now, &mut { Flow::ZERO });
                assert_eq!(again.map(Arc::as_ptr), found.map(Arc::as_ptr));
            }
        }
    });
    let (hits, conjunctive) = (hits.get(), conjunctive.get());
    assert!(hits > 5000 && conjunctive > 50, "too few cases: {hits} and {conjunctive}");
}

#[test]
fn scans_in_slices_agree_with_a_linear_scan() {
    for_all(8, (vec(matches(), 0..300), 1..40usize), |(all, slice)| {
        let (mut classifier, version) = (Classifier::default(), TablesVersion::default());
        let rules: Vec<_> = (0..).zip(all).map(|(n, it)| rule(it, n, vec![], version)).collect();
        for rule in &rules {
            classifier.insert(pattern(&rule.matches.unpack()), Arc::clone(rule));
        }
        let scan = |scope: Scope| {
            let (mut found, mut cursor) = (Vec::new(), Cursor::default());
            let mut note = |_, rule: &Arc<Rule>| found.push(rule.priority);
            while !classifier.scan(&scope, &mut cursor, &mut { slice }, &mut note) {}
            found.sort_unstable();
            found
        };
        for (filter, other) in rules.iter().map(|it| it.matches.unpack()).zip(rules.iter().rev()) {
            let covered = rules.iter().filter(|rule| filter.covers(&rule.matches.unpack()));
            let covered: Vec<_> = covered.map(|rule| rule.priority).collect();
            assert_eq!(scan(Scope::CoveredBy(pattern(&filter))), covered);
            let overlapping = scan(Scope::Overlapping(pattern(&filter), other.priority));
            assert_eq!(
                overlapping.contains(&other.priority),
                filter.overlaps(&other.matches.unpack())
            );
        }
    });
}

#[test]
fn a_miss_consults_only_the_prefix_that_proves_it() {
    let (mut classifier, version) = (Classifier::default(), TablesVersion::default());
    for text in ["tcp,nw_dst=10.1.2.3,tp_dst=80", "tcp,nw_dst=10.9.9.9,tp_dst=80"] {
        let matches = Match::parse(text, &Names::default()).unwrap();
        classifier.insert(pattern(&matches), rule(matches, 1, Vec::new(), version));
    }
    let consulted = |protocol: u128, address: u128| {
        let (mut flow, mut consulted) = (Flow::ZERO, Flow::ZERO);
        flow.set(key::ETH_TYPE, 0x0800);
        flow.set(key::IP_PROTO, protocol);
        flow.set(key::IPV4_DST, address);
        assert!(classifier.lookup(&flow, version, &mut consulted).is_none());
        (consulted.get(key::IPV4_DST), consulted.get(key::TP_DST))
    };
    assert_eq!(consulted(17, 0x0a01_0203), (0, 0));
    assert_eq!(consulted(6, 0xc000_0201), (0xff00_0000, 0));
    assert_eq!(consulted(6, 0x0a01_0703), (0xffff_ff00, 0));
    assert_eq!(consulted(6, 0x0a01_0203), (0xffff_ffff, 0xffff));
}

#[test]
fn rules_stay_in_order_as_leaves_split_and_empty() {
    let steps = |removals: f64, count: usize| {
        let removal = option::weighted(removals, any::<Index>());
        vec((removal, [0..2u64, 0..3], 0..200u16), count)
    };
    // It grows to many leaves, with chains that are longer than one, and then shrinks away.
    for_all(1, (steps(0.25, 2000), steps(0.75, 4000)), |(growing, shrinking)| {
        let version = TablesVersion::default();
        let (mut sorted, mut plain) = (Sorted::default(), Vec::<([u64; 2], Arc<Rule>)>::new());
        for (step, (removal, values, priority)) in growing.into_iter().chain(shrinking).enumerate()
        {
            if let Some(which) = removal.filter(|_| !plain.is_empty()) {
                let (values, gone) = plain.remove(which.index(plain.len()));
                sorted.remove(&values, &gone);
            } else {
                let new = rule(Match::default(), priority, Vec::new(), version);
                let rank = |values: &[u64; 2], rule: &Rule| (*values, Reverse(rule.priority));
                let at = plain.partition_point(|(v, r)| rank(v, r) < rank(&values, &new));
                let gap = sorted.seek(&values, new.priority);
                let address = |(_, rule): Row| Arc::as_ptr(rule);
                let expected = |at: usize| plain.get(at).map(|(_, rule)| Arc::as_ptr(rule));
                assert_eq!(sorted.before(gap).map(address), expected(at.wrapping_sub(1)));
                assert_eq!(sorted.after(gap).next().map(address), expected(at));
                plain.insert(at, (values, Arc::clone(&new)));
                sorted.insert(&values, new);
            }
            if step % 100 == 0 {
                let rows = sorted.after(Gap::default()).map(|(v, rule)| (v, Arc::as_ptr(rule)));
                assert!(rows.eq(plain.iter().map(|(v, rule)| (&v[..], Arc::as_ptr(rule)))));
            }
        }
    });
}
