//! Select groups that are large, or that change under traffic.

use std::collections::HashMap;
use std::ops::Range;

use vswitch_dataplane::{Action, SlowPath};
use vswitch_packet::{Pool, Time, VlanLimit, key};
use vswitch_rig::Rig;
use vswitch_rig::frames::udp;

use crate::{FLOW_LIMIT, forward, host};

#[test]
fn thousands_of_buckets_spread_with_one_more_pass_as_they_come_and_go() {
    const PART: u32 = 700;
    let rig = Rig::new(5);
    let buckets = |part: u32| {
        let bucket = |id| format!(",bucket=bucket_id:{id},weight:1,actions=output:{}", 2 + part);
        (part * PART..(part + 1) * PART).map(bucket).collect::<String>()
    };
    rig.groups(&format!("group_id=1,type=select{}", buckets(0))).unwrap();
    for more in (1..4).map(buckets) {
        rig.groups(&format!("insert_bucket group_id=1,command_bucket_id=last{more}")).unwrap();
    }
    rig.flows("actions=group:1").unwrap();
    let engine = &mut rig.engine(FLOW_LIMIT);
    let frames: Vec<_> = (0..2000).map(|port| udp(host(1, port), host(2, 53))).collect();
    let mut assert_spread = |expected: [Range<usize>; 4]| {
        let mut counts = HashMap::new();
        for (port, _) in forward(&rig, engine, 1, &frames) {
            *counts.entry(port).or_insert(0) += 1;
        }
        let is_fair =
            |(range, port): (&Range<_>, u32)| range.contains(counts.get(&port).unwrap_or(&0));
        assert!(expected.iter().zip(2..).all(is_fair), "{counts:?}");
        engine.credit();
        assert_eq!((counts.values().sum::<usize>(), engine.cache_stats().tables), (2000, 2));
    };
    assert_spread([400..600, 400..600, 400..600, 400..600]);

    let removal = |id| format!("remove_bucket group_id=1,command_bucket_id={id}\n");
    rig.groups(&(PART..PART + PART / 2).map(removal).collect::<String>()).unwrap();
    assert_spread([470..670, 200..380, 470..670, 470..670]);
}

#[test]
fn a_packet_takes_the_bucket_that_was_chosen_though_the_group_changes_between_its_passes() {
    for change in ["delete group_id=1", "modify group_id=1,type=select,bucket=output:2,bucket=drop"]
    {
        let rig = Rig::new(3);
        rig.groups("group_id=1,type=select,bucket=output:2,bucket=output:3").unwrap();
        rig.flows("actions=group:1").unwrap();
        let mut packet = Pool::default().copy_in(&udp(host(1, 9), host(2, 53)));
        packet.extract(VlanLimit::One);
        let input = rig.port(1).number;
        let first = rig.switch.translate(input, None, &packet, Time(0));
        packet.key.set(key::BRANCH, 1);

        rig.groups(change).unwrap();
        let second = rig.switch.translate(input, Some(&first.children[0]), &packet, Time(0));
        assert!(matches!(second.actions[..], [Action::Output(port)] if port == rig.port(3).number));
    }
}
