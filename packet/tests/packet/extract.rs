use etherparse::{LinkSlice, NetSlice, SlicedPacket, TransportSlice};
use vswitch_packet::key::{self, eth_type};
use vswitch_packet::{Bits, Key, Mac, ParseStatus, Pool, VlanLimit, neighbour};
use vswitch_property::for_all;

use crate::frames::{self, MACS, bytes, extracted, ipv6};

fn key_by_etherparse(frame: &[u8]) -> Key {
    let (sliced, mut key) = (SlicedPacket::from_ethernet(frame).unwrap(), Key::ZERO);
    let mut set = |field, bytes: &[u8]| {
        key.set(field, bytes.iter().fold(0, |value, &byte| value << 8 | u128::from(byte)));
    };
    let Some(LinkSlice::Ethernet2(ethernet)) = &sliced.link else { panic!("not Ethernet") };
    set(key::ETH_SRC, &ethernet.source());
    set(key::ETH_DST, &ethernet.destination());
    for (field, id) in [key::VLAN_TCI, key::INNER_VLAN_TCI].into_iter().zip(sliced.vlan_ids()) {
        set(field, &(id.value() | key::VLAN_PRESENT).to_be_bytes());
    }
    set(key::IP_PROTO, &[sliced.ip_payload().unwrap().ip_number.0]);
    match sliced.net.unwrap() {
        NetSlice::Ipv4(ip) => {
            set(key::ETH_TYPE, &[8, 0]);
            set(key::IPV4_SRC, &ip.header().source());
            set(key::IPV4_DST, &ip.header().destination());
            set(key::IP_TTL, &[ip.header().ttl()]);
        }
        NetSlice::Ipv6(ip) => {
            set(key::ETH_TYPE, &[0x86, 0xdd]);
            set(key::IPV6_SRC, &ip.header().source());
            set(key::IPV6_DST, &ip.header().destination());
            set(key::IP_TTL, &[ip.header().hop_limit()]);
        }
        NetSlice::Arp(_) => panic!("not IP"),
    }
    let (source, destination) = match sliced.transport.unwrap() {
        TransportSlice::Tcp(tcp) => {
            set(key::TCP_FLAGS, &[u8::from(tcp.ack()) << 4]);
            (tcp.source_port(), tcp.destination_port())
        }
        TransportSlice::Udp(udp) => (udp.source_port(), udp.destination_port()),
        TransportSlice::Icmpv4(icmp) => (icmp.type_u8().into(), icmp.code_u8().into()),
        TransportSlice::Icmpv6(icmp) => (icmp.type_u8().into(), icmp.code_u8().into()),
    };
    set(key::TP_SRC, &source.to_be_bytes());
    set(key::TP_DST, &destination.to_be_bytes());
    key
}

#[track_caller]
fn check(frame: &[u8], shape: ParseStatus, fields: &[(Bits, u128)]) {
    let mut packet = Pool::default().copy_in(frame);
    assert_eq!(packet.extract(VlanLimit::One), shape);
    for &(field, value) in fields {
        assert_eq!(packet.key.get(field), value, "{field:?}");
    }
}

fn ethernet(rest: &str) -> Vec<u8> {
    bytes(&format!("{MACS} {rest}"))
}

#[test]
fn keys_agree_with_etherparse_with_and_without_padding() {
    for_all(1000, frames::short(), |frame| {
        let (plain, padded) = (extracted(&frame), extracted(&[&frame[..], &[0xee; 900]].concat()));
        assert_eq!(plain.key, key_by_etherparse(&frame));
        assert_eq!((padded.key, padded.l4()), (plain.key, plain.l4()));
    });
}

#[test]
fn a_truncated_frame_is_never_sound_and_has_no_ip_fields() {
    for_all(50, frames::short(), |frame| {
        for len in 0..frame.len() {
            let mut packet = Pool::default().copy_in(&frame[..len]);
            let shape = if len < 14 { ParseStatus::Runt } else { ParseStatus::Malformed };
            assert_eq!(packet.extract(VlanLimit::Two), shape);
            assert!(packet.key.0[key::IP_PROTO.word()..].iter().all(|&word| word == 0));
            assert_eq!(packet.l4_offset(), None);
        }
    });
}

#[test]
fn metadata_stays_and_old_headers_go() {
    let mut packet = extracted(&bytes(frames::UDP));
    let mut expected = packet.key;
    expected.0[..key::HEADER_WORDS.start].fill(u64::MAX);
    packet.key.0.fill(u64::MAX);
    packet.extract(VlanLimit::One);
    assert_eq!(packet.key, expected);
}

#[test]
fn link_layers() {
    let sound = |rest, fields: &[_]| check(&ethernet(rest), ParseStatus::Valid, fields);
    sound("0026 424203 0000000000", &[(key::ETH_TYPE, eth_type::NONE.into())]);
    sound("0008 aaaa03000000 809b", &[(key::ETH_TYPE, 0x809b)]);
    sound("0008 aaaa0300000c 2000", &[(key::ETH_TYPE, eth_type::NONE.into())]);
    sound("8847 003e8040 00001140", &[(key::MPLS_LABEL, 1000), (key::MPLS_BOS, 0)]);
    let tags = [(key::VLAN_TCI, 0xb005), (key::INNER_VLAN_TCI, 0), (key::ETH_TYPE, 0x8100)];
    sound("88a8 a005 8100 0006 1234", &tags);
    let rarp = "8035 000108000604 0003 020000000001 0a000001 020000000009 0a000002";
    sound(
        rarp,
        &[(key::IP_PROTO, 3), (key::ARP_THA, 0x0200_0000_0009), (key::IPV4_DST, 0xa000002)],
    );
    sound(&rarp.replace("000108", "000608"), &[(key::IP_PROTO, 0), (key::ARP_SHA, 0)]);
}

#[test]
fn ipv4_options_fragments_and_short_transports() {
    let ipv4 = |place, protocol, l4| {
        ethernet(&format!(
            "0800 46b80020 0001{place} 40{protocol}0000 0a000001 0a000002 01010100 {l4}"
        ))
    };
    let (udp, sound) = ("03e807d000080000", ParseStatus::Valid);
    check(
        &ipv4("4000", "11", udp),
        sound,
        &[(key::TP_DST, 2000), (key::IP_DSCP, 46), (key::IP_FRAG, 0)],
    );
    check(&ipv4("2000", "11", udp), sound, &[(key::TP_DST, 2000), (key::IP_FRAG, 1)]);
    check(
        &ipv4("0001", "11", udp),
        sound,
        &[(key::TP_DST, 0), (key::IP_FRAG, 3), (key::IP_PROTO, 17)],
    );
    check(
        &ipv4("0000", "06", udp),
        ParseStatus::Malformed,
        &[(key::TP_DST, 0), (key::IP_PROTO, 6)],
    );
    check(
        &ipv4("0000", "02", "1664000000000000"),
        sound,
        &[(key::TP_SRC, 0x16), (key::TP_DST, 100)],
    );
}

#[test]
fn ipv6_extension_headers() {
    let udp = "03e807d000080000";
    let chain = format!("3c00000000000000 3300000000000000 1101000000000000 00000000 {udp}");
    check(&ipv6(0, &chain), ParseStatus::Valid, &[(key::IP_PROTO, 17), (key::TP_SRC, 1000)]);
    for (place, bits, protocol, port) in [(0, 0, 17, 1000), (1, 1, 17, 1000), (8, 3, 44, 0)] {
        let fields = [(key::IP_FRAG, bits), (key::IP_PROTO, protocol), (key::TP_SRC, port)];
        check(&ipv6(44, &format!("1100{place:04x}00001234 {udp}")), ParseStatus::Valid, &fields);
    }
    let addresses_only = [(key::IPV6_DST.slice(0, 8), 2), (key::IP_TTL, 0), (key::IP_PROTO, 0)];
    check(&ipv6(60, "1105000000000000"), ParseStatus::Malformed, &addresses_only);
}

#[test]
fn neighbour_discovery_options() {
    let check = |options, target, source, destination| {
        let frame = ipv6(58, &format!("8800000000000000 {:032x} {options}", 9));
        let fields =
            [(key::ND_TARGET, target), (key::ARP_SHA, source), (key::ARP_THA, destination)];
        check(&frame, ParseStatus::Valid, &fields);
    };
    check("", 9, 0, 0);
    check("0e01aaaaaaaaaaaa 0201000000000005 0101000000000004", 9, 4, 5);
    check("0e00aaaaaaaaaaaa 0201000000000005", 9, 0, 0);
    check("0202000000000005", 9, 0, 0);
    check("0201000000000005 0201000000000006", 0, 0, 0);
}

#[test]
fn neighbour_requests() {
    let mac = Mac([2, 0, 0, 0, 0, 1]);
    let arp = "ffffffffffff 020000000001 0806 0001080006040001 020000000001 0a000001 000000000000 0a000002";
    assert_eq!(neighbour::arp_request(mac, [10, 0, 0, 1].into(), [10, 0, 0, 2].into()), bytes(arp));

    let (source, target) = ("2001:db8::1".parse().unwrap(), "2001:db8::12:3456".parse().unwrap());
    let frame = neighbour::solicitation(mac, source, target);
    frames::assert_checksums(&frame);
    let fields = [
        (key::ETH_DST, 0x3333_ff12_3456),
        (key::IPV6_DST, 0xff02 << 112 | 0x1_ff12_3456),
        (key::IP_TTL, 255),
        (key::ICMP_TYPE, 135),
        (key::ND_TARGET, target.to_bits()),
        (key::ARP_SHA, mac.to_bits()),
    ];
    check(&frame, ParseStatus::Valid, &fields);
}

#[test]
fn a_solicitation_has_these_bytes_whatever_its_target() {
    let (mac, source) = (Mac([2, 0, 0, 0, 0, 1]), 0x2001_0db8 << 96 | 1_u128);
    for target in [0, source + 0x12_3455, 0xff02 << 112 | 1, u128::MAX] {
        let frame = neighbour::solicitation(mac, source.into(), target.into());
        frames::assert_checksums(&frame);
        let (low, checksum) = (target & 0xff_ffff, hex::encode(&frame[56..58]));
        let expected = format!(
            "3333ff{low:06x} 020000000001 86dd 60000000 0020 3a ff
            {source:032x} ff0200000000000000000001ff{low:06x}
            8700 {checksum} 00000000 {target:032x} 0101 020000000001"
        );
        assert_eq!(frame, bytes(&expected));
    }
}

#[test]
fn a_reverse_arp_is_tagged_unless_its_vlan_is_0() {
    let rarp = "8035 0001080006040003 020000000001 00000000 020000000001 00000000";
    for (vid, tag) in [(0, ""), (0x123, "8100 0123")] {
        let expected = bytes(&format!("ffffffffffff 020000000001 {tag} {rarp}"));
        assert_eq!(neighbour::reverse_arp(Mac([2, 0, 0, 0, 0, 1]), vid), expected);
    }
}
