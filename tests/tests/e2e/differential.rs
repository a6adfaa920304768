//! Random flows go to Open vSwitch and to `vswitchd`, which must take and dump them alike.

use vswitch_openflow::Version;
use vswitch_openflow::generate::{GROUPS, Generator, METERS, TLV_MAP};
use vswitch_tests::{Host, Switch, require};

use crate::dumps::assert_same_dumps;

const FLOWS: usize = 300;

/// The last group and the last meter are left out, so that some flows must be refused.
fn prepare(switch: Switch) -> Switch {
    switch.add_bridge("br0", "datapath_type=dummy fail_mode=secure");
    switch.sh(&format!("ovs-ofctl add-tlv-map br0 '{TLV_MAP}'"));
    for id in GROUPS.rev().skip(1) {
        switch.sh(&format!("ovs-ofctl -O OpenFlow13 add-group br0 group_id={id},type=all"));
    }
    for id in METERS.rev().skip(1) {
        switch.sh(&format!(
            "ovs-ofctl -O OpenFlow13 add-meter br0 meter={id},pktps,band=type=drop,rate=9"
        ));
    }
    switch
}

/// Adds the flows, and returns `ok` or the error for each. `add-flows` stops at the first error.
fn offer(switch: &Switch, version: Version, flows: &[String]) -> Vec<String> {
    let add = format!("ovs-ofctl -O {} --no-names add-flows br0 offered", version.name());
    let (mut outcomes, mut accepted) = (Vec::new(), 0);
    while outcomes.len() < flows.len() {
        switch.write("offered", &flows[outcomes.len()..].join("\n"));
        let complaint = switch.try_sh(&add).err();
        let aggregate = switch.sh("ovs-ofctl --no-names dump-aggregate br0");
        let installed: usize = aggregate.rsplit('=').next().unwrap().parse().unwrap();
        outcomes.extend((accepted..installed).map(|_| "ok".to_owned()));
        accepted = installed;
        let Some(complaint) = complaint else { break };
        let error = complaint.lines().find(|line| line.starts_with("OFPT_ERROR"));
        outcomes.extend(error.expect(&complaint).rsplit(' ').next().map(String::from));
    }
    outcomes
}

fn agree(mut generator: Generator, version: Version, dumped_in: &[Version]) {
    let stock = prepare(Switch::stock());
    let ours = prepare(Switch::run(Host::new(), "vswitchd --enable-dummy"));
    let flows: Vec<_> = (0..FLOWS).map(|_| generator.flow(version)).collect();
    let [expected, found] = [&stock, &ours].map(|switch| offer(switch, version, &flows));
    assert_eq!([expected.len(), found.len()], [FLOWS; 2]);
    for (n, flow) in flows.iter().enumerate() {
        assert_eq!(found[n], expected[n], "{flow}");
    }
    let accepted = expected.iter().filter(|&outcome| outcome == "ok").count();
    assert!((FLOWS / 2..FLOWS).contains(&accepted), "{accepted} flows were accepted");

    for version in dumped_in {
        let arguments = format!("-O {} --no-stats --no-names dump-flows br0", version.name());
        assert_same_dumps(&stock, &ours, &arguments, accepted);
    }
}

fn added_in(version: Version) {
    require!("ovsdb-server", "ovsdb-tool", "ovs-vswitchd");
    let seed = version.wire().into();
    // A dump in OpenFlow 1.1 differs on purpose.
    let dumped_in = [Version::V10, Version::V12, Version::V13, Version::V14, Version::V15];
    agree(Generator::new(seed), version, &dumped_in[1..]);
    // Open vSwitch cannot dump `write_metadata` beside `goto_table` in OpenFlow 1.0.
    agree(Generator::new(seed + 100).without("write_metadata"), version, &dumped_in);
}

#[test]
fn flows_added_in_openflow_10() {
    added_in(Version::V10);
}

#[test]
fn flows_added_in_openflow_13() {
    added_in(Version::V13);
}

#[test]
fn flows_added_in_openflow_14() {
    added_in(Version::V14);
}

#[test]
fn flows_added_in_openflow_15() {
    added_in(Version::V15);
}

#[test]
fn flows_added_in_openflow_11() {
    added_in(Version::V11);
}

#[test]
fn flows_added_in_openflow_12() {
    added_in(Version::V12);
}
