//! The codes with which bad flows are refused.

use vswitch_openflow::{
    ErrorCode::{self, *},
    Match, Reader,
    Version::{self, *},
    WireCode, action,
};

use crate::{Flow, bytes};

#[test]
fn every_code_can_be_sent_in_every_version() {
    for (&code, version) in ErrorCode::ALL.iter().flat_map(|code| Version::ALL.map(|v| (code, v))) {
        let (numbers, mut body) = (code.to_wire(version), Vec::new());
        numbers.encode(version, &mut body);
        assert_eq!(WireCode::decode(&mut Reader::new(&body, OFPBRC_BAD_LEN)), Ok(numbers));
        let read = ErrorCode::from_wire(numbers, version).unwrap();
        let told_apart_later =
            [(OFPBRC_IS_SECONDARY, OFPBRC_EPERM), (OFPBIC_BAD_EXP_TYPE, OFPBIC_BAD_EXPERIMENTER)];
        let shared = told_apart_later.contains(&(code, read)) && version < Version::V12;
        assert!(read == code || read == NXBRC_UNENCODABLE_ERROR || shared, "{code} as {read}");
    }
}

#[test]
fn codes_have_their_bytes() {
    for (code, version, digits) in [
        (OFPBMC_BAD_PREREQ, V10, "b0c2 0000 00002320 0001 0104"),
        (OFPBMC_BAD_PREREQ, V13, "0004 0009"),
        (OFPBFC_BAD_ID, V13, "ffff 08fe 4f4e4600"),
        (OFPBFC_BAD_ID, V14, "0011 0002"),
    ] {
        let mut body = Vec::new();
        code.to_wire(version).encode(version, &mut body);
        assert_eq!(body, bytes(digits));
    }
}

#[test]
fn bad_matches() {
    for (digits, code) in [
        ("80001c02 0050", OFPBMC_BAD_PREREQ),
        ("80000e01 03", OFPBMC_BAD_PREREQ),
        ("00010004 00000001 80010008 0000000100000000", OFPBMC_DUP_FIELD),
        ("80000b04 0800 ff00", OFPBMC_BAD_MASK),
        ("00010108 00000003 00000001", OFPBMC_BAD_WILDCARDS),
        ("80000004 00010000", OFPBMC_BAD_VALUE),
        ("80005804 00010800", OFPBMC_BAD_VALUE),
        ("00014804 00000000", OFPBMC_BAD_FIELD),
        ("00013c08 0000000000000001", OFPBMC_BAD_FIELD),
        ("80000a02 08", OFPBMC_BAD_LEN),
    ] {
        assert_eq!(Match::decode_nxm(&bytes(digits)).unwrap_err().code, code, "{digits}");
    }
}

#[test]
fn bad_instructions() {
    for (digits, code) in [
        ("0009 0008 00000000", OFPBIC_UNKNOWN_INST),
        ("0001 0008 02000000 0001 0008 03000000", OFPBIC_DUP_INST),
        ("0001 0004", OFPBIC_BAD_LEN),
        ("0004 0010 00000000 001a 0008 88e80000", OFPBAC_BAD_ARGUMENT),
        ("0004 0010 00000000 001d 0008 00000001", OFPBAC_BAD_TYPE),
        ("0004 0010 00000000 0000 0000 00000000", OFPBAC_BAD_LEN),
        ("0004 0018 00000000 ffff 0010 00002320 00f0 000000000000", OFPBAC_BAD_VENDOR_TYPE),
        ("0004 0018 00000000 0000 0010 ffffffff 0000 000000000000", OFPBAC_BAD_OUT_PORT),
        ("0004 0018 00000000 0019 0010 00010108 00000001 00000001", OFPBAC_BAD_SET_MASK),
        ("0004 0018 00000000 0019 0010 0001d402 0001 000000000000", OFPBAC_BAD_SET_ARGUMENT),
        ("0003 0018 00000000 ffff 0010 00002320 0011 000000000000", OFPBAC_BAD_TYPE),
    ] {
        let error = action::decode_instructions(&bytes(digits), V13).unwrap_err();
        assert_eq!(error.code, code, "{digits}");
    }
}

#[test]
fn actions_must_suit_their_match() {
    for (line, in_10, in_13) in [
        ("actions=mod_nw_src:10.0.0.1,strip_vlan", None, Some(OFPBAC_MATCH_INCONSISTENT)),
        ("actions=write_actions(dec_ttl)", None, None),
        ("actions=push_vlan:0x8100,set_field:4097->vlan_vid,pop_vlan", None, None),
        ("mpls,actions=pop_mpls:0x800,dec_ttl", None, None),
        ("ip,actions=clone(push_mpls:0x8847),dec_ttl", None, None),
        ("ip,actions=push_mpls:0x8847,dec_ttl", None, Some(OFPBAC_MATCH_INCONSISTENT)),
    ] {
        let verdict = |version| Flow::parse(line).checked(version).err().map(|error| error.code);
        assert_eq!((verdict(V10), verdict(V13)), (in_10, in_13), "{line}");
    }
    for (line, code) in [
        ("actions=ct", OFPBAC_MATCH_INCONSISTENT),
        ("ipv6,actions=ct(commit,nat(src=10.0.0.1))", OFPBAC_MATCH_INCONSISTENT),
        ("udp,actions=push:tcp_src", OFPBAC_MATCH_INCONSISTENT),
        ("ip,actions=learn(ip_src)", OFPBAC_MATCH_INCONSISTENT),
        ("dl_vlan=1,actions=push_vlan:0x8100,push_vlan:0x8100", OFPBAC_BAD_TAG),
        ("actions=goto_table:0", OFPBIC_BAD_TABLE_ID),
        ("actions=1,meter:1", OFPBAC_UNSUPPORTED_ORDER),
    ] {
        for version in [V10, V13] {
            assert_eq!(Flow::parse(line).checked(version).unwrap_err().code, code, "{line}");
        }
    }
}

#[test]
fn options_must_fit_the_tlv_table() {
    let fit = |line| {
        let (mut flow, len_of) = (Flow::parse(line), |index| (index == 0).then_some(4));
        let fitted = flow.pattern.fit_tunnel_options(len_of);
        fitted.and(action::fit_tunnel_options(&mut flow.actions, &len_of)).unwrap_err().code
    };
    assert_eq!(fit("tun_metadata1=1,actions="), NXFMFC_INVALID_TLV_FIELD);
    assert_eq!(fit("actions=learn(tun_metadata1[0..7]=1)"), NXFMFC_INVALID_TLV_FIELD);
    assert_eq!(fit("tun_metadata0=0x100000000,actions="), OFPBMC_BAD_VALUE);
    assert_eq!(fit("actions=push:tun_metadata0[1..32]"), OFPBAC_BAD_SET_LEN);
}
