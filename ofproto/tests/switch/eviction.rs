//! Which flows a full table gives up, against a plain search.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use vswitch_openflow::{Field, OfPort, TableId};
use vswitch_packet::Mac;
use vswitch_pipeline::{BridgeSpec, FailMode, InterfaceKind, InterfaceSpec, SwitchSpec, TableSpec};
use vswitch_property::for_all;
use vswitch_rig::Rig;
use vswitch_rig::frames::{syn, udp};

use crate::transactions::bundle;
use crate::{FLOW_LIMIT, host};

const SECOND: Duration = Duration::from_secs(1);

fn limit(rig: &Rig, flows: usize, by: &[Field]) {
    let (kind, mac) = (InterfaceKind::Device(rig.port(1).number), Mac::from_bits(1));
    let ports = vec![InterfaceSpec::new("p1", OfPort(1), kind, mac).into()];
    let eviction_groups = by.iter().map(|field| field.whole()).collect();
    let table =
        TableSpec { name: None, flow_limit: Some(flows as u32), evict: true, eviction_groups };
    let (tables, fail_mode) = ([(TableId(0), table)].into(), FailMode::Secure);
    let bridge = BridgeSpec { fail_mode, ports, tables, ..BridgeSpec::new("br0", 1) };
    rig.switch.configure(&SwitchSpec { bridges: vec![bridge], restore_wait: false });
}

/// The source ports that flows match.
fn remaining(rig: &Rig) -> BTreeSet<u16> {
    let port = |text: &str| text.split("tp_src=").nth(1)?.split([',', ' ']).next()?.parse().ok();
    rig.dump().iter().map(|(text, ..)| port(text).unwrap()).collect()
}

struct Model {
    /// Its source port, and its place in the order of addition.
    id: u16,
    group: u16,
    importance: u16,
    /// 0 if it is permanent.
    idle_timeout: u16,
    used: u16,
}

impl Model {
    fn text(&self) -> String {
        let Self { id, group, importance, idle_timeout, .. } = self;
        let matches = format!("udp,tp_src={id},tp_dst={group}");
        format!("{matches},importance={importance},idle_timeout={idle_timeout},actions=drop")
    }
}

fn evict(flows: &mut Vec<Model>, grouped: bool) -> Option<Model> {
    let expiring = || flows.iter().enumerate().filter(|(_, flow)| flow.idle_timeout != 0);
    let group = |flow: &Model| grouped.then_some(flow.group);
    let (index, _) = expiring().min_by_key(|(_, flow)| {
        let size = expiring().filter(|(_, other)| group(other) == group(flow)).count();
        (Reverse(size), group(flow), flow.importance, flow.used + flow.idle_timeout, flow.id)
    })?;
    Some(flows.remove(index))
}

#[derive(Clone, Debug)]
enum Step {
    Add { group: u16, importance: u16, idle_timeout: u16 },
    FailToAdd,
    Modify(Index),
    Delete(Index),
    Use(Index),
    Limit { room: usize, grouped: bool },
}

fn steps() -> impl Strategy<Value = Step> {
    let add = (1..4u16, 0..2u16, prop_oneof![29 => 2000..2020u16, 1 => Just(0)]);
    prop_oneof![
        10 => add.prop_map(|(group, importance, idle_timeout)| Step::Add { group, importance, idle_timeout }),
        1 => Just(Step::FailToAdd),
        1 => any::<Index>().prop_map(Step::Modify),
        2 => any::<Index>().prop_map(Step::Delete),
        5 => any::<Index>().prop_map(Step::Use),
        1 => (10..30usize, any::<bool>()).prop_map(|(room, grouped)| Step::Limit { room, grouped }),
    ]
}

#[test]
fn evictions_agree_with_a_plain_search() {
    let evicted = Cell::new(0);
    for_all(8, vec(steps(), 0..500), |steps| {
        let (rig, mut flows, mut room, mut grouped) = (Rig::new(1), Vec::<Model>::new(), 20, false);
        let engine = &mut rig.engine(FLOW_LIMIT);
        limit(&rig, room, &[]);
        for (now, step) in (1..).zip(steps) {
            rig.switch.dataplane().clock.warp(SECOND);
            match step {
                Step::Add { group, importance, idle_timeout } => {
                    let new = Model { id: now, group, importance, idle_timeout, used: now };
                    let is_full = flows.len() >= room;
                    let fits = !is_full || evict(&mut flows, grouped).is_some();
                    assert_eq!(rig.flows(&new.text()).is_ok(), fits, "step {now}");
                    flows.extend(fits.then_some(new));
                    evicted.set(evicted.get() + usize::from(is_full && fits));
                }
                Step::FailToAdd => {
                    let flows = format!("udp,tp_src={now},actions=drop\nactions=group:9");
                    bundle(&rig, &flows).unwrap_err();
                }
                Step::Limit { room: new_room, grouped: new_grouped } => {
                    (room, grouped) = (new_room, new_grouped);
                    limit(&rig, room, if grouped { &[Field::UdpDst] } else { &[] });
                    rig.switch.expire();
                    while flows.len() > room && evict(&mut flows, grouped).is_some() {}
                }
                _ if flows.is_empty() => {}
                Step::Modify(which) => {
                    let id = which.get(&flows).id;
                    rig.flows(&format!("modify udp,tp_src={id},actions=1")).unwrap();
                }
                Step::Delete(which) => {
                    let id = flows.remove(which.index(flows.len())).id;
                    rig.flows(&format!("delete udp,tp_src={id}")).unwrap();
                }
                Step::Use(which) => {
                    let old = which.get_mut(&mut flows);
                    rig.receive(engine, 1, &[udp(host(1, old.id), host(2, old.group))]);
                    engine.credit();
                    old.used = now;
                }
            }
            assert_eq!(remaining(&rig), flows.iter().map(|flow| flow.id).collect(), "step {now}");
        }
    });
    assert!(evicted.get() > 200, "too few cases: {}", evicted.get());
}

#[test]
fn a_flow_whose_connection_has_ended_goes_first() {
    const TCP_FLAGS_AT: usize = 47;
    let rig = Rig::new(1);
    limit(&rig, 2, &[]);
    let add = |port: u16, idle: u16| {
        let actions = "fin_timeout(idle_timeout=5)";
        rig.flows(&format!("tcp,tp_src={port},idle_timeout={idle},actions={actions}")).unwrap();
    };
    for (port, idle) in [(1, 100), (2, 100), (3, 0)] {
        add(port, idle);
    }
    let (mut reset, engine) = (syn(host(1, 3), host(2, 80)), &mut rig.engine(FLOW_LIMIT));
    reset[TCP_FLAGS_AT] = 0x04;
    rig.receive(engine, 1, &[reset]);
    engine.credit();
    rig.switch.expire();
    add(4, 100);
    assert_eq!(remaining(&rig), [2, 4].into());
}

/// With a search of the table for each eviction, this takes minutes.
#[test]
fn a_large_table_is_replaced_by_eviction() {
    let rig = Rig::new(1);
    limit(&rig, 10_000, &[]);
    let flow = |port| format!("udp,tp_src={port},hard_timeout=60,actions=drop\n");
    rig.flows(&(0..20_000).map(flow).collect::<String>()).unwrap();
    assert_eq!(remaining(&rig), (10_000..20_000).collect());
}

#[test]
fn a_fin_may_arrive_while_its_flow_expires() {
    const FLOWS: u16 = 3000;
    let rig = Rig::new(1);
    let flow =
        |port| format!("hard_timeout=7,tcp,tp_dst={port},actions=fin_timeout(idle_timeout=60)\n");
    rig.flows(&(0..FLOWS).map(flow).collect::<String>()).unwrap();
    rig.switch.dataplane().clock.warp(std::time::Duration::from_secs(8));
    std::thread::scope(|scope| {
        let (expiry, engine) = (scope.spawn(|| rig.switch.expire()), &mut rig.engine(0));
        for port in (0..FLOWS).cycle().take_while(|_| !expiry.is_finished()) {
            let mut fin = vswitch_rig::frames::syn(crate::host(1, 1), crate::host(2, port));
            fin[47] = 0x01;
            rig.receive(engine, 1, &[fin]);
        }
    });
    assert_eq!(rig.dump(), []);
}
