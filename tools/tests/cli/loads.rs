//! Changes leave what `ovs-ofctl`'s leave, and a file is applied whole or not at all.

use crate::ovs::{OURS, Ovs, STOCK, VERSIONS};

pub const GROUPS: &str = "\
group_id=1,type=all,bucket=output:p1,bucket=load:1->NXM_NX_REG0[0..3],resubmit(,1)
group_id=2,type=select,bucket=weight:5,watch_port:p-2,actions=set_field:2->reg1,output:12
group_id=3,type=ff,bucket=watch_group:2,group:2
";

pub const FLOWS: &str = "\
cookie=0x11,priority=1,in_port=p1,ip,nw_dst=10.0.0.0/8,actions=mod_nw_src:10.0.0.1,output:p-2
priority=2,in_port=12,idle_timeout=60,send_flow_rem,actions=load:1->NXM_NX_REG0[0..3],goto_table:1
table=1,priority=3,tcp,nw_dst=9.0.0.1,reg0=1/0xf,actions=set_field:80->tcp_dst,ct(commit),group:1
table=2,priority=4,arp,actions=move:NXM_OF_ARP_SPA[]->NXM_NX_REG1[],CONTROLLER
";

/// OpenFlow 1.0 alone can say these, so no bundle can carry them.
const OLD_FLOWS: &str = "\
priority=1,in_port=p1,ip,nw_dst=10.0.0.0/8,actions=mod_vlan_vid:5,enqueue:1:2
priority=9,actions=strip_vlan,output:1
delete table=2
";

#[track_caller]
fn assert_same_effect(ovs: &Ovs, version: &str, steps: &[(&str, &str)]) {
    let [ours, stock] = [OURS, STOCK].map(|tool| {
        ovs.clear();
        for (command, input) in steps {
            ovs.ok(tool, &format!("{version} {command}"), input);
        }
        ovs.state()
    });
    assert_eq!(ours, stock, "{version} {steps:?}");
}

#[test]
fn changes_have_the_stock_tool_s_effect() {
    let Some(ovs) = Ovs::start() else { return };
    let edits =
        "modify ip,actions=drop\nmodify udp6,actions=1\ndelete_strict table=2,priority=4,arp\n";
    let steps = [
        ("add-groups br0 -", GROUPS),
        ("add-flows br0 -", FLOWS),
        ("add-flow br0 priority=7,dl_vlan=5,actions=normal", ""),
        ("mod-flows br0 in_port=p-2,actions=output:p1", ""),
        ("--strict del-flows br0 priority=8,dl_vlan=5", ""),
        ("mod-group br0 group_id=1,type=indirect,bucket=drop", ""),
        ("--may-create mod-group br0 group_id=9,type=all", ""),
        ("del-groups br0 group_id=3", ""),
        ("add-flows br0 -", edits),
    ];
    for version in VERSIONS.into_iter().chain(["--bundle"]) {
        assert_same_effect(&ovs, version, &steps[..2]);
        assert_same_effect(&ovs, version, &steps);
    }
    assert_same_effect(&ovs, "", &[steps[0], steps[1], ("add-flows br0 -", OLD_FLOWS)]);
}

#[test]
fn a_refused_line_leaves_everything_as_it_was() {
    let Some(ovs) = Ovs::start() else { return };
    ovs.ok(OURS, "add-groups br0 -", GROUPS);
    ovs.ok(OURS, "add-flows br0 -", FLOWS);
    let before = ovs.state();
    let new_flows =
        "priority=1,in_port=p1,ip,nw_dst=10.0.0.0/8,actions=drop\nudp,actions=1\ndelete table=2\n";
    for (version, flows) in [("", new_flows), ("-OOpenFlow15", new_flows), ("", OLD_FLOWS)] {
        let complaint =
            ovs.refused(&format!("{version} add-flows br0 -"), &format!("{flows}actions=group:77"));
        assert!(
            complaint.contains("standard input:4: the switch refused it: OFPBAC_BAD_OUT_GROUP"),
            "{complaint}"
        );
        assert_eq!(ovs.state(), before, "{complaint}");
    }
    let complaint = ovs.refused("add-groups br0 -", "group_id=8,type=all\ngroup_id=2,type=all");
    assert!(complaint.contains(":2: the switch refused it: OFPGMFC_GROUP_EXISTS"), "{complaint}");
    let complaint = ovs.refused("add-flows br0 -", "udp,actions=1\nudp,actions=output:p3");
    assert!(complaint.contains("standard input:2:20: "), "{complaint}");
    assert_eq!(ovs.state(), before);
}

#[test]
fn a_later_version_is_used_only_where_it_is_needed_and_allowed() {
    let Some(ovs) = Ovs::start() else { return };
    let flow = "importance=3,actions=write_actions(output:1)";
    assert!(
        ovs.refused(&format!("-OOpenFlow10 add-flow br0 {flow}"), "").contains("needs OpenFlow13")
    );
    ovs.ok(OURS, &format!("add-flow br0 {flow}"), "");
    ovs.ok("ovs-vsctl", "set bridge br0 protocols=OpenFlow13,OpenFlow14", "");
    assert_eq!(
        ovs.ok(OURS, "--no-stats dump-flows br0", ""),
        " importance=3, actions=write_actions(output:1)\n"
    );
    assert!(
        ovs.refused("-OOpenFlow15 show br0", "")
            .contains("speaks OpenFlow13,OpenFlow14, not OpenFlow15")
    );
}

#[test]
fn a_group_too_large_for_a_message_is_sent_in_pieces() {
    let Some(ovs) = Ovs::start() else { return };
    let group = format!("group_id=1,type=select{}", ",bucket=output:1".repeat(3000));
    ovs.ok(OURS, "-OOpenFlow15 add-groups br0 -", &group);
    let stats = ovs.ok(STOCK, "-OOpenFlow15 dump-group-stats br0", "");
    assert_eq!(stats.matches(",bucket").count(), 3000);
}

#[test]
fn a_large_insertion_keeps_its_order() {
    let Some(ovs) = Ovs::start() else { return };
    let buckets: String = (2..3000).map(|id| format!(",bucket=bucket_id:{id},output:1")).collect();
    let removals: String =
        (3..2999).map(|id| format!("remove_bucket group_id=1,command_bucket_id={id}\n")).collect();
    let insertion = format!("insert_bucket group_id=1,command_bucket_id=0{buckets}");
    let file = format!("group_id=1,type=all,bucket=drop,bucket=drop\n{insertion}\n{removals}");
    ovs.ok(OURS, "add-groups br0 -", &file);
    let dump = ovs.ok(OURS, "dump-groups br0", "");
    let ids: Vec<_> =
        dump.split("bucket_id:").skip(1).flat_map(|rest| rest.split(',').next()).collect();
    assert_eq!(ids, ["0", "2", "2999", "1"]);
}
