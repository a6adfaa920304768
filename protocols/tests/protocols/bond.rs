use std::time::Duration;

use vswitch_packet::{Mac, Pool, Time};
use vswitch_protocols::bond::{LacpSpec, MemberSpec, Spec};
use vswitch_protocols::{Effects, Settings, Status};

use crate::network::Network;

/// The members of `node` are called `0a` and `0b`, and so on.
fn bond(node: u8, edit: impl FnOnce(&mut Spec)) -> Settings {
    let member = |(letter, port)| MemberSpec {
        link: format!("{node}{letter}"),
        has_carrier: true,
        port,
        priority: 1,
    };
    let lacp = LacpSpec {
        is_active: true,
        is_fast: true,
        falls_back: false,
        system: Mac([2, 0, 0, 0, 0, node]),
        system_priority: 1,
        key: 1,
    };
    let members = [('a', 1), ('b', 2)].map(member).into();
    let mut spec = Spec { lacp: Some(lacp), members, ..Spec::default() };
    edit(&mut spec);
    Settings::Bond(spec)
}

fn with_lacp(node: u8, edit: fn(&mut LacpSpec)) -> Settings {
    bond(node, |spec| edit(spec.lacp.as_mut().unwrap()))
}

fn pair(settings: [Settings; 2]) -> Network {
    let mut network = Network::default();
    settings.iter().for_each(|it| network.add(it));
    network.join([(0, "0a"), (1, "1a")]);
    network.join([(0, "0b"), (1, "1b")]);
    network
}

fn enabled(network: &Network, node: usize) -> [bool; 2] {
    let Status::Bond(status) = network.nodes[node].0.status() else { panic!("no bond") };
    [0, 1].map(|index| status.members[index].is_enabled)
}

#[test]
fn one_active_end_is_enough_and_two_passive_ones_stay_silent() {
    let passive = |node| with_lacp(node, |it| it.is_active = false);
    let mut network = pair([passive(0), passive(1)]);
    network.run(100_000);
    assert_eq!((network.sent, enabled(&network, 0)), (0, [false; 2]));
    network.reconfigure(1, &bond(1, |_| {}));
    network.run(10);
    assert_eq!([0, 1].map(|node| enabled(&network, node)), [[true; 2]; 2]);
}

#[test]
fn a_silent_link_is_dropped_after_three_periods() {
    for (is_fast, period) in [(true, 1000), (false, 30_000)] {
        let settings = |node| bond(node, |it| it.lacp.as_mut().unwrap().is_fast = is_fast);
        let mut network = pair([settings(0), settings(1)]);
        network.run(5 * period);
        let before = network.sent;
        network.run(10 * period);
        assert_eq!(network.sent - before, 4 * 10);
        network.wires.remove("1b");
        network.run(2 * period - 1);
        assert_eq!(enabled(&network, 0), [true, true]);
        network.run(period + 2);
        assert_eq!(enabled(&network, 0), [true, false]);
        network.run(4000);
        assert_eq!(enabled(&network, 1), [true, false]);
    }
}

#[test]
fn a_link_to_another_switch_or_to_the_bond_itself_is_left_out() {
    let mut network = pair([bond(0, |_| {}), bond(1, |_| {})]);
    network.add(&bond(2, |_| {}));
    network.wires.remove("1b");
    network.join([(0, "0b"), (2, "2a")]);
    network.run(10_000);
    assert_eq!(enabled(&network, 0), [true, false]);

    network.wires.clear();
    network.join([(0, "0a"), (0, "0b")]);
    network.run(10_000);
    assert_eq!(enabled(&network, 0), [false, false]);
}

#[test]
fn only_a_bond_that_falls_back_works_without_a_partner() {
    let mut network = Network::default();
    network.add(&bond(0, |_| {}));
    network.add(&with_lacp(1, |it| it.falls_back = true));
    network.run(3001);
    assert_eq!([0, 1].map(|node| enabled(&network, node)), [[false; 2], [true; 2]]);
    network.join([(0, "0a"), (1, "1a")]);
    network.run(31_000);
    assert_eq!([0, 1].map(|node| enabled(&network, node)), [[true, false]; 2]);
}

#[test]
fn delays_hold_a_member_back_unless_it_is_the_only_one() {
    let settings = |carriers: [bool; 2]| {
        bond(0, |spec| {
            (spec.up_delay, spec.down_delay) = (Duration::from_secs(5), Duration::from_secs(1));
            spec.lacp = None;
            spec.members.iter_mut().zip(carriers).for_each(|(it, up)| it.has_carrier = up);
        })
    };
    let mut network = Network::default();
    network.add(&settings([true, true]));
    for (carriers, millis, expected) in [
        ([false, true], 999, [true, true]),
        ([true, true], 10, [true, true]),
        ([false, true], 1000, [false, true]),
        ([true, true], 4999, [false, true]),
        ([true, true], 1, [true, true]),
        ([false, false], 1000, [false, false]),
        ([true, false], 0, [true, false]),
    ] {
        network.reconfigure(0, &settings(carriers));
        network.run(millis);
        assert_eq!(enabled(&network, 0), expected, "{carriers:?} for {millis} ms");
    }
}

#[test]
fn a_marker_is_answered_with_its_own_contents() {
    let mut effects = Effects::default();
    let mut protocol = bond(0, |_| {}).start("bond", Time(0), &mut effects);
    let mut frame =
        [&[1, 0x80, 0xc2, 0, 0, 2][..], &[0; 6], &[0x88, 9, 2, 1, 1, 16], &[7; 12]].concat();
    frame.resize(124, 0);
    let answer =
        protocol.handle_frame("0a", &Pool::default().copy_in(&frame), Time(0), &mut effects);
    frame[16] = 2;
    assert_eq!(answer, Some(frame));
}
