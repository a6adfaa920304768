//! The classifier against a linear scan.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use vswitch_openflow::message::{FlowCommand, FlowMod};
use vswitch_openflow::{Match, Names};
use vswitch_packet::{Bits, Time};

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
fn value(random: &mut StdRng, bits: Bits) -> u128 {
    let flips = [0, 1, 2, 1 << (bits.width() / 2), 1 << (bits.width() - 1)];
    (u128::MAX / 3) ^ flips.choose(random).unwrap() ^ flips.choose(random).unwrap()
}

fn random_match(random: &mut StdRng) -> Match {
    let mut matches = Match::default();
    for bits in FIELDS {
        let masks = [u128::MAX, u128::MAX << 1, u128::MAX << (bits.width() / 2), 0x0f0f];
        if random.random_ratio(1, 4) {
            matches.set(bits, value(random, bits), *masks.choose(random).unwrap());
        }
    }
    matches
}

fn random_flow(random: &mut StdRng) -> Flow {
    let mut flow = Flow::ZERO;
    FIELDS.into_iter().for_each(|bits| flow.set(bits, value(random, bits)));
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

fn random_rule(random: &mut StdRng, version: TablesVersion) -> Arc<Rule> {
    let mut matches = random_match(random);
    if random.random_ratio(1, 4) {
        let (id, clause) = (random.random_range(1..=2), random.random_range(0..2));
        let actions = vec![Action::Conjunction { id, clause, clauses: 2 }];
        return rule(matches, random.random_range(0..4) * 100, actions, version);
    }
    if random.random_ratio(1, 3) {
        matches.set(layout::CONJ_ID, random.random_range(1..=2), u128::MAX);
    }
    rule(matches, random.random_range(0..320), Vec::new(), version)
}

#[test]
fn lookups_agree_with_a_linear_scan_and_consult_enough() {
    let (mut hits, mut conjunctive) = (0, 0);
    for seed in 0..30 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (mut classifier, mut rules) = (Classifier::default(), Vec::<Arc<Rule>>::new());
        let (now, next) = (TablesVersion::default(), TablesVersion::default().next());
        for _ in 0..80 {
            if !rules.is_empty() && random.random_ratio(1, 3) {
                let gone = rules.swap_remove(random.random_range(0..rules.len()));
                classifier.remove(&pattern(&gone.matches.unpack()), &gone);
            } else {
                let version = if random.random_ratio(1, 8) { next } else { now };
                let new = random_rule(random, version);
                classifier.insert(pattern(&new.matches.unpack()), Arc::clone(&new));
                rules.push(new);
            }
            for _ in 0..5 {
                let (flow, mut consulted) = (random_flow(random), Flow::ZERO);
                let found = classifier.lookup(&flow, now, &mut consulted);
                assert_eq!(
                    found.map(|rule| rule.priority),
                    scan(&rules, &flow, now),
                    "seed {seed}"
                );
                hits += usize::from(found.is_some());
                conjunctive += usize::from(found.is_some_and(|rule| !is_match(rule, &flow)));

                let mut twin = random_flow(random);
                (0..twin.0.len())
                    .for_each(|w| twin.0[w] ^= (twin.0[w] ^ flow.0[w]) & consulted.0[w]);
                let again = classifier.lookup(&twin, now, &mut { Flow::ZERO });
                assert_eq!(again.map(Arc::as_ptr), found.map(Arc::as_ptr), "seed {seed}");
            }
        }
    }
    assert!(hits > 5000 && conjunctive > 50, "too few cases: {hits} and {conjunctive}");
}

#[test]
fn loose_selection_agrees_with_a_linear_scan() {
    let (random, version) = (&mut StdRng::seed_from_u64(1), TablesVersion::default());
    let mut classifier = Classifier::default();
    let rules: Vec<_> = (0..400).map(|n| rule(random_match(random), n, vec![], version)).collect();
    rules
        .iter()
        .for_each(|rule| classifier.insert(pattern(&rule.matches.unpack()), Arc::clone(rule)));
    for filter in rules.iter().step_by(4).map(|rule| rule.matches.unpack()) {
        let mut found = Vec::new();
        classifier.covered_by(&pattern(&filter), version, &mut found);
        found.sort_by_key(|rule| rule.priority);
        let covered = rules.iter().filter(|rule| filter.covers(&rule.matches.unpack()));
        assert!(found.iter().map(Arc::as_ptr).eq(covered.map(Arc::as_ptr)));
    }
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
    let (random, version) = (&mut StdRng::seed_from_u64(2), TablesVersion::default());
    let (mut sorted, mut plain) = (Sorted::default(), Vec::<([u64; 2], Arc<Rule>)>::new());
    for step in 0..6000 {
        // It grows to many leaves, with chains that are longer than one, and then shrinks away.
        if !plain.is_empty() && random.random_ratio(if step < 2000 { 1 } else { 3 }, 4) {
            let (values, gone) = plain.remove(random.random_range(0..plain.len()));
            sorted.remove(&values, &gone);
        } else {
            let values = [random.random_range(0..2), random.random_range(0..3)];
            let new = rule(Match::default(), random.random_range(0..200), Vec::new(), version);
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
            let rows = sorted.after(Place::default()).map(|(v, rule)| (v, Arc::as_ptr(rule)));
            assert!(rows.eq(plain.iter().map(|(v, rule)| (&v[..], Arc::as_ptr(rule)))));
        }
    }
}
