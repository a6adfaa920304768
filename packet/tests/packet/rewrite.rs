use proptest::collection::vec;
use proptest::prelude::*;
use vswitch_packet::key::{self, eth_type};
use vswitch_packet::{Bits, Mac, Pool, TooLong, VlanLimit, neighbour};
use vswitch_property::for_all;

use crate::frames::{self, MACS, assert_checksums, assert_fresh, bytes, extracted, ipv6};

#[track_caller]
fn check(before: &[u8], fields: &[(Bits, u128)], after: &[u8]) {
    let mut packet = extracted(before);
    fields.iter().for_each(|&(field, value)| packet.set(field, value));
    assert_eq!(hex::encode(packet.bytes()), hex::encode(after));
    assert_fresh(&packet);
}

#[test]
fn random_rewrites_keep_the_key_and_the_checksums_right() {
    let solicitation =
        any::<[u8; 6]>().prop_map(|mac| neighbour::solicitation(Mac(mac), 1.into(), 2.into()));
    let frame = prop_oneof![7 => frames::short(), 1 => solicitation];
    let rewrites = vec((0..key::WORDS, any::<u64>(), any::<u64>()), 1..16);
    for_all(2000, (frame, rewrites), |(frame, rewrites)| {
        let mut packets = [extracted(&frame), frames::partial(&frame)];
        for (word, value, mask) in rewrites {
            for packet in &mut packets {
                let before = packet.key.0[word];
                packet.rewrite(word, value, mask);
                let changed = packet.key.0[word] ^ before;
                // An option's type says whose address it holds.
                let is_retyped = word == key::ND_OPTION_TYPE.word()
                    && key::ND_OPTION_TYPE.pick([changed, 0]) != 0;
                assert!(changed & !(mask & (value ^ before)) == 0 || is_retyped);
                assert_fresh(packet);
            }
        }
        packets[1].finish_checksum();
        assert_eq!(packets[0].bytes(), packets[1].bytes());
        assert_checksums(packets[0].bytes());
    });
}

#[test]
fn every_writable_field_takes_its_value() {
    let tagged = format!("{MACS} 88a8 0001 8100 0002 8847 003e8140");
    let link = [key::ETH_SRC, key::ETH_DST, key::VLAN_TCI, key::INNER_VLAN_TCI, key::MPLS_LSE];
    let arp = neighbour::arp_request(Mac::BROADCAST, 1.into(), 2.into());
    let advertisement =
        ipv6(58, &format!("8800000000000000 {:032x} 0201{:012x} 0101{:012x}", 1, 2, 3));
    let cases: [(_, &[_]); 5] = [
        (bytes(&tagged), &link),
        (arp, &[key::IP_PROTO, key::IPV4_SRC, key::IPV4_DST, key::ARP_SHA, key::ARP_THA]),
        (bytes(frames::UDP), &[key::IP_TOS, key::IP_TTL, key::IPV4_SRC, key::TP_SRC, key::TP_DST]),
        (advertisement.clone(), &[key::ND_TARGET, key::ARP_SHA, key::ARP_THA, key::ICMP_CODE]),
        (advertisement, &[key::IPV6_SRC, key::IPV6_DST, key::IPV6_LABEL, key::IP_TOS, key::IP_TTL]),
    ];
    for (frame, fields) in cases {
        for &field in fields {
            let value = 0x0123_4567_89ab_cdef_0f1e_2d3c_4b5a_7978 & field.ones();
            let mut packet = extracted(&frame);
            packet.set(field, value);
            assert_eq!(packet.key.get(field), value, "{field:?}");
            assert_fresh(&packet);
        }
    }
}

#[test]
fn rewrites_give_the_bytes_that_open_vswitch_gives() {
    let ipv4 = |rest| bytes(&format!("{MACS} 0800 {rest}"));
    check(
        &ipv4(
            "4600002c00010000400663c70a0000010a00000201010101 9c400050000000640000000050022000deeb0000",
        ),
        &[(key::IPV4_SRC, 0xc000_0201), (key::TP_DST, 8080), (key::IP_DSCP, 46), (key::IP_TTL, 9)],
        &ipv4(
            "46b8002c000100000906e20ec00002010a00000201010101 9c401f9000000064000000005002200007ab0000",
        ),
    );
    let sctp = frames::SCTP.replace("00020000000385c4f026", "00630000000373e71a6f");
    check(&bytes(frames::SCTP), &[(key::TP_DST, 99)], &bytes(&sctp));
}

#[test]
fn a_udp_checksum_neither_stops_nor_starts_being_zero() {
    let udp = |header| bytes(&frames::UDP.replace("03e807d0001a0496", header));
    check(&udp("03e807d0001a0000"), &[(key::TP_SRC, 53)], &udp("003507d0001a0000"));
    check(&udp("03e807d0001a0496"), &[(key::TP_SRC, 0x3e8 + 0x496)], &udp("087e07d0001affff"));
}

#[test]
fn an_icmp_message_that_becomes_all_zeros_has_a_checksum_of_all_ones() {
    let ip = format!("{MACS}0800 4500001c00010000400166de0a0000010a000002").replace(' ', "");
    let [ping, pong] = ["0800f7ff00000000", "0000ffff00000000"].map(|it| bytes(&(ip.clone() + it)));
    check(&ping, &[(key::ICMP_TYPE, 0)], &pong);
    check(&pong, &[(key::ICMP_TYPE, 8)], &ping);
}

#[test]
fn only_the_first_fragment_has_a_transport_header() {
    for (place, is_first) in [("2000", true), ("0001", false)] {
        let mut packet =
            extracted(&bytes(&frames::UDP.replace("00010000", &format!("0001{place}"))));
        packet.set(key::IPV4_DST, 0xc000_0209);
        packet.set(key::TP_SRC, 53);
        let header = if is_first { "003507d0001a5041" } else { "03e807d0001a0496" };
        assert_eq!(packet.l4()[..8], bytes(header));
        assert_fresh(&packet);
    }
}

#[test]
fn a_routing_header_keeps_the_destination_out_of_the_checksum() {
    let routed = |left| ipv6(43, &format!("110204{left}00000000 {:032x} 03e807d00008c665", 7));
    assert!(extracted(&routed("01")).verify_checksum());
    for (left, checksum) in [("01", "c665"), ("00", "c664")] {
        let mut packet = extracted(&routed(left));
        packet.set(key::IPV6_DST.slice(0, 8), 3);
        assert_eq!(packet.l4()[6..], bytes(checksum));
    }
}

#[test]
fn tags_and_labels_come_and_go_around_a_partial_checksum() {
    let frame = bytes(frames::UDP);
    let mut packet = frames::partial(&frame);
    packet.push_vlan(eth_type::VLAN, 0xb064).unwrap();
    assert_fresh(&packet);
    packet.push_mpls(eth_type::MPLS, 0x003e_8140).unwrap();
    packet.push_vlan(eth_type::QINQ, 5).unwrap();
    assert_fresh(&packet);
    assert_eq!(packet.bytes()[12..28], bytes("88a8 0005 8100 a064 8847 003e8140 4500"));

    packet.pop_vlan();
    packet.pop_mpls(eth_type::IPV4);
    packet.pop_mpls(eth_type::IPV6);
    assert_fresh(&packet);
    packet.pop_vlan();
    packet.pop_vlan();
    assert_fresh(&packet);
    packet.finish_checksum();
    assert_eq!(packet.bytes(), frame);
}

#[test]
fn popping_exposes_a_tag_that_was_beyond_the_limit() {
    let mut packet = extracted(&bytes(&frames::UDP.replace(" 0800 ", "88a80001 81000002 0800")));
    packet.extract(VlanLimit::One);
    assert_eq!(packet.key.get(key::TP_DST), 0);
    packet.pop_vlan();
    assert_eq!((packet.key.get(key::VLAN_TCI), packet.key.get(key::TP_DST)), (0x1002, 2000));
}

#[test]
fn pushing_goes_on_past_the_headroom_up_to_the_longest_frame() {
    let frame = bytes(frames::UDP);
    let (mut packet, room) = (extracted(&frame), (Pool::MAX_FRAME - frame.len()) / 4);
    (0..room).for_each(|_| packet.push_vlan(eth_type::VLAN, 1).unwrap());
    assert_eq!(packet.push_vlan(eth_type::VLAN, 1), Err(TooLong));
    (0..room).for_each(|_| packet.pop_vlan());
    assert_eq!(packet.bytes(), frame);
}
