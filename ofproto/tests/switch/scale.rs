//! Large tables, and replies that wait for no dump and no flood.

use std::net::Ipv4Addr;

use vswitch_openflow::message::text::parse_flow;
use vswitch_openflow::message::{
    self, BundleAdd, BundleCommand, BundleControl, BundleFlags, Change, Codec, FlowFilter,
    FromSwitch, Reply, Request, Xid,
};
use vswitch_openflow::{Names, Version};
use vswitch_rig::Rig;
use vswitch_rig::controller::Controller;
use vswitch_rig::frames::{Endpoint, udp};

use crate::{FLOW_LIMIT, forward, host, ports_of};

const POLICIES: u32 = 1000;
const CLIENTS: u32 = 98;

fn client(policy: u32, number: u32) -> Ipv4Addr {
    Ipv4Addr::from(11 << 24 | policy << 8 | number)
}

/// A hundred flows that let the policy's clients reach the port with its number.
fn policy(id: u32, output: u32) -> String {
    let source =
        |n| format!("cookie={id},ip,nw_src={},actions=conjunction({id},1/2)\n", client(id, n));
    (0..CLIENTS).map(source).collect::<String>()
        + &format!(
            "cookie={id},udp,tp_dst={id},actions=conjunction({id},2/2)
             cookie={id},conj_id={id},actions=output:{output}\n"
        )
}

fn encode(requests: &[Request]) -> Vec<u8> {
    let (codec, mut bytes) = (Codec::new(Version::V15), Vec::new());
    requests.iter().for_each(|request| codec.encode_request(Xid(1), request, &mut bytes).unwrap());
    bytes
}

fn decode(message: &[u8]) -> FromSwitch {
    Codec::new(Version::V15).decode_from_switch(message).unwrap()
}

/// Has a bundle committed and an echo answered, and returns how many messages came before that.
fn messages_before_replies(controller: &mut Controller, mut meanwhile: impl FnMut()) -> usize {
    let (bundle, flags, session) = (1, BundleFlags::all(), &mut controller.0);
    let change = Change::Flow(parse_flow("table=9,actions=drop", None, &Names::default()).unwrap());
    let commit = BundleControl { bundle, command: BundleCommand::Commit, flags };
    let add = Request::BundleAdd(BundleAdd { bundle, flags, change });
    session.handle_bytes(&encode(&[add, Request::BundleControl(commit), Request::Echo(vec![])]));
    let (mut count, mut is_committed) = (0, false);
    loop {
        meanwhile();
        session.poll().unwrap();
        while let Some(bytes) = message::frame(session.output()).unwrap() {
            let (message, len) = (decode(bytes), bytes.len());
            session.consume(len);
            match message {
                FromSwitch::Reply { reply: Reply::BundleControl(_), .. } => is_committed = true,
                FromSwitch::Reply { reply: Reply::Echo(_), .. } if is_committed => return count,
                FromSwitch::Event(_) if count < 100_000 => count += 1,
                other => panic!("{other:?} came after {count} events"),
            }
        }
    }
}

#[test]
fn a_hundred_thousand_conjunctive_flows_churn_while_they_are_dumped() {
    let rig = Rig::new(3);
    (1..=POLICIES).for_each(|id| rig.flows(&policy(id, 2)).unwrap());
    let engine = &mut rig.engine(FLOW_LIMIT);
    let mut verdicts = |id: u32| {
        let from = Endpoint { socket: (client(id, id % CLIENTS), 9).into(), ..host(1, 0) };
        let frames = [id, id + 1].map(|port| udp(from, host(2, port as u16)));
        ports_of(&forward(&rig, engine, 1, &frames))
    };

    // This controller asks for every flow, and does not read.
    let mut dumper = rig.connect(Version::V15);
    dumper.0.handle_bytes(&encode(&[Request::Flows(FlowFilter::default())]));
    dumper.0.poll().unwrap();
    assert!((1..1 << 20).contains(&dumper.0.output().len()));
    assert_eq!(messages_before_replies(&mut rig.connect(Version::V15), || {}), 0);

    for id in (1..=POLICIES).step_by(100) {
        assert_eq!(verdicts(id), [2]);
        rig.flows(&format!("delete cookie={id}/-1")).unwrap();
        assert_eq!((verdicts(id), verdicts(id + 1)), (vec![], vec![2]));
        rig.flows(&policy(id, 3)).unwrap();
        assert_eq!(verdicts(id), [3]);
    }
    let flows = |message: &Vec<u8>| match decode(message) {
        FromSwitch::Reply { reply: Reply::Flows(flows), .. } => flows.len(),
        other => panic!("{other:?} is no part of a dump"),
    };
    assert_eq!(dumper.send(&[]).iter().map(flows).sum::<usize>(), 100_000);
}

#[test]
fn replies_wait_for_no_more_than_the_packet_ins_of_their_time() {
    const BURST: usize = 2000;
    let rig = Rig::new(1);
    rig.flows("actions=controller").unwrap();
    let (engine, mut controller) = (&mut rig.engine(FLOW_LIMIT), rig.connect(Version::V15));
    let flood = vec![udp(host(1, 9), host(2, 53)); BURST];
    // The flood outruns the session, whose queue is never empty. It holds 4 MiB.
    let before = messages_before_replies(&mut controller, || rig.receive(engine, 1, &flood));
    assert!((BURST..20 * BURST).contains(&before), "{before}");
}
