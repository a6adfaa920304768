//! Flows that the `learn` action makes, and what ends them.

use std::time::Duration;

use vswitch_openflow::message::text::parse_flow_file;
use vswitch_openflow::message::{Change, PacketOut};
use vswitch_openflow::{Match, Names, OfPort};
use vswitch_rig::Rig;
use vswitch_rig::frames::udp;

use crate::transactions::commit_bundle;
use crate::{FLOW_LIMIT, host};

const CHILD: &str = "learn(table=1,cookie=9,delete_learned,eth_type=0x800,NXM_OF_IP_SRC[])";

fn send_from(rig: &Rig, hosts: impl IntoIterator<Item = u8>) {
    let frames: Vec<_> = hosts.into_iter().map(|it| udp(host(it, 1), host(200, 2))).collect();
    rig.receive(&mut rig.engine(FLOW_LIMIT), 1, &frames);
}

#[test]
fn deleting_a_parent_deletes_what_its_children_have_taught_too() {
    let rig = Rig::new(1);
    // A flow with the child's table and cookie counts as learned, whoever added it.
    let grandchild = "learn(table=2,cookie=10,delete_learned,eth_type=0x800,NXM_OF_IP_SRC[])";
    let flows = format!(
        "ip,actions=resubmit(,1),{CHILD}
         table=1,priority=1,cookie=9,ip,actions={grandchild}
         table=2,cookie=11,actions=drop"
    );
    rig.flows(&flows).unwrap();
    send_from(&rig, 1..=3);
    assert_eq!(rig.dump().len(), 9);
    rig.flows("delete table=0").unwrap();
    assert_eq!(rig.dump().len(), 1);
}

#[test]
fn children_end_with_the_last_parent_however_it_goes() {
    let endings: [fn(&Rig); 3] = [
        |rig| rig.flows("modify table=0,udp,actions=drop").unwrap(),
        |rig| rig.flows("udp,actions=drop").unwrap(),
        |rig| {
            rig.switch.dataplane().clock.warp(Duration::from_secs(6));
            rig.switch.expire();
        },
    ];
    for end in endings {
        let rig = Rig::new(1);
        rig.flows(&format!("hard_timeout=5,udp,actions={CHILD}\ntcp,actions={CHILD}")).unwrap();
        send_from(&rig, 1..=3);
        let children = || rig.dump().iter().filter(|it| it.0.contains("nw_src=10.")).count();
        rig.flows("delete table=0,tcp").unwrap();
        assert_eq!(children(), 3);
        end(&rig);
        assert_eq!(children(), 0);
    }
}

#[test]
fn a_flow_is_not_learned_after_its_parent_has_gone() {
    let rig = Rig::new(1);
    rig.flows(&format!("ip,actions={CHILD}")).unwrap();
    let parse = |text| parse_flow_file(text, &Names::default()).unwrap().remove(0).value;
    let packet = Change::PacketOut(PacketOut {
        in_port: OfPort(1),
        metadata: Match::default(),
        actions: parse("actions=resubmit(,0)").actions,
        packet: udp(host(1, 1), host(2, 2)),
    });
    let delete = parse("delete table=0");
    commit_bundle(&rig, [packet, Change::Flow(delete)]).unwrap();
    assert_eq!(rig.dump(), []);
}

#[test]
fn a_limit_counts_the_flows_of_its_table_and_cookie_that_exist() {
    let rig = Rig::new(1);
    let flows = "ip,actions=learn(table=1,cookie=9,limit=3,eth_type=0x800,NXM_OF_IP_SRC[])
        table=1,cookie=8,arp,actions=drop
        table=2,cookie=9,arp,actions=drop";
    rig.flows(flows).unwrap();
    let learned = || {
        let hosts = rig
            .dump()
            .into_iter()
            .filter_map(|(text, ..)| text.split_once("nw_src=10.0.0.")?.1[..1].parse::<u8>().ok());
        hosts.collect::<std::collections::BTreeSet<_>>()
    };
    send_from(&rig, 1..=5);
    assert_eq!(learned(), [1, 2, 3].into());
    rig.flows("delete table=1,ip,nw_src=10.0.0.2").unwrap();
    send_from(&rig, 4..=5);
    assert_eq!(learned(), [1, 3, 4].into());
}
