//! A change costs translations only where it can change the result.

use vswitch_openflow::OfPort;
use vswitch_packet::Mac;
use vswitch_pipeline::{BridgeSpec, InterfaceKind, InterfaceSpec, PortSpec, VlanMode};
use vswitch_rig::Rig;
use vswitch_rig::frames::udp;

use crate::{FLOW_LIMIT, forward, host};

const MEGAFLOWS: u16 = 50;

/// The misses that `change` causes among megaflows that each have a flow of their own in table 1.
fn misses_after(change: impl FnOnce(&Rig)) -> u64 {
    let rig = Rig::new(3);
    let flows = (0..MEGAFLOWS).map(|port| format!("table=1,udp,tp_src={port},actions=2\n"));
    rig.flows(&(flows.collect::<String>() + "actions=resubmit(,1)")).unwrap();
    let frames: Vec<_> = (0..MEGAFLOWS).map(|port| udp(host(1, port), host(2, 53))).collect();
    let mut engine = rig.engine(FLOW_LIMIT);
    assert_eq!(forward(&rig, &mut engine, 1, &frames).len(), frames.len());
    let before = engine.cache_stats().misses;
    change(&rig);
    rig.receive(&mut engine, 1, &frames);
    engine.cache_stats().misses - before
}

fn patch_port(name: &str, number: u32) -> PortSpec {
    let kind = InterfaceKind::Patch { peer: "nowhere".into() };
    InterfaceSpec::new(name, OfPort(number), kind, Mac::from_bits(number.into())).into()
}

#[test]
fn a_flow_costs_misses_for_the_megaflows_that_it_overlaps() {
    for (change, misses) in [
        ("table=2,actions=drop", 0),
        ("table=1,arp,actions=drop", 0),
        ("table=1,udp,tp_src=999,actions=drop", 0),
        ("table=1,udp,tp_src=7,actions=3", 1),
        ("delete table=1,udp,tp_src=7", 1),
        ("table=1,priority=65000,udp,tp_src=0/0xfffc,actions=move:udp_src->reg0[0..15]", 4),
        ("actions=drop", 1),
    ] {
        assert_eq!(misses_after(|rig| rig.flows(change).unwrap()), misses, "{change}");
    }
}

#[test]
fn ports_and_bridges_that_a_megaflow_does_not_use_cost_it_nothing() {
    let reconfigured = |edit: fn(&mut Vec<BridgeSpec>)| {
        misses_after(|rig| rig.reconfigure(|spec| edit(&mut spec.bridges)))
    };
    assert_eq!(reconfigured(|it| it[0].ports.push(patch_port("new", 9))), 0);
    assert_eq!(reconfigured(|it| it[0].ports.truncate(2)), 0);
    assert_eq!(reconfigured(|it| it[0].ports[2].vlans.mode = VlanMode::Access), 0);
    assert_eq!(reconfigured(|it| it[0].mac_limit = 10), 0);
    assert_eq!(
        reconfigured(|it| {
            it.push(BridgeSpec { ports: vec![patch_port("new", 2)], ..BridgeSpec::new("br1", 2) })
        }),
        0
    );
    assert_eq!(reconfigured(|it| it[0].ports.truncate(1)), u64::from(MEGAFLOWS));
}
