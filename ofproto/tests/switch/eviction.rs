//! Which flows a full table gives up, against a plain search.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use vswitch_openflow::{Field, OfPort, TableId};
use vswitch_packet::Mac;
use vswitch_pipeline::{BridgeSpec, FailMode, InterfaceKind, InterfaceSpec, SwitchSpec, TableSpec};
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
    let mortal = || flows.iter().enumerate().filter(|(_, flow)| flow.idle_timeout != 0);
    let group = |flow: &Model| grouped.then_some(flow.group);
    let (index, _) = mortal().min_by_key(|(_, flow)| {
        let size = mortal().filter(|(_, other)| group(other) == group(flow)).count();
        (Reverse(size), group(flow), flow.importance, flow.used + flow.idle_timeout, flow.id)
    })?;
    Some(flows.remove(index))
}

#[test]
fn evictions_agree_with_a_plain_search() {
    let (rig, random) = (Rig::new(1), &mut StdRng::seed_from_u64(1));
    let (mut flows, mut room, mut grouped, mut evicted) = (Vec::<Model>::new(), 20, false, 0);
    let engine = &mut rig.engine(FLOW_LIMIT);
    limit(&rig, room, &[]);
    for now in 1..1500 {
        rig.switch.dataplane().clock.warp(SECOND);
        let new = Model {
            id: now,
            group: random.random_range(1..4),
            importance: random.random_range(0..2),
            idle_timeout: if random.random_ratio(1, 30) {
                0
            } else {
                random.random_range(2000..2020)
            },
            used: now,
        };
        let some = random.random_range(0..flows.len().max(1));
        match (random.random_range(0..20), flows.get_mut(some)) {
            (0, _) => {
                (room, grouped) = (random.random_range(10..30), random.random());
                limit(&rig, room, if grouped { &[Field::UdpDst] } else { &[] });
                rig.switch.expire();
                while flows.len() > room && evict(&mut flows, grouped).is_some() {}
            }
            (1, _) => _ = bundle(&rig, &format!("{}\nactions=group:9", new.text())).unwrap_err(),
            (2, Some(old)) => {
                rig.flows(&format!("modify udp,tp_src={},actions=1", old.id)).unwrap()
            }
            (3 | 4, Some(_)) => {
                rig.flows(&format!("delete udp,tp_src={}", flows.remove(some).id)).unwrap()
            }
            (5..10, Some(old)) => {
                rig.receive(engine, 1, &[udp(host(1, old.id), host(2, old.group))]);
                engine.credit();
                old.used = now;
            }
            _ => {
                let is_full = flows.len() >= room;
                let fits = !is_full || evict(&mut flows, grouped).is_some();
                assert_eq!(rig.flows(&new.text()).is_ok(), fits, "step {now}");
                flows.extend(fits.then_some(new));
                evicted += usize::from(is_full && fits);
            }
        }
        assert_eq!(remaining(&rig), flows.iter().map(|flow| flow.id).collect(), "step {now}");
    }
    assert!(evicted > 200, "too few cases: {evicted}");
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
