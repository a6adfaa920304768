//! The agent of v1.2.4, which speaks OpenFlow 1.3.

use vswitch_openflow::Version::V13;
use vswitch_tests::require;

use crate::mock::channel::{ATOMIC, COMMIT, CONTROLLER_ID, ONF, OPEN};
use crate::mock::decode::{Fields, split_match};
use crate::mock::node::Node;
use crate::mock::wire::*;

/// Sets `bits` bits of a field, from `offset` up.
fn reg_load(field: Vec<u8>, offset: u16, bits: u16, value: u64) -> Vec<u8> {
    nicira_action(7, &bytes![offset << 6 | (bits - 1), field, value])
}

/// Sends a frame into the pipeline, as if from `port`, with the Traceflow tag 7.
pub fn start_traceflow(node: &mut Node, port: u32, frame: &[u8]) {
    let actions = bytes![reg_load(header((0, 5), false, 1), 2, 6, 7), output(TABLE)];
    let body = bytes![ANY, port, actions.len() as u16, [0; 6], actions, frame];
    node.of.send(&Message::new(PACKET_OUT, body));
}

/// The reason, metadata and frame of the next plain packet-in.
pub fn packet_in(node: &mut Node) -> (u8, Fields, Vec<u8>) {
    let body = node.of.event(PACKET_IN).body;
    let (fields, rest) = split_match(&body[16..]);
    (body[6], fields, rest[2..].into())
}

#[test]
fn the_tlv_table_is_reported_on_connecting() {
    require!();
    let mut node = Node::with_stopped_clock(V13);
    node.of.send(&Message::nicira(TLV_TABLE_REQUEST, &[]));
    let limits = bytes![256u32, 64u16, [0; 10]];
    assert_eq!(node.of.reply(), Message::nicira(TLV_TABLE_REPLY, &limits));
}

#[test]
fn an_error_in_an_onf_bundle_names_the_bundle() {
    require!();
    let mut node = Node::with_stopped_clock(V13);
    node.of.step(9, OPEN, ATOMIC);
    node.of.add_to_bundle(9, ATOMIC, &node.of.flows("table=1 actions=group:1")[0]);
    node.of.send(&node.of.control(9, COMMIT, ATOMIC));
    let [cause, failure] = [node.of.reply(), node.of.reply()];
    assert_eq!([cause.kind, failure.kind], [ERROR; 2]);
    assert_eq!([&failure.body[..2], &failure.body[4..8]], [&[0xff; 2][..], &bytes![ONF]]);
    assert_eq!(failure.body[16..28], bytes![ONF, 2300u32, 9u32]);
}

#[test]
fn nicira_actions_and_a_meter_instruction_give_plain_packet_ins_by_reason() {
    require!();
    let mut node = Node::with_stopped_clock(V13);
    let port = node.add_internal_port("pod");
    node.of.delete_groups_and_meters();
    for reason in [0u8, 1] {
        let (meter, source) = (u32::from(reason) + 1, u16::from(reason) + 1000);
        node.of.send(&meter_mod(ADD, meter, PKTPS_BURST, 100, 200));
        let [reg0, reg1] = [0, 1].map(|index| header(reg(index), false, 4));
        let actions = bytes![
            reg_load(reg0.clone(), 16, 4, 5),
            nicira_action(6, &bytes![4u16, 16u16, 0u16, reg0, reg1]),
            nicira_action(20, &bytes![128u16, CONTROLLER_ID, reason]),
        ];
        let udp = bytes![exact(ETH_TYPE, 0x0800u16), exact(IP_PROTO, 17u8)];
        let mut flow = flow_mod(ADD, &bytes![udp, exact((0x8000, 15), source)], &actions);
        flow.body.extend(action(6, &bytes![meter]));
        node.of.commit(ATOMIC, &[flow]);
        let expected = format!(
            "priority=200,udp,tp_src={source} actions=meter:{meter},load:0x5->NXM_NX_REG0[16..19],\
             move:NXM_NX_REG0[16..19]->NXM_NX_REG1[0..3],controller("
        );
        let dump = node.flows(&format!("udp,tp_src={source}")).concat();
        assert!(dump.starts_with(&expected), "{dump}");

        let sent = udp_frame(source, &[7; 200]);
        start_traceflow(&mut node, port, &sent);
        let (given, fields, frame) = packet_in(&mut node);
        let metadata = [(IN_PORT, port), (reg(0), 0x50000), (reg(1), 5)];
        assert_eq!((given, fields), (reason, metadata.map(|(it, n)| (it, bytes![n])).into()));
        assert_eq!((frame[15] >> 2, &frame[26..]), (7, &sent[26..]), "tagged, and whole");
    }
}
