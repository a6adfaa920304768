//! What the cache keeps, what it forgets, and its bounds.

use vswitch_dataplane::{BATCH, DropReason, MAX_PASSES};
use vswitch_rig::Rig;
use vswitch_rig::frames::udp;

use crate::{FLOW_LIMIT, host};

fn from_ports(ports: std::ops::Range<u16>) -> Vec<Vec<u8>> {
    ports.map(|port| udp(host(1, port), host(2, 53))).collect()
}

#[test]
fn one_entry_covers_all_that_no_flow_tells_apart() {
    let rig = Rig::new(2);
    rig.flows("udp,in_port=1,actions=output:2\ntcp,tp_src=7,actions=drop").unwrap();
    let mut engine = rig.engine(FLOW_LIMIT);
    for count in [1, BATCH - 1, BATCH, BATCH + 1, 257] {
        let frames = from_ports(0..count as u16);
        let sent = rig.capture.during(|| rig.receive(&mut engine, 1, &frames));
        assert!(sent.into_iter().eq(frames.into_iter().map(|frame| (2, frame))));
    }
    assert_eq!(engine.cache_stats().misses, 1);
}

#[test]
fn a_flow_stays_in_order_though_its_packets_take_different_numbers_of_passes() {
    let rig = Rig::new(2);
    let flows = "ip,actions=ct(table=1)
        table=1,ip,ct_mark=0,actions=ct(commit,exec(set_field:1->ct_mark),table=2)
        table=1,ip,ct_mark=1,actions=output:2
        table=2,ip,actions=ct(table=1)";
    rig.flows(flows).unwrap();
    // Padding tells the packets apart, and is in no checksum.
    let frames: Vec<_> =
        (0..20).map(|serial| [udp(host(1, 9), host(2, 53)), vec![serial]].concat()).collect();
    let sent = rig.capture.during(|| rig.receive(&mut rig.engine(FLOW_LIMIT), 1, &frames));
    assert!(sent.iter().map(|(_, frame)| frame).eq(&frames));
}

#[test]
fn a_port_that_sprays_headers_evicts_only_its_own_entries() {
    let rig = Rig::new(3);
    rig.flows("udp,actions=move:udp_src->reg0[0..15],output:3").unwrap();
    let mut engine = rig.engine(100);
    rig.receive(&mut engine, 1, &from_ports(0..20));
    rig.receive(&mut engine, 2, &from_ports(0..2000));
    let before = engine.cache_stats();
    rig.receive(&mut engine, 1, &from_ports(0..20));
    assert_eq!((before.entries, engine.cache_stats().misses), (100, before.misses));
}

#[test]
fn masks_are_bounded_and_forwarding_stays_right_beyond_the_bound() {
    let rig = Rig::new(3);
    let flow = |n: u16| {
        let (mask, out) = (n + 1, 2 + n % 2);
        format!(
            "udp,tp_src={n},actions=set_field:{n}->reg0,goto_table:1\ntable=1,udp,reg0={n},tp_dst={}/{mask},actions={out}",
            53 & mask
        )
    };
    rig.flows(&(0..200).map(flow).collect::<Vec<_>>().join("\n")).unwrap();
    let mut engine = rig.engine(FLOW_LIMIT);
    for _ in 0..2 {
        let sent = rig.capture.during(|| rig.receive(&mut engine, 1, &from_ports(0..200)));
        assert_eq!(sent.len(), 200);
        assert!(sent.iter().all(|(port, frame)| *port == 2 + u32::from(frame[35] % 2)));
    }
    let stats = engine.cache_stats();
    assert_eq!((stats.masks, stats.misses), (65, 200));
}

#[test]
fn tables_that_nothing_leads_to_are_freed() {
    let rig = Rig::new(2);
    rig.flows("udp,actions=move:udp_src->reg0[0..15],ct(table=1)\ntable=1,actions=2").unwrap();
    let mut engine = rig.engine(20);
    rig.receive(&mut engine, 1, &from_ports(0..1000));
    assert!(engine.cache_stats().tables <= 21, "{:?}", engine.cache_stats());
}

#[test]
fn loops_are_cut_off_and_counted() {
    let rig = Rig::new(2);
    rig.groups("group_id=1,type=indirect,bucket=actions=resubmit(,1)").unwrap();
    let flows = "udp,tp_src=0,actions=output:2,ct(table=0)
        udp,tp_src=1,actions=output:2,group:1
        udp,tp_src=2,actions=ct(table=0),ct(table=0)
        table=1,actions=group:1";
    rig.flows(flows).unwrap();
    let mut engine = rig.engine(FLOW_LIMIT);
    let sent = rig.capture.during(|| rig.receive(&mut engine, 1, &from_ports(0..2)));
    let drops = |reason| rig.port(1).drops.get(reason);
    assert_eq!(sent.len(), MAX_PASSES as usize);
    assert_eq!((drops(DropReason::TooManyPasses), drops(DropReason::TranslationLimit)), (1, 1));

    rig.receive(&mut engine, 1, &from_ports(2..3));
    assert!(engine.cache_stats().hits < 5000, "copies share one budget of passes");
}

#[test]
fn a_length_check_in_a_bucket_does_not_run_the_action_set_twice() {
    let rig = Rig::new(3);
    rig.groups("group_id=1,type=all,bucket=actions=resubmit(,2)").unwrap();
    let flows = "actions=write_actions(output:2),goto_table:1
        table=1,actions=group:1
        table=2,actions=check_pkt_larger(100)->reg0[0],output:3";
    rig.flows(flows).unwrap();
    let sent =
        rig.capture.during(|| rig.receive(&mut rig.engine(FLOW_LIMIT), 1, &from_ports(0..1)));
    assert!(sent.iter().map(|&(port, _)| port).eq([2, 3]));
}

#[test]
fn each_drop_has_its_reason() {
    let rig = Rig::new(2);
    let flows = "udp,tp_src=1,actions=drop
        udp,tp_src=2,actions=output:1
        udp,tp_src=3,actions=output:9
        udp,tp_src=4,actions=mod_nw_ttl:1,dec_ttl,output:2
        udp,tp_src=5,actions=output:2";
    rig.flows(flows).unwrap();
    let mut frames = from_ports(0..6);
    frames[5].resize(1515, 0);
    frames.push(vec![0; 13]);
    assert!(rig.capture.during(|| rig.receive(&mut rig.engine(FLOW_LIMIT), 1, &frames)).is_empty());
    let names = |port| {
        rig.port(port)
            .drops
            .iter()
            .map(|(why, n)| format!("{}={n}", why.name()))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        names(1),
        [
            "malformed=1",
            "table_miss=1",
            "no_output=1",
            "port_blocked=1",
            "same_port=1",
            "ttl_expired=1"
        ]
    );
    assert_eq!(names(2), ["over_mtu=1"]);
}
