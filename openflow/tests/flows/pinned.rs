//! Bytes beside their text, since a round trip misses a mistake made in both directions.

use vswitch_openflow::{
    Names,
    Version::{self, *},
    action,
};

use crate::{Flow, bytes};

const ACTIONS: &[(Version, &str, &str)] = &[
    (V10, "output:1", "0000 0008 0001 0000"),
    (V13, "CONTROLLER:128", "0000 0010 fffffffd 0080 000000000000"),
    (V10, "enqueue:2:9", "000b 0010 0002 000000000000 00000009"),
    (V10, "mod_dl_dst:02:00:00:00:00:01", "0005 0010 020000000001 000000000000"),
    (V10, "set_tunnel64:0x5", "ffff 0018 00002320 0009 000000000000 0000000000000005"),
    (V13, "set_field:10.0.0.1->ip_src", "0019 0010 80001604 0a000001 00000000"),
    (V15, "set_field:0x10/0xf0->reg1", "0019 0010 00010308 00000010 000000f0"),
    (V13, "load:0x5->NXM_NX_REG2[4..7]", "ffff 0018 00002320 0007 0103 00010404 0000000000000005"),
    (
        V15,
        "move:NXM_OF_ETH_SRC[]->NXM_OF_ETH_DST[]",
        "001c 0018 0030 0000 0000 0000 80000806 80000606 00000000",
    ),
    (V13, "push:NXM_NX_REG0[8..15]", "ffff 0018 00002320 001b 0008 00010004 0008 000000000000"),
    (V13, "resubmit(,10)", "ffff 0010 00002320 000e fff8 0a 000000"),
    (V15, "meter:7", "001d 0008 00000007"),
    (
        V15,
        "controller(id=9,userdata=01.02,pause)",
        "ffff 0028 00002320 0025 000000000000 0001 0008 0009 0000 0003 0006 0102 0000 0004 0004 00000000",
    ),
    (
        V13,
        "ct(commit,table=5,zone=65520,nat(dst=10.0.0.2:80))",
        "ffff 0030 00002320 0023 0001 00000000 fff0 05 000000 0000 \
         ffff 0018 00002320 0024 0000 0002 0011 0a000002 0050 0000",
    ),
    (
        V13,
        "learn(table=2,eth_type=0x800,output:NXM_OF_IN_PORT[])",
        "ffff 0038 00002320 0010 0000 0000 8000 0000000000000000 0000 02 00 0000 0000 \
         2010 0800 00000602 0000 1010 00000002 0000 000000000000",
    ),
];

#[test]
fn actions_have_their_bytes() {
    let names = Names::default();
    for &(version, text, digits) in ACTIONS {
        let (actions, mut encoded) = (action::parse(text, &names).unwrap(), Vec::new());
        action::encode_list(&actions, version, &mut encoded);
        assert_eq!(hex::encode(&encoded), hex::encode(bytes(digits)), "{text}");
        assert_eq!(action::decode_list(&encoded, version).unwrap(), actions);
    }
}

#[test]
fn a_flow_has_its_bytes() {
    let flow = Flow::parse("tcp,reg1=2/3,in_port=LOCAL,actions=meter:1,pop_queue,goto_table:9");
    let pattern = "0001 0023 80000004 fffffffe 80000a02 0800 80001401 06 00010308 00000002 00000003 0000000000";
    let instructions = "0006 0008 00000001 0004 0018 00000000 ffff 0010 00002320 0005 000000000000 0001 0008 09000000";
    assert_eq!(flow.encode(V13), (bytes(pattern), bytes(instructions)));
}

#[test]
fn forms_that_only_controllers_send_are_read() {
    for (version, digits, text) in [
        // Headers that claim a mask which does not follow, as Antrea's are.
        (
            V15,
            "ffff 0030 00002320 0010 0000 0000 8000 0000000000000000 0000 02 00 0000 0000 \
             0020 00010708 0000 00010708 0000 0000",
            "learn(table=2,NXM_NX_REG3[])",
        ),
        (V15, "0019 0010 00000b02 14 fc 000000000000", "set_field:20/0xfc->nw_tos"),
        (V10, "ffff 0010 00002320 0001 0003 00000000", "resubmit:3"),
        (V13, "ffff 0018 00002320 0021 00010108 00000001 00000003 0000", "set_field:0x1/0x3->reg0"),
        (
            V13,
            "ffff 0020 4f4e4600 0c80 0000 0010 0000 0010 0000 00010004 00010204 00000000",
            "move:NXM_NX_REG0[0..15]->NXM_NX_REG1[16..31]",
        ),
    ] {
        let actions = action::decode_list(&bytes(digits), version).unwrap();
        assert_eq!(action::display(&actions, &Names::default()).to_string(), text);
    }
}

#[test]
fn a_flow_added_in_one_version_is_dumped_in_another() {
    for (added, line, dumped, text) in [
        (V10, "udp,actions=mod_tp_dst:53", V13, "udp actions=set_field:53->udp_dst"),
        (V10, "actions=mod_vlan_vid:5", V13, "actions=push_vlan:0x8100,set_field:4101->vlan_vid"),
        (
            V10,
            "dl_vlan=1,actions=mod_vlan_vid:5",
            V13,
            "dl_vlan=1 actions=set_field:4101->vlan_vid",
        ),
        (V10, "actions=enqueue:1:2", V14, "actions=set_queue:2,output:1,pop_queue"),
        (V13, "actions=load:1->reg0[4]", V15, "actions=set_field:0x10/0x10->reg0"),
        (V13, "actions=meter:1,write_actions(1),goto_table:2", V10, "actions=resubmit(,2)"),
        (V13, "actions=load:3->OXM_OF_IN_PORT[]", V15, "actions=set_field:3->in_port"),
        (V15, "actions=1,meter:1", V13, "actions=meter:1,output:1"),
        (V15, "ip,actions=load:1->ip_src[0..7]", V10, "ip actions=load:0x1->NXM_OF_IP_SRC[0..7]"),
    ] {
        assert_eq!(Flow::parse(line).sent(added).sent(dumped).text(), text);
    }
}

#[test]
fn a_constant_for_an_option_takes_its_length() {
    let mut flow = Flow::parse("actions=clone(load:5->tun_metadata0[0..31])").sent(V13);
    action::fit_tunnel_options(&mut flow.actions, &|_| Some(4)).unwrap();
    for version in Version::ALL {
        assert_eq!(flow.sent(version).text(), "actions=clone(set_field:0x5->tun_metadata0)");
    }
}
