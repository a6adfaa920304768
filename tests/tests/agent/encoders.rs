//! What the agent's encoders emit that a strict parser would refuse. The stock tool says how the
//! switch understood it.

use vswitch_tests::require;

use crate::mock::channel::ATOMIC;
use crate::mock::decode::{CONTINUATION, TABLE_ID};
use crate::mock::node::Node;
use crate::mock::wire::*;

const NXM_IP_SRC: Field = (0, 7);
const NXM_ICMP_TYPE: Field = (0, 13);
const NXM_ICMP_CODE: Field = (0, 14);

/// A node with no flow at all.
fn empty_node() -> Node {
    let mut node = Node::start();
    node.of.send(&delete_flows(0, 0));
    node
}

fn ipv4() -> Vec<u8> {
    exact(ETH_TYPE, 0x0800u16)
}

/// Commits one change, and returns all the flows.
#[track_caller]
fn change(node: &mut Node, command: u8, entries: &[u8], actions: &[u8]) -> Vec<String> {
    node.of.commit(ATOMIC, &[flow_mod(command, entries, actions)]);
    node.flows("")
}

#[test]
fn fields_in_any_order_are_the_same_match() {
    require!();
    let mut node = empty_node();
    let entries = |registers: [u8; 3]| {
        let registers = registers.map(|index| masked(reg(index), u32::from(index), 0xff)).concat();
        let addresses = bytes![exact(IPV4_DST, [10, 0, 0, 2]), exact(IPV4_SRC, [10, 0, 0, 1])];
        let icmp = bytes![exact(NXM_ICMP_CODE, 0u8), exact(NXM_ICMP_TYPE, 8u8)];
        bytes![ipv4(), addresses, exact(IP_PROTO, 1u8), registers, icmp]
    };
    let matched = "priority=200,icmp,reg1=0x1/0xff,reg4=0x4/0xff,reg5=0x5/0xff,\
                   nw_src=10.0.0.1,nw_dst=10.0.0.2,icmp_type=8,icmp_code=0";
    let flow = |actions| [format!("{matched} actions={actions}")];
    assert_eq!(change(&mut node, ADD, &entries([4, 1, 5]), &[]), flow("drop"));
    assert_eq!(change(&mut node, ADD, &entries([5, 4, 1]), &resubmit(1)), flow("resubmit(,1)"));
    let modified = change(&mut node, MODIFY_STRICT, &entries([1, 5, 4]), &resubmit(2));
    assert_eq!(modified, flow("resubmit(,2)"));
    assert_eq!(change(&mut node, DELETE_STRICT, &entries([5, 1, 4]), &[]), [""; 0]);
}

/// Learns into table 1, with a hard timeout, at priority 200.
fn learn(specs: &[u8]) -> Vec<u8> {
    const DELETE_LEARNED: u16 = 2;
    nicira_action(16, &bytes![0u16, 300u16, 200u16, 0xau64, DELETE_LEARNED, 1u8, [0; 5], specs])
}

/// Bits of a field in a learn spec. The header claims a mask, and none follows.
fn subfield(field: Field, len: usize, offset: u16) -> Vec<u8> {
    bytes![header(field, true, 2 * len), offset]
}

#[test]
fn learn_specs_may_claim_a_mask_that_they_do_not_have() {
    const FROM_VALUE: u16 = 1 << 13;
    const LOAD: u16 = 1 << 11;
    require!();
    let mut node = empty_node();
    let specs = bytes![
        bytes![FROM_VALUE | 16, 0x0800u16, subfield((0, 3), 2, 0)],
        bytes![32u16, subfield(NXM_IP_SRC, 4, 0), subfield(NXM_IP_SRC, 4, 0)],
        bytes![LOAD | 128, subfield((1, 114), 16, 0), subfield((1, 114), 16, 0)],
        bytes![FROM_VALUE | LOAD | 3, 2u16, subfield(reg(4), 4, 16)],
    ];
    let learner = "priority=200,ip actions=learn(table=1,hard_timeout=300,priority=200,\
                   delete_learned,cookie=0xa,eth_type=0x800,NXM_OF_IP_SRC[],\
                   load:NXM_NX_XXREG3[]->NXM_NX_XXREG3[],load:0x2->NXM_NX_REG4[16..18])";
    assert_eq!(change(&mut node, ADD, &ipv4(), &learn(&specs)), [learner]);

    node.of.inject(&udp_frame(1, b""));
    let learned = "cookie=0xa, table=1, hard_timeout=300, priority=200,ip,nw_src=10.0.0.1 \
                   actions=set_field:0->xxreg3,set_field:0x20000/0x70000->reg4";
    assert_eq!(node.flows("table=1"), [learned]);
}

#[test]
fn an_all_ones_mask_is_no_mask_in_strict_operations() {
    require!();
    let mut node = empty_node();
    let address = [10, 0, 0, 2];
    let plain = bytes![ipv4(), exact(IPV4_DST, address), exact(reg(3), 7u32)];
    let ones = bytes![ipv4(), masked(IPV4_DST, address, [0xff; 4]), masked(reg(3), 7, u32::MAX)];
    let flow = |actions| [format!("priority=200,ip,reg3=0x7,nw_dst=10.0.0.2 actions={actions}")];
    for (one, other) in [(&plain, &ones), (&ones, &plain)] {
        assert_eq!(change(&mut node, ADD, one, &[]), flow("drop"));
        assert_eq!(change(&mut node, MODIFY_STRICT, other, &resubmit(1)), flow("resubmit(,1)"));
        assert_eq!(change(&mut node, DELETE_STRICT, other, &[]), [""; 0]);
    }
}

#[test]
fn an_out_group_copied_from_out_port_any_filters_nothing() {
    require!();
    let mut node = empty_node();
    node.of.commit_with_groups("group_id=1,type=all", "");
    let to_group = action(22, &bytes![1u32]);
    for command in [DELETE_STRICT, DELETE_FLOWS] {
        for actions in [&to_group[..], &output(7), &[]] {
            assert_eq!(change(&mut node, ADD, &ipv4(), actions).len(), 1);
            assert_eq!(change(&mut node, command, &ipv4(), &[]), [""; 0]);
        }
    }
}

#[test]
fn nat_learn_and_note_count_their_padding() {
    require!();
    let mut node = empty_node();
    let commit = |nat: &[u8]| {
        let nat = nicira_action(36, &bytes![0u16, nat]);
        nicira_action(35, &bytes![1u16, 0u32, 65520u16, 1u8, [0; 5], nat])
    };
    let in_ct = |nat| format!("ct(commit,table=1,zone=65520,{nat})");
    let cases = [
        (commit(&bytes![0u16, 0u16]), in_ct("nat")),
        (commit(&bytes![1u16, 0x01u16, [10, 0, 0, 1]]), in_ct("nat(src=10.0.0.1)")),
        (commit(&bytes![2u16, 0x11u16, [10, 0, 0, 2], 80u16]), in_ct("nat(dst=10.0.0.2:80)")),
        (nicira_action(8, &[1; 7]), format!("note:01{}{}", ".01".repeat(6), ".00".repeat(7))),
    ];
    // A spec of 14 bytes leaves 2, 4, 6 and then no bytes of padding.
    let spec = bytes![32u16, subfield(reg(1), 4, 0), subfield(reg(1), 4, 0)];
    let head = "learn(table=1,hard_timeout=300,priority=200,delete_learned,cookie=0xa";
    let learns =
        (1..=4).map(|n| (learn(&spec.repeat(n)), format!("{head}{})", ",NXM_NX_REG1[]".repeat(n))));
    for (action, text) in cases.into_iter().chain(learns) {
        let flows = change(&mut node, ADD, &ipv4(), &bytes![action, resubmit(2)]);
        assert_eq!(flows, [format!("priority=200,ip actions={text},resubmit(,2)")]);
    }
}

#[test]
fn a_resume_may_add_a_buffer_id_drop_the_userdata_and_count_its_padding() {
    require!();
    let mut node = empty_node();
    // What remains to be done is in the continuation, so these vary its length.
    for len in 1..=8 {
        let userdata = vec!["07"; len].join(".");
        let report = format!("controller(id=AGENT,userdata={userdata})");
        node.of
            .commit_flows(&format!("udp actions=controller(id=AGENT,userdata=02,pause),{report}"));
        let frame = udp_frame(1, &vec![1; len]);
        node.of.inject(&frame);
        let paused = node.of.packet_in();
        assert_eq!(paused.userdata(), [2]);
        node.of.send(&paused.resume());
        let resumed = node.of.packet_in();
        assert_eq!((resumed.userdata(), resumed.packet()), (&vec![7; len][..], &frame[..]));
        assert!(!resumed.properties.contains_key(&CONTINUATION));
    }
}

#[test]
fn a_resume_rebuilt_from_its_parts_loses_no_state() {
    require!();
    let mut node = empty_node();
    node.of.commit_flows(
        "udp actions=set_field:5->reg1,set_field:6->pkt_mark,set_field:7->tun_id,\
             set_field:10.9.9.9->tun_dst,push:reg1,set_field:8->reg1,\
             ct(commit,table=1,zone=65520,exec(set_field:0x10->ct_mark,set_field:3->ct_label))
         table=1,udp actions=resubmit(,2),pop:reg2,goto_table:3
         table=2,udp actions=controller(id=AGENT,pause),set_field:9->reg3
         table=3,ct_state=+new+trk,udp actions=controller(id=AGENT)",
    );
    node.of.inject(&udp_frame(1, b"query"));
    let paused = node.of.packet_in();
    node.of.send(&paused.resume());
    let mut resumed = node.of.packet_in();
    assert_eq!(resumed.properties[&TABLE_ID], [3]);
    assert_eq!([1, 2, 3].map(|index| resumed.reg(index)), [8, 5, 9]);
    resumed.fields.remove(&(0x8001, 1));
    assert_eq!(resumed.fields, paused.fields);
    for field in [PKT_MARK, TUNNEL_ID, TUN_DST, CT_MARK, CT_LABEL, CT_TP_DST] {
        assert!(resumed.fields.contains_key(&field), "{field:?} is missing");
    }
}
