//! Unusual packets get the verdict of ordinary ones, and leave nothing in the cache that harms them.

use vswitch_packet::{Pool, VlanLimit, key};
use vswitch_rig::Rig;
use vswitch_rig::frames::{Endpoint, syn, udp};

use crate::{FLOW_LIMIT, forward, host, ports_of};

const IP: usize = 14;

/// Port 80 is allowed by way of port 2, and all else goes to port 3.
fn firewall() -> Rig {
    let rig = Rig::new(3);
    let flows = "priority=2,tcp,nw_dst=10.0.0.2,tp_dst=80,actions=2
        priority=2,tcp6,ipv6_dst=fd00::2,tp_dst=80,actions=2
        priority=1,actions=3";
    rig.flows(flows).unwrap();
    rig
}

fn syns_to(port: u16) -> [Vec<u8>; 2] {
    let [from, to] =
        [1, 2].map(|n| Endpoint::new("02:00:00:00:00:01", &format!("[fd00::{n}]:{port}")));
    [syn(host(1, 9), host(2, port)), syn(from, to)]
}

#[test]
fn a_rewrite_that_the_first_packet_did_not_need_is_made_to_the_next() {
    let mut protocol_0 = udp(host(1, 9), host(2, 53));
    protocol_0[IP + 9] = 0;
    for (flow, field, value, first) in [
        (
            "ip,actions=mod_nw_dst:10.0.0.7",
            key::IPV4_DST,
            0x0a00_0007,
            udp(host(1, 9), host(7, 53)),
        ),
        ("ip,actions=mod_nw_dst:10.0.0.7", key::IPV4_DST, 0x0a00_0007, protocol_0.clone()),
        ("ip,actions=mod_nw_ttl:9", key::IP_TTL, 9, protocol_0),
        ("udp,actions=mod_tp_dst:7", key::TP_DST, 7, udp(host(1, 9), host(2, 7))),
        (
            "actions=mod_dl_dst:0:0:0:0:0:7",
            key::ETH_DST,
            7,
            [&[0, 0, 0, 0, 0, 7], &[2; 54][..]].concat(),
        ),
    ] {
        let rig = Rig::new(2);
        rig.flows(&format!("{flow},output:2")).unwrap();
        let frames = [first, udp(host(1, 9), host(2, 53))];
        let sent = forward(&rig, &mut rig.engine(FLOW_LIMIT), 1, &frames);
        let mut packet = Pool::default().copy_in(&sent[1].1);
        packet.extract(VlanLimit::One);
        assert_eq!(packet.key.get(field), value, "{flow}");
        assert!(packet.verify_checksum(), "{flow}");
    }
}

#[test]
fn padding_options_and_extension_headers_leave_the_verdict_as_it_is() {
    let rig = firewall();
    let engine = &mut rig.engine(FLOW_LIMIT);
    for (port, verdict) in [(80, 2), (81, 3)] {
        let [four, six] = syns_to(port);
        let mut frames = Vec::new();
        for plain in [&four, &six] {
            frames.extend(
                (plain.len()..=1514).map(|len| [plain, &vec![80; len - plain.len()][..]].concat()),
            );
        }
        for words in 1..=10 {
            let mut frame = four.clone();
            frame.splice(IP + 20..IP + 20, vec![1; 4 * words]);
            frame[IP] += words as u8;
            frame[IP + 3] += 4 * words as u8;
            frames.push(frame);
        }
        // Each goes in front of the others: options, authentication, fragment, routing, hop by hop.
        let mut frame = six;
        for kind in [60, 51, 44, 43, 0] {
            frame.splice(IP + 40..IP + 40, [frame[IP + 6], 0, 0, 0, 0, 0, 0, 0]);
            frame[IP + 5] += 8;
            frame[IP + 6] = kind;
            frames.push(frame.clone());
        }
        assert_eq!(ports_of(&forward(&rig, engine, 1, &frames)), vec![verdict; frames.len()]);
    }
}

#[test]
fn a_malformed_packet_leaves_no_entry_that_a_sound_one_hits() {
    let rig = firewall();
    for (sound, verdict) in
        [(80, 2), (81, 3)].map(|(port, verdict)| syns_to(port).map(|it| (it, verdict))).concat()
    {
        let cut = (IP..sound.len()).map(|len| sound[..len].to_vec());
        let overwritten = (IP..sound.len()).flat_map(|at| {
            [0, 0xff].map(|byte| [&sound[..at], &[byte], &sound[at + 1..]].concat())
        });
        for damaged in cut.chain(overwritten) {
            let engine = &mut rig.engine(FLOW_LIMIT);
            rig.receive(engine, 1, std::slice::from_ref(&damaged));
            let sent = forward(&rig, engine, 1, std::slice::from_ref(&sound));
            assert_eq!(ports_of(&sent), [verdict], "after {damaged:02x?}");
        }
    }
}
