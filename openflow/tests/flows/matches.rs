//! Matches as values.

use vswitch_openflow::{Field, Match, Names, Version, layout};

use crate::bytes;

fn parse(text: &str) -> Match {
    Match::parse(text, &Names::default()).unwrap()
}

#[test]
fn equal_bits_are_equal_matches() {
    assert_eq!(parse("xxreg0=0x100000002"), parse("reg3=2,reg2=1/0xffffffff,xreg0=0"));
    assert_eq!(parse("in_port=LOCAL"), parse("in_port_oxm=0xfffffffe"));
    assert_eq!(parse("dl_vlan=5,dl_vlan_pcp=1"), parse("vlan_tci=0x3005"));
    assert_eq!(parse("ip,nw_tos=8"), parse("eth_type=0x800,ip_dscp=2,nw_dst=0.0.0.0/0"));
}

#[test]
fn fields_may_precede_their_prerequisites() {
    let reversed = bytes("80001c02 0050 80000e01 03 80001401 06 80000c02 1005 80000a02 0800");
    assert_eq!(Match::decode_nxm(&reversed), Ok(parse("tcp,tp_dst=80,dl_vlan=5,dl_vlan_pcp=3")));
}

#[test]
fn clearing_bits_leaves_no_trace() {
    let mut pattern = parse("xxreg1=7,reg0=1");
    pattern.set(layout::xxreg(1), 0, 0);
    assert_eq!(pattern, parse("reg0=1"));
}

#[test]
fn covering_and_overlapping() {
    for (wide, narrow, covers, overlaps) in [
        ("", "tcp", true, true),
        ("ip,nw_dst=10.0.0.0/8", "tcp,nw_dst=10.1.0.0/16", true, true),
        ("ip,nw_dst=10.0.0.0/16", "ip,nw_dst=10.0.0.0/8", false, true),
        ("tcp", "udp", false, false),
        ("tun_metadata0", "tun_metadata0=5", true, true),
        ("tun_metadata0=1/1", "tun_metadata0=5", true, true),
        ("tun_metadata0=5", "tun_metadata0", false, true),
        ("tun_metadata0=4", "tun_metadata0=5", false, false),
        ("tun_metadata0", "", false, true),
    ] {
        let (wide, narrow) = (parse(wide), parse(narrow));
        assert_eq!((wide.covers(&narrow), wide.overlaps(&narrow)), (covers, overlaps), "{wide:?}");
        assert_eq!(narrow.overlaps(&wide), overlaps);
    }
}

#[test]
fn metadata_has_wide_registers_in_openflow_15() {
    let (mut pattern, mut entries) = (parse("reg0=1,tun_id=5"), Vec::new());
    pattern.set_number(Field::CtTpDst, 80, u128::MAX);
    pattern.encode_entries(Version::V15, &mut entries);
    let expected =
        "80004c08 0000000000000005 80010110 0000000100000000 ffffffff00000000 0001fa02 0050";
    assert_eq!(entries, bytes(expected));
    entries.extend(bytes("00014804 00000007"));
    assert_eq!(Match::decode_nxm_loose(&entries), Ok(pattern));
}

#[test]
fn a_cookie_rides_among_nxm_entries() {
    for (cookie, mask) in [(0, 0), (0x10, 0xf0), (7, u64::MAX)] {
        let mut entries = Vec::new();
        parse("ip").encode_nxm_with_cookie(cookie, mask, &mut entries);
        assert_eq!(Match::decode_nxm_with_cookie(&entries), Ok((parse("ip"), cookie, mask)));
    }
}

#[test]
fn no_field_is_lost_on_the_wire_or_in_text() {
    let contexts = [
        "dl_vlan=1",
        "mpls",
        "dl_type=0x88e7",
        "arp",
        "tcp",
        "udp",
        "sctp",
        "icmp",
        "icmp6",
        "icmp6,icmp_type=135",
        "icmp6,icmp_type=136",
        "ip,ct_state=+est",
    ];
    for field in Field::all() {
        let mut contexts = [""].iter().chain(&contexts).map(|text| parse(text));
        let mut pattern = contexts.find(|it| it.implies(field.prerequisite())).unwrap();
        let value = if field == Field::IpTos { 4 } else { 1 };
        pattern.set_number(field, value, if field.is_option() { 0xff } else { u128::MAX });
        for version in [Version::V10, Version::V13, Version::V15] {
            let mut entries = Vec::new();
            pattern.encode_entries(version, &mut entries);
            assert_eq!(Match::decode_nxm(&entries).as_ref(), Ok(&pattern), "{field}");
        }
        assert_eq!(parse(&pattern.display(&Names::default()).to_string()), pattern, "{field}");
    }
}
