//! Tunnels whose next hops and options are unknown, or change under cached traffic.

use std::net::Ipv4Addr;
use std::time::Duration;

use vswitch_dataplane::DropReason;
use vswitch_openflow::Version;
use vswitch_openflow::message::TlvMapping;
use vswitch_packet::tunnel::{self, Encapsulation, Kind};
use vswitch_packet::{Key, Mac, Pool, VlanLimit, key, neighbour};
use vswitch_rig::Rig;
use vswitch_rig::controller::tlv_mods;
use vswitch_rig::frames::udp;
use vswitch_rig::tunnels::{GENEVE, UNDERLAY, UPLINK};

use crate::{FLOW_LIMIT, forward, host, ports_of};

const OWN: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const OWN_MAC: Mac = Mac([2, 0, 0, 0, 0xaa, 1]);
const PEER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const PEER_MAC: Mac = Mac([2, 0, 0, 0, 0xbb, 2]);

fn rig() -> Rig {
    let rig = Rig::with_tunnels();
    rig.flows(&format!("in_port=1,actions=set_field:{PEER}->tun_dst,output:{GENEVE}")).unwrap();
    rig
}

fn inner(port: u16) -> Vec<u8> {
    udp(host(1, port), host(2, 53))
}

fn arp_reply(mac: Mac) -> Vec<u8> {
    let mut frame = neighbour::arp_request(mac, PEER, OWN);
    frame[21] = 2;
    for at in [0, 32] {
        frame[at..at + 6].copy_from_slice(&OWN_MAC.0);
    }
    frame
}

#[test]
fn packets_wait_for_an_unknown_peer_which_is_asked_for_once_a_second() {
    let rig = rig();
    let engine = &mut rig.engine(FLOW_LIMIT);
    let frames: Vec<_> = (0..40).map(inner).collect();
    let request = [(UPLINK, neighbour::arp_request(OWN_MAC, OWN, PEER))];
    assert_eq!(forward(&rig, engine, 1, &frames), request);
    for expected in [&[][..], &request, &[], &request] {
        rig.switch.dataplane().clock.warp(Duration::from_millis(500));
        assert_eq!(rig.capture.during(|| rig.switch.expire()), expected);
    }

    let mut released = forward(&rig, engine, UPLINK, &[arp_reply(PEER_MAC)]);
    released.retain(|(port, _)| *port == UPLINK);
    assert_eq!(released.len(), frames.len());
    for ((_, outer), inner) in released.iter().zip(&frames) {
        assert!(outer.starts_with(&PEER_MAC.0) && outer.ends_with(inner));
    }
}

#[test]
fn only_so_many_packets_wait_and_only_for_three_seconds() {
    let rig = Rig::with_tunnels();
    let to_peer = format!("set_field:{PEER}->tun_dst,move:udp_src[0..7]->tun_dst[0..7],{GENEVE}");
    rig.flows(&format!("udp,in_port=1,actions={to_peer}")).unwrap();
    let engine = &mut rig.engine(FLOW_LIMIT);
    let dropped = || rig.port(1).drops.get(DropReason::NoNeighbour);
    rig.receive(engine, 1, &vec![inner(2); 70]);
    assert_eq!(dropped(), 70 - 64);
    (3..23).for_each(|peer| rig.receive(engine, 1, &vec![inner(peer); 64]));
    let all = 70 + 20 * 64;
    for (millis, waiting) in [(3000, 1024), (1, 0)] {
        rig.switch.dataplane().clock.warp(Duration::from_millis(millis));
        rig.switch.expire();
        assert_eq!(dropped(), all - waiting);
    }
}

#[test]
fn a_full_table_of_neighbours_takes_only_one_that_a_tunnel_needs() {
    let rig = rig();
    let engine = &mut rig.engine(FLOW_LIMIT);
    let stranger = |number: u32| Ipv4Addr::from_bits(0x0a00_0000 + number);
    let knows = |address: Ipv4Addr| rig.switch.neighbours().iter().any(|it| it.0 == address);
    for number in 0..16_400 {
        rig.switch.set_neighbour(UNDERLAY, stranger(number).into(), PEER_MAC);
        rig.switch.dataplane().clock.warp(Duration::from_millis(1));
    }
    rig.receive(engine, UPLINK, &[arp_reply(PEER_MAC)]);
    assert_eq!(
        [stranger(0), stranger(16_383), stranger(16_384), PEER].map(knows),
        [true, true, false, false]
    );

    rig.receive(engine, 1, &[inner(1)]);
    let released = forward(&rig, engine, UPLINK, &[arp_reply(PEER_MAC)]);
    assert!(released.iter().any(|(_, frame)| frame.ends_with(&inner(1))));
    assert_eq!([stranger(0), stranger(1), PEER].map(knows), [false, true, true]);
    assert_eq!(rig.switch.neighbours().len(), 16_384);
}

#[test]
fn the_next_packet_goes_to_a_neighbours_new_address() {
    let rig = rig();
    let engine = &mut rig.engine(FLOW_LIMIT);
    for number in 1..=4 {
        let mac = Mac::from_bits(0x0200_0000_bb00 + number);
        if number % 2 == 0 {
            rig.receive(engine, UPLINK, &[arp_reply(mac)]);
        } else {
            assert!(rig.switch.set_neighbour(UNDERLAY, PEER.into(), mac));
        }
        let sent = forward(&rig, engine, 1, &[inner(1), inner(1)]);
        assert_eq!(sent.iter().filter(|(_, frame)| frame.starts_with(&mac.0)).count(), 2);
    }
}

#[test]
fn the_next_packet_is_read_by_a_new_map_of_options() {
    const CRITICAL: u8 = 0x80;
    let rig = rig();
    let (engine, mut controller) = (&mut rig.engine(FLOW_LIMIT), rig.connect(Version::V15));
    let mut outer = Key::ZERO;
    outer.set(key::TUN_IPV4_SRC, PEER.to_bits().into());
    outer.set(key::TUN_IPV4_DST, OWN.to_bits().into());
    let frames = [7, 8].map(|value| {
        let (mut options, mut packet) = (Vec::new(), Pool::default().copy_in(&inner(1)));
        tunnel::push_option(&mut options, 1, CRITICAL, &[0, 0, 0, value]).unwrap();
        let port = Kind::Geneve.default_port();
        let header = Encapsulation::new(Kind::Geneve, port, PEER_MAC, OWN_MAC, &outer, &options);
        packet.extract(VlanLimit::One);
        packet.encapsulate(&header).unwrap();
        packet.bytes().to_vec()
    });
    let mut map = |len| {
        let option = TlvMapping { class: 1, kind: CRITICAL, len, index: 0 };
        assert!(controller.send(&tlv_mods(Version::V15, &[option]).concat()).is_empty());
    };
    let mut verdicts = || ports_of(&forward(&rig, engine, UPLINK, &frames));
    rig.flows(&format!("priority=1,in_port={GENEVE},actions=output:2")).unwrap();

    assert!(verdicts().is_empty(), "the option is critical and unknown");
    map(4);
    assert_eq!(verdicts(), [2, 2]);
    map(8);
    assert!(verdicts().is_empty(), "the option has the wrong length");
    map(4);
    for value in [7, 8] {
        rig.flows(&format!("tun_metadata0={value},actions=output:3")).unwrap();
        assert_eq!(verdicts(), if value == 7 { [2, 3] } else { [3, 3] });
    }
}
