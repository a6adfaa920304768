use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use vswitch_packet::Mac;
use vswitch_protocols::spanning_tree::*;
use vswitch_protocols::{Effects, Settings};

use crate::network::Network;

/// Bridges and the links between them. The ends of link 3 are called `3a` and `3b`.
struct Campus {
    network: Network,
    specs: Vec<Spec>,
    links: Vec<[usize; 2]>,
}

fn port(link: String, number: usize) -> PortSpec {
    PortSpec {
        link,
        has_carrier: true,
        id: 0x8001 + number as u16,
        cost: 10,
        is_edge: false,
        may_become_edge: true,
        checks_protocol: false,
    }
}

fn ends(link: usize) -> [String; 2] {
    ['a', 'b'].map(|end| format!("{link}{end}"))
}

impl Campus {
    fn new(versions: &[Version], links: &[[usize; 2]]) -> Self {
        let [max_age, hello, forward_delay] = [20, 2, 15].map(Duration::from_secs);
        let times = Times { age: Duration::ZERO, max_age, hello, forward_delay };
        let spec = |(&version, node)| {
            let id = BridgeId::new(0x8000, Mac([2, 0, 0, 0, 0, node]));
            Spec { bridge: BridgeSpec { version, id, times, hold_count: 6 }, ports: Vec::new() }
        };
        let (mut specs, mut network) =
            (Vec::from_iter(versions.iter().zip(0..).map(spec)), Network::default());
        for (link, &[one, other]) in links.iter().enumerate() {
            let [a, b] = ends(link);
            network.join([(one, &a), (other, &b)]);
            for (node, name) in [(one, a), (other, b)] {
                let ports = &mut specs[node].ports;
                ports.push(port(name, ports.len()));
            }
        }
        specs.iter().for_each(|spec| network.add(&Settings::SpanningTree(spec.clone())));
        Self { network, specs, links: links.into() }
    }

    fn edit(&mut self, node: usize, edit: impl FnOnce(&mut Spec)) {
        edit(&mut self.specs[node]);
        self.network.reconfigure(node, &Settings::SpanningTree(self.specs[node].clone()));
    }

    fn set_carrier(&mut self, link: usize, is_up: bool) {
        for (node, name) in self.links[link].into_iter().zip(ends(link)) {
            let port = |spec: &mut Spec| {
                spec.ports.iter_mut().find(|it| it.link == name).unwrap().has_carrier = is_up;
            };
            self.edit(node, port);
        }
    }

    /// Returns the links that forward at the end. At no moment may they make a loop.
    fn run(&mut self, millis: u64) -> Vec<usize> {
        let links = &self.links;
        self.network.run_watching(millis, |network| {
            let mut island = Vec::from_iter(0..network.nodes.len());
            for link in forwarding(network, links) {
                let [one, other] = links[link].map(|node| island[node]);
                assert_ne!(one, other, "link {link} closes a loop at {:?}", network.now);
                island.iter_mut().filter(|it| **it == other).for_each(|it| *it = one);
            }
        });
        forwarding(&self.network, links)
    }
}

fn state(network: &Network, node: usize, link: &str) -> State {
    let vswitch_protocols::Status::SpanningTree(tree) = network.nodes[node].0.status() else {
        panic!("no tree")
    };
    tree.ports.iter().find(|port| port.spec.link == link).unwrap().state
}

fn forwarding(network: &Network, links: &[[usize; 2]]) -> Vec<usize> {
    let forwards = |&link: &usize| {
        let mut both = links[link].into_iter().zip(ends(link));
        both.all(|(node, name)| state(network, node, &name) == State::Forwarding)
    };
    (0..links.len()).filter(forwards).collect()
}

const RING: [[usize; 2]; 3] = [[0, 1], [0, 2], [1, 2]];

#[test]
fn a_rapid_ring_forms_and_heals_without_waiting_for_any_timer() {
    let mut campus = Campus::new(&[Version::Rstp; 3], &RING);
    assert_eq!(campus.run(1), [0, 1]);
    for (link, healed) in [(0, [1, 2]), (1, [0, 2])] {
        campus.run(10_000);
        campus.set_carrier(link, false);
        assert_eq!(campus.run(1), healed);
        campus.set_carrier(link, true);
        assert_eq!(campus.run(1), [0, 1]);
    }
}

#[test]
fn a_classic_ring_takes_two_delays_and_ages_a_silent_link_out() {
    let mut campus = Campus::new(&[Version::Stp; 3], &RING);
    assert_eq!(campus.run(29_999), []);
    assert_eq!(campus.run(1), [0, 1]);
    campus.run(40_000);
    campus.network.nodes.iter_mut().for_each(|(_, effects)| *effects = Effects::default());
    campus.run(40_000);
    assert!(campus.network.nodes.iter().all(|(_, it)| !it.all_are_stale && !it.has_news));

    ends(1).iter().for_each(|end| drop(campus.network.wires.remove(end)));
    campus.network.run(51_000);
    assert_eq!(state(&campus.network, 2, "2b"), State::Forwarding);
    assert!(campus.network.nodes.iter().all(|(_, effects)| effects.all_are_stale));
}

#[test]
fn a_link_that_works_one_way_makes_no_loop() {
    let mut campus = Campus::new(&[Version::Rstp; 3], &RING);
    campus.run(10_000);
    campus.network.wires.remove("2a");
    campus.run(60_000);
}

#[test]
fn a_change_makes_the_other_ways_stale_but_not_the_edges() {
    let mut campus = Campus::new(&[Version::Rstp; 3], &RING);
    campus.edit(0, |spec| spec.ports.push(port("found".into(), 5)));
    campus.edit(0, |spec| spec.ports.push(PortSpec { is_edge: true, ..port("told".into(), 6) }));
    let edges = |campus: &Campus| ["found", "told"].map(|it| state(&campus.network, 0, it));
    campus.run(2999);
    assert_eq!(edges(&campus), [State::Discarding, State::Forwarding]);
    campus.run(10_000);
    assert_eq!(edges(&campus), [State::Forwarding; 2]);

    campus.set_carrier(1, false);
    campus.run(1);
    assert_eq!(edges(&campus), [State::Forwarding; 2]);
    let stale = |node: usize, link: &str| campus.network.nodes[node].1.stale_links.contains(link);
    assert!(stale(0, "1a") && stale(1, "0b") && !stale(0, "found") && !stale(0, "told"));
}

#[test]
fn saved_state_is_trusted_only_while_the_neighbours_remember_the_bridge() {
    let mut campus = Campus::new(&[Version::Stp; 3], &RING);
    campus.run(31_000);
    let (now, settings) = (campus.network.now, Settings::SpanningTree(campus.specs[1].clone()));
    let (saved, mut effects) = (campus.network.nodes[1].0.save(now), Effects::default());
    let mut successor = settings.start("node", now, &mut effects);
    assert!(!successor.restore(&saved, now + Duration::from_secs(4), &mut effects));
    assert!(successor.restore(&saved, now, &mut effects));
    campus.network.nodes[1].0 = successor;
    assert_eq!(campus.run(1), [0, 1]);
}

/// A ring keeps it connected, so that no word of a lost root can go round.
#[test]
fn any_mesh_of_both_versions_spans_its_bridges_and_never_loops() {
    for seed in 0..20 {
        let mut random = SmallRng::seed_from_u64(seed);
        let count = random.random_range(3..6);
        let version = |_| if random.random_bool(0.75) { Version::Rstp } else { Version::Stp };
        let versions = Vec::from_iter((0..count).map(version));
        let mut links = Vec::from_iter((0..count).map(|node| [node, (node + 1) % count]));
        links.extend((0..3).map(|_| [(); 2].map(|()| random.random_range(0..count))));
        let mut campus = Campus::new(&versions, &links);
        for _ in 0..3 {
            assert_eq!(campus.run(60_000).len(), count - 1, "seed {seed}");
            let link = random.random_range(0..links.len());
            campus.set_carrier(link, false);
            assert_eq!(campus.run(60_000).len(), count - 1, "seed {seed}");
            campus.set_carrier(link, true);
        }
    }
}
