//! Connection tracking as a pipeline sees it.

use vswitch_dataplane::DropReason;
use vswitch_packet::{Pool, VlanLimit};
use vswitch_rig::Rig;
use vswitch_rig::frames::{syn, udp};

use crate::{FLOW_LIMIT, forward, host, ports_of};

#[test]
fn a_denied_request_that_was_committed_is_denied_again() {
    let rig = Rig::new(2);
    let flows = "ip,actions=ct(commit,table=1)
        table=1,ct_state=+trk+new,actions=drop
        table=1,ct_state=+trk+est,actions=flood";
    rig.flows(flows).unwrap();
    let mut ping = Vec::new();
    let headers = etherparse::PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10; 4], [11; 4], 64);
    headers.icmpv4_echo_request(1, 1).write(&mut ping, &[]).unwrap();
    let requests = [syn(host(1, 9), host(2, 80)), udp(host(1, 9), host(2, 53)), ping];
    let engine = &mut rig.engine(FLOW_LIMIT);
    for _ in 0..3 {
        assert_eq!(forward(&rig, engine, 1, &requests), []);
    }
    assert_eq!(ports_of(&forward(&rig, engine, 2, &[udp(host(2, 53), host(1, 9))])), [1]);
    assert_eq!(forward(&rig, engine, 1, &requests), [(2, requests[1].clone())]);
}

#[test]
fn a_full_range_of_ports_is_a_counted_drop() {
    let rig = Rig::new(2);
    rig.flows("udp,actions=ct(commit,nat(src=192.0.2.1:1000-1003)),output:2").unwrap();
    let frames: Vec<_> = (10..20).map(|client| udp(host(client, 9), host(2, 53))).collect();
    assert_eq!(forward(&rig, &mut rig.engine(FLOW_LIMIT), 1, &frames).len(), 4);
    assert_eq!(rig.port(1).drops.get(DropReason::NatExhausted), 6);
}

/// Both ports send fragments with the same addresses and identification, more than a batch holds.
#[test]
fn fragments_of_two_ports_and_zones_each_leave_by_their_own_flows() {
    let rig = Rig::new(4);
    let flows = "in_port=1,ip,actions=set_field:3->reg0,ct(zone=1,table=1)
        in_port=2,ip,actions=set_field:4->reg0,ct(zone=2,table=1)
        table=1,in_port=1,ct_zone=1,ct_state=+trk+new,udp,tp_dst=53,actions=output:reg0[]
        table=1,in_port=2,ct_zone=2,ct_state=+trk+new,udp,tp_dst=53,actions=output:reg0[]";
    rig.flows(flows).unwrap();
    let datagrams = [1, 2].map(|filler| {
        let (mut frame, mut fragments) = (Vec::new(), Vec::new());
        let headers =
            etherparse::PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10; 4], [11; 4], 64);
        headers.udp(9, 53).write(&mut frame, &[filler; 8000]).unwrap();
        let pool = &mut Pool::default();
        let mut whole = pool.copy_in(&frame);
        whole.extract(VlanLimit::One);
        whole.fragment_size = 100;
        whole.fragment(pool, |fragment| fragments.push(fragment.bytes().to_vec())).unwrap();
        fragments
    });
    let engine = &mut rig.engine(FLOW_LIMIT);
    let sent = rig.capture.during(|| {
        for part in [50..101, 0..50] {
            rig.receive(engine, 1, &datagrams[0][part.clone()]);
            rig.receive(engine, 2, &datagrams[1][part]);
        }
    });
    let [from_1, from_2] = datagrams.map(Vec::into_iter);
    let expected = from_1.map(|frame| (3, frame)).chain(from_2.map(|frame| (4, frame)));
    assert!(sent.into_iter().eq(expected));
}
