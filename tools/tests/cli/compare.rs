//! `diff-flows` and `replace-flows`.

use std::fs;

use crate::loads::{FLOWS, GROUPS};
use crate::ovs::{OURS, Ovs, STOCK, VERSIONS};

/// Flows that no version dumps as they are written.
const RESPELLED: &str = "\
priority=5,ip,actions=load:5->NXM_OF_ETH_SRC[],set_field:0x10000000000000001->xxreg1,goto_table:4
priority=6,vlan_tci=0,actions=mod_vlan_vid:5,write_metadata:1/1
priority=7,udp,actions=mod_nw_tos:4,mod_tp_src:9,dec_ttl,ct(commit,exec(set_field:1/1->ct_label))
";

/// The exit status and the sorted lines.
fn diff(ovs: &Ovs, tool: &str, arguments: &str) -> (i32, Vec<String>) {
    let output = ovs.run(tool, &format!("diff-flows {arguments}"), "");
    let mut lines: Vec<_> =
        str::from_utf8(&output.stdout).unwrap().lines().map(Into::into).collect();
    lines.sort();
    (output.status.code().unwrap(), lines)
}

#[test]
fn a_difference_is_that_of_the_stock_tool() {
    let Some(ovs) = Ovs::start() else { return };
    let old = "ip,actions=1\npriority=1,actions=drop\ntable=3,cookie=5,actions=2\narp,actions=1\n";
    let new = "ip,actions=2\npriority=1,actions=drop\ntable=3,cookie=6,actions=2\n\
               idle_timeout=5,hard_timeout=6,actions=1\nudp,actions=1\nudp,actions=12\n";
    fs::write(ovs.dir.path().join("old"), old).unwrap();
    fs::write(ovs.dir.path().join("new"), new).unwrap();
    ovs.ok(STOCK, "add-flows br0 old", "");
    for (arguments, status) in
        [("old new", 2), ("br0 ./new", 2), ("new br0", 2), ("br0 old", 0), ("br0 ./none", 1)]
    {
        let ours = diff(&ovs, OURS, arguments);
        assert_eq!((ours.0, &ours), (status, &diff(&ovs, STOCK, arguments)), "{arguments}");
    }
}

#[test]
fn flows_agree_with_their_file_and_their_dumps_in_every_version() {
    let Some(ovs) = Ovs::start() else { return };
    let file = [FLOWS, RESPELLED].concat();
    for version in VERSIONS {
        ovs.clear();
        ovs.ok(OURS, "add-groups br0 -", GROUPS);
        ovs.ok(OURS, &format!("{version} add-flows br0 -"), &file);
        assert_eq!(ovs.ok(OURS, &format!("{version} diff-flows br0 -"), &file), "");
        assert_eq!(ovs.ok(OURS, "diff-flows - br0", &file), "", "{version}");
        for dumped_in in VERSIONS {
            let dump = ovs.run(STOCK, &format!("{dumped_in} dump-flows br0"), "").stdout;
            let changes =
                ovs.ok(OURS, "--dry-run replace-flows br0 -", str::from_utf8(&dump).unwrap());
            assert_eq!(changes, "", "loaded {version}, dumped {dumped_in}");
        }
    }
}

#[test]
fn what_only_later_versions_can_tell_is_a_difference() {
    let Some(ovs) = Ovs::start() else { return };
    ovs.ok(STOCK, "-OOpenFlow14 add-flow br0 ip,actions=output:1,write_actions(output:12)", "");
    ovs.ok(STOCK, "-OOpenFlow14 add-flow br0 arp,importance=3,actions=drop", "");
    ovs.ok(STOCK, "add-flow br0 udp,actions=drop", "");
    let file = "ip,actions=output:1\narp,actions=drop\nudp,send_flow_rem,actions=drop\n";
    assert_eq!(
        ovs.ok(OURS, "--dry-run replace-flows br0 -", file),
        "-arp importance=3 actions=drop\n+arp actions=drop\n\
         -ip actions=output:1,write_actions(output:12)\n+ip actions=output:1\n\
         -udp actions=drop\n+udp send_flow_rem actions=drop\n"
    );
}

#[test]
fn replacing_leaves_what_the_stock_tool_loads_into_an_empty_switch() {
    let Some(ovs) = Ovs::start() else { return };
    let odd_vlans = "dl_vlan=0xffff,actions=1\nvlan_tci=0x3000/0x3000,actions=1\n";
    let new = "priority=2,in_port=12,actions=drop\ntable=9,vlan_tci=0x5000/0x5000,actions=1\n\
               table=2,priority=4,arp,actions=move:NXM_OF_ARP_SPA[]->NXM_NX_REG1[],CONTROLLER\n";
    ovs.ok(STOCK, "add-groups br0 -", GROUPS);
    ovs.ok(STOCK, "add-flows br0 -", new);
    let expected = ovs.state();
    for options in ["", "--readd", "-OOpenFlow10"] {
        ovs.ok(STOCK, "del-flows br0", "");
        ovs.ok(STOCK, "add-flows br0 -", &[FLOWS, odd_vlans].concat());
        ovs.ok(OURS, &format!("{options} replace-flows br0 -"), new);
        assert_eq!(ovs.state(), expected, "{options}");
    }
}

#[test]
fn a_refused_replacement_changes_nothing() {
    let Some(ovs) = Ovs::start() else { return };
    ovs.ok(OURS, "add-flows br0 -", RESPELLED);
    let before = ovs.state();
    for (file, complaint) in [
        ("ip,actions=1\narp,actions=group:7", "standard input:2: the switch refused it"),
        ("ip,actions=1\n  delete arp", "standard input:2:3: this file lists flows"),
    ] {
        assert!(ovs.refused("replace-flows br0 -", file).contains(complaint), "{file}");
        assert_eq!(ovs.state(), before);
    }
}

#[test]
fn an_empty_file_removes_the_flows_only_if_that_is_meant() {
    let Some(ovs) = Ovs::start() else { return };
    let empty = ovs.state();
    ovs.ok(OURS, "add-flows br0 -", RESPELLED);
    let before = ovs.state();
    for file in ["", " \r\n\n", "\u{feff}", "# no flows\n", "NXST_FLOW reply (xid=0x4):\n"] {
        let complaint = ovs.refused("replace-flows br0 -", file);
        assert!(
            complaint.contains("standard input: the file has no flows"),
            "{file:?}: {complaint}"
        );
        assert_eq!(ovs.state(), before);
    }
    ovs.ok(OURS, "replace-flows --allow-empty br0 -", "");
    assert_eq!(ovs.state(), empty);
}
