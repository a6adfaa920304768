//! What a port that floods leaves for the others.

use vswitch_dataplane::DropReason;
use vswitch_packet::Mac;
use vswitch_rig::Rig;
use vswitch_rig::frames::{Endpoint, syn, udp};

use crate::{FLOW_LIMIT, host};

fn stranger(number: u32) -> Endpoint {
    Endpoint { mac: Mac::from_bits(0x0600_0000_0000 | u128::from(number)), ..host(3, 9) }
}

#[test]
fn a_port_that_sprays_source_addresses_leaves_others_learned_and_cached() {
    let rig = Rig::new(3);
    rig.flows("actions=normal").unwrap();
    let mut engine = rig.engine(FLOW_LIMIT);
    let conversations: Vec<_> = (10..250).map(|from| udp(host(from, 9), host(2, 9))).collect();
    rig.receive(&mut engine, 2, &[udp(host(2, 9), host(10, 9))]);
    for _ in 0..2 {
        rig.receive(&mut engine, 1, &conversations);
    }

    let spray: Vec<_> = (0..30_000).map(|from| udp(stranger(from), host(2, 9))).collect();
    rig.receive(&mut engine, 3, &spray);
    let before = engine.cache_stats().misses;
    let sent = rig.capture.during(|| rig.receive(&mut engine, 1, &conversations));
    assert!(sent.len() == conversations.len() && sent.iter().all(|&(port, _)| port == 2));
    assert_eq!(engine.cache_stats().misses, before);
    assert_eq!(rig.switch.stations("br0").unwrap().len(), 8192);
}

#[test]
fn long_entries_take_more_of_the_cache() {
    let rig = Rig::new(300);
    rig.flows("udp,actions=move:udp_src->reg0[0..15],flood").unwrap();
    let mut engine = rig.engine(100);
    let spray: Vec<_> = (0..100).map(|port| udp(host(1, port), host(2, 9))).collect();
    rig.receive(&mut engine, 1, &spray);
    assert!((5..=20).contains(&engine.cache_stats().entries), "{:?}", engine.cache_stats());
}

#[test]
fn a_port_that_sprays_syns_leaves_others_room_to_connect() {
    let rig = Rig::new(3);
    rig.flows("tcp,actions=ct(commit),output:3").unwrap();
    rig.switch.dataplane().conntrack.set_max_connections(3200);
    let mut engine = rig.engine(FLOW_LIMIT);
    for (port, count) in [(1, 4000), (2, 200)] {
        let syns: Vec<_> = (0..count).map(|from| syn(host(port, from), host(3, 80))).collect();
        rig.receive(&mut engine, port.into(), &syns);
    }
    assert_eq!([1, 2].map(|port| rig.port(port).drops.get(DropReason::ConntrackFull)), [1000, 0]);
}

#[test]
fn a_port_that_floods_the_controller_leaves_others_room() {
    let rig = Rig::new(2);
    rig.flows("actions=controller").unwrap();
    let mut engine = rig.engine(FLOW_LIMIT);
    for (port, count) in [(1, 10_000), (2, 1000)] {
        rig.receive(&mut engine, port, &vec![udp(host(1, 9), host(2, 9)); count]);
    }
    let drops = [1, 2].map(|port| rig.port(port).drops.get(DropReason::ControllerBusy));
    assert!(drops[0] > 2000 && drops[1] == 0, "{drops:?}");
}
