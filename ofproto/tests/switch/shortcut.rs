//! Which flows take the shortcut, and what ends it for them, with the model in the kernel's place.

use std::time::Duration;

use vswitch_conntrack::Filter;
use vswitch_dataplane::Engine;
use vswitch_ofproto::Switch;
use vswitch_rig::Rig;
use vswitch_rig::frames::{ack, udp};

use crate::{FLOW_LIMIT, forward, host, ports_of};

const FIREWALL: &str = "
    ip,actions=ct(table=1)
    table=1,ip,ct_state=+new,in_port=1,actions=ct(commit),output:2
    table=1,ip,ct_state=+est-rpl,ct_mark=0,actions=output:2
    table=1,ip,ct_state=+est+rpl,ct_mark=0,actions=output:1";

fn rig(flows: &str) -> Rig {
    let rig = Rig::with_shortcut(3, 64);
    rig.flows(flows).unwrap();
    rig
}

/// The ports that `frame` leaves by, and whether it took the shortcut.
fn send(rig: &Rig, engine: &mut Engine<Switch>, port: u32, frame: &[u8]) -> (Vec<u32>, bool) {
    let before = engine.cache_stats();
    let sent = forward(rig, engine, port, &[frame.to_vec()]);
    let after = engine.cache_stats();
    (ports_of(&sent), (before.hits, before.misses) == (after.hits, after.misses))
}

/// Sends until the flow is in the shortcut.
#[track_caller]
fn promote(rig: &Rig, engine: &mut Engine<Switch>, port: u32, frame: &[u8]) {
    assert!((0..4).any(|_| send(rig, engine, port, frame).1), "the flow stays in the engine");
}

#[test]
fn only_packets_that_leave_by_one_port_and_change_nothing_qualify() {
    let frame = udp(host(1, 7), host(2, 7));
    for (actions, qualifies) in [
        ("output:2", true),
        ("clone(dec_ttl,push_vlan:0x8100,output:2)", true),
        ("ct(commit,nat(dst=10.0.0.9:9),table=1)", true),
        ("check_pkt_larger(100)->reg0[0],output:2", true),
        ("output:2,output:3", false),
        ("output:2,controller", false),
        ("output(port=2,max_len=50)", false),
        ("push_mpls:0x8847,output:2", false),
        ("ct(table=1)", false),
        (
            "ct(commit,exec(set_field:1->ct_mark)),ct(commit,exec(set_field:2->ct_mark)),output:2",
            false,
        ),
        ("ct(commit,alg=tftp),output:2", false),
        ("drop", false),
    ] {
        let rig = rig(&format!("udp,actions={actions}\ntable=1,actions=output:2"));
        let engine = &mut rig.engine(FLOW_LIMIT);
        assert_eq!((0..4).any(|_| send(&rig, engine, 1, &frame).1), qualifies, "{actions}");
    }
}

#[test]
fn a_change_ends_only_the_flows_that_it_sends_another_way() {
    let rig = rig(FIREWALL);
    let engine = &mut rig.engine(FLOW_LIMIT);
    let [kept, denied] = [7, 8].map(|port| udp(host(1, 7), host(2, port)));
    [&kept, &denied].into_iter().for_each(|frame| promote(&rig, engine, 1, frame));

    // Both flows have followed the same megaflows until now.
    rig.flows("priority=40000,udp,tp_dst=8,actions=drop").unwrap();
    assert_eq!(send(&rig, engine, 1, &denied), (vec![], false));
    assert_eq!(send(&rig, engine, 1, &kept), (vec![2], true));

    rig.flows("priority=40000,udp,tp_dst=7,actions=ct(table=1)").unwrap();
    assert_eq!(send(&rig, engine, 1, &kept), (vec![2], true));
    engine.credit();
    assert!(rig.dump().iter().any(|(flow, packets, _)| flow.contains("tp_dst=7") && *packets == 1));
}

#[test]
fn a_connection_that_changes_or_goes_ends_its_slots_at_once() {
    let rig = rig(FIREWALL);
    let engine = &mut rig.engine(FLOW_LIMIT);
    let (request, reply) = (ack(host(1, 7), host(2, 80)), ack(host(2, 80), host(1, 7)));
    let establish = |engine: &mut Engine<Switch>| {
        for (port, frame) in [(1, &request), (2, &reply), (1, &request)] {
            promote(&rig, engine, port, frame);
        }
    };
    establish(engine);
    rig.switch.dataplane().conntrack.flush(&Filter::default());
    assert_eq!(send(&rig, engine, 2, &reply), (vec![], false));

    establish(engine);
    rig.flows("priority=40000,ip,in_port=3,actions=ct(commit,exec(set_field:1->ct_mark))").unwrap();
    send(&rig, engine, 3, &request);
    assert_eq!(send(&rig, engine, 1, &request), (vec![], false));
    assert_eq!(send(&rig, engine, 2, &reply), (vec![], false));
}

#[test]
fn connections_whose_sequence_numbers_are_checked_stay_in_the_engine() {
    let rig = rig(FIREWALL);
    rig.switch.dataplane().conntrack.set_tcp_sequence_check(true);
    let engine = &mut rig.engine(FLOW_LIMIT);
    let (client, server) = (host(1, 7), host(2, 80));
    send(&rig, engine, 1, &vswitch_rig::frames::syn(client, server));
    assert!((0..4).all(|_| !send(&rig, engine, 2, &ack(server, client)).1));
    assert_eq!(engine.shortcut_stats().flows, 0);
}

#[test]
fn packets_in_the_shortcut_keep_flows_and_connections_alive_for_just_as_long() {
    let rig = rig("idle_timeout=40,udp,actions=ct(commit),output:2");
    let engine = &mut rig.engine(FLOW_LIMIT);
    let (dataplane, frame) = (rig.switch.dataplane(), udp(host(1, 7), host(2, 7)));
    let wait = |engine: &mut Engine<Switch>, seconds| {
        dataplane.clock.warp(Duration::from_secs(seconds));
        engine.credit();
        rig.switch.expire();
        (rig.dump().len(), dataplane.conntrack.len(dataplane.clock.now()))
    };
    promote(&rig, engine, 1, &frame);
    for _ in 0..10 {
        assert_eq!(wait(engine, 9), (1, 1));
        assert_eq!(send(&rig, engine, 1, &frame), (vec![2], true));
    }
    assert_eq!(
        [29, 2, 8, 2].map(|seconds| wait(engine, seconds)),
        [(1, 1), (1, 0), (1, 0), (0, 0)]
    );
    assert_eq!(engine.shortcut_stats().flows, 0);
}

#[test]
fn a_port_that_sprays_flows_leaves_slots_for_the_others() {
    let rig = rig("actions=output:3");
    let engine = &mut rig.engine(FLOW_LIMIT);
    let spray = Vec::from_iter((1..1000).map(|port| udp(host(1, port), host(3, 7))));
    assert_eq!(forward(&rig, engine, 1, &spray).len(), spray.len());
    assert_eq!(engine.shortcut_stats().flows, 32);
    (1..=16).for_each(|port| promote(&rig, engine, 2, &udp(host(2, port), host(3, 7))));
}

#[test]
fn a_port_that_loses_its_exit_ends_the_flows_to_it() {
    let rig = rig("actions=output:2");
    let (engine, frame) = (&mut rig.engine(FLOW_LIMIT), udp(host(1, 7), host(2, 7)));
    promote(&rig, engine, 1, &frame);
    rig.switch.dataplane().set_exit(rig.port(2), None);
    assert_eq!(send(&rig, engine, 1, &frame), (vec![2], false));
}
