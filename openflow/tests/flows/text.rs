//! The syntax: what is accepted, how it is printed, and what is said of mistakes.

use vswitch_openflow::{Match, Names, OfPort, TableId, Version, action, text::Span};

use crate::Flow;

fn names() -> Names {
    let mut names = Names::default();
    for (number, name) in [(1, "eth0"), (2, "pod-a, (b)"), (3, "twin"), (4, "twin")] {
        names.add_port(OfPort(number), name);
    }
    names.add_table(TableId(7), "Egress");
    names
}

#[test]
fn pairs_end_outside_parentheses_and_quotes() {
    let pairs = Span::from(" a, b=1\tc:x(1, 2) d(e(f), g),h(1)->i,j=\"k, \\\"l\"\r\n").pairs();
    let pairs: Vec<_> =
        pairs.map(|pair| (pair.key.text, pair.value.text, pair.key.offset)).collect();
    let expected = [
        ("a", "", 1),
        ("b", "1", 4),
        ("c", "x(1, 2)", 8),
        ("d", "e(f), g", 18),
        ("h", "1)->i", 29),
        ("j", "\"k, \\\"l\"", 37),
    ];
    assert_eq!(pairs, expected);
}

#[test]
fn other_spellings_print_as_the_usual_ones() {
    for (given, printed) in [
        ("TCP,TP_DST=0X50,actions=OUTPUT:1,Normal", "tcp,tp_dst=80 actions=output:1,NORMAL"),
        ("tp_dst=53 udp6 actions=", "udp6,tp_dst=53 actions=drop"),
        (
            "arp,nw_src=10.1.2.3/8,nw_proto=2,actions=drop",
            "arp,arp_spa=10.0.0.0/8,arp_op=2 actions=drop",
        ),
        ("icmp,tp_src=8,actions=in_port", "icmp,icmp_type=8 actions=IN_PORT"),
        ("reg0[0..3]=5,reg0[8]=1,reg1=*,actions=", "reg0=0x105/0x10f actions=drop"),
        (
            "ct_state=+TRK-new,tun_metadata3,actions=",
            "ct_state=-new+trk,tun_metadata3 actions=drop",
        ),
        ("actions=enqueue(1,2),controller(max_len=9)", "actions=enqueue:1:2,CONTROLLER:9"),
        (
            "actions=bundle(eth_src,0,hrw,ofport,slaves:1)",
            "actions=bundle(eth_src,0,hrw,ofport,members:1)",
        ),
        ("ip,actions=ct(commit,nat(src=0.0.0.0))", "ip actions=ct(commit,nat(src))"),
    ] {
        assert_eq!(Flow::parse(given).text(), printed);
    }
}

#[test]
fn names_go_both_ways() {
    let names = names();
    let text =
        r#"output:eth0,output:"pod-a, (b)",output:3,resubmit(eth0,Egress),goto_table:Egress"#;
    let actions = action::parse(text, &names).unwrap();
    assert_eq!(action::display(&actions, &names).to_string(), text);
    let numbered = action::display(&actions, &Names::default()).to_string();
    assert_eq!(numbered, "output:1,output:2,output:3,resubmit(1,7),goto_table:7");
    assert_eq!(Match::parse("in_port=eth0", &names).unwrap().in_port(), Some(OfPort(1)));
}

/// `^` marks where the error must point.
fn assert_errors(cases: &[(&str, &str)], parse: impl Fn(&str) -> vswitch_openflow::ParseError) {
    for (marked, message) in cases {
        let error = parse(&marked.replace('^', ""));
        assert_eq!((Some(error.offset), &*error.message), (marked.find('^'), *message));
    }
}

#[test]
fn mistakes_in_a_match_are_placed_and_explained() {
    let cases = [
        ("tcp,^tp_dts=80", r#"unknown field "tp_dts"; did you mean "tp_dst"?"#),
        ("ip,^tp_dst=80", "tp_dst needs tcp or tcp6"),
        ("tcp,^udp", "udp contradicts what is matched before it"),
        ("tcp,tp_dst=^65536", r#""65536" does not fit 16 bits"#),
        ("ip,nw_src=10.0.0.0/^33", r#"expected a prefix of at most 32 bits, found "33""#),
        ("ip,nw_ttl=^1/1", "nw_ttl takes no mask"),
        ("dl_vlan=^4096", "0x1000 is not a valid value for dl_vlan"),
        ("ct_state=+trk+^nwe", r#"unknown flag "nwe"; did you mean "new"?"#),
        ("in_port=^twin", r#"more than one port is named "twin""#),
        ("reg0=^\u{1b}[2J", r#"expected a number, found "\u{1b}[2J""#),
    ];
    assert_errors(&cases, |text| Match::parse(text, &names()).unwrap_err());
}

#[test]
fn mistakes_in_actions_are_placed_and_explained() {
    let cases = [
        ("1,^resubmti(,2)", r#"unknown action "resubmti"; did you mean "resubmit"?"#),
        ("output:^eth1", r#"unknown port "eth1"; did you mean "eth0"?"#),
        ("1,ct^(commit,exec(load:1->ct_mark)", "this `(` is never closed"),
        ("clone(load:^4->reg0[0..1])", r#""4" does not fit 2 bits"#),
        ("push:reg0[^30..33]", "4 bits from bit 30 do not lie within the 32 bits of reg0"),
        ("^set_field:1->ct_zone", "ct_zone is read-only"),
        ("1,^set_field:1->ct_mark", "`set_field:0x1->ct_mark` must be inside ct"),
        ("^ct(nat(src=10.0.0.1))", "exec, and nat with arguments, need commit"),
        ("1,^drop", "drop must be the only action"),
        ("exit:^1", r#"expected no value, found "1""#),
    ];
    assert_errors(&cases, |text| action::parse(text, &names()).unwrap_err());
}

#[test]
fn the_least_version_can_say_every_action() {
    for (line, version) in [
        ("actions=load:1->reg0[],write_metadata:1,goto_table:3", Version::V10),
        ("actions=clone(push_vlan:0x8100)", Version::V11),
        ("actions=write_actions(1)", Version::V11),
        ("ip,actions=set_field:17->nw_proto", Version::V12),
        ("actions=push_pbb", Version::V13),
        ("actions=decap()", Version::V13),
    ] {
        assert_eq!(action::least_version(&Flow::parse(line).actions), version, "{line}");
    }
}
