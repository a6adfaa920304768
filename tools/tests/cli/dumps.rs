//! Output is `ovs-ofctl`'s.

use crate::loads::{FLOWS, GROUPS};
use crate::ovs::{OURS, Ovs, STOCK, VERSIONS};

#[test]
fn every_dump_reads_as_the_stock_tool_s() {
    let Some(ovs) = Ovs::start() else { return };
    ovs.ok(STOCK, "-OOpenFlow15 add-groups br0 -", GROUPS);
    ovs.ok(STOCK, "-OOpenFlow15 add-flows br0 -", FLOWS);
    ovs.ok(STOCK, "-OOpenFlow15 mod-table br0 1 name:Second", "");
    ovs.ok(STOCK, "mod-port br0 p1 no-flood", "");
    ovs.ok("ovs-appctl", "time/warp 1500", "");
    for version in VERSIONS {
        for command in [
            "show br0",
            "dump-flows br0",
            "dump-flows br0 --names",
            "dump-flows unix:br0.mgmt --no-stats table=Second",
            "dump-flows br0 in_port=p1",
            "dump-flows br0 cookie=0x10/0xf0,out_port=p-2",
            "dump-flows br0 --rsort",
            "--rsort=in_port --sort=nw_dst --sort dump-flows br0",
            "dump-aggregate br0 ip",
            "dump-groups br0 --names",
            "dump-groups br0 2",
            "dump-ports br0 --names",
            "dump-ports br0 p-2",
            "dump-ports-desc br0 LOCAL",
        ] {
            let arguments = format!("{version} {command}");
            assert_eq!(ovs.ok(OURS, &arguments, ""), ovs.ok(STOCK, &arguments, ""), "{arguments}");
        }
    }
}

#[test]
fn a_long_dump_has_the_same_headings_and_may_be_cut_short() {
    let Some(ovs) = Ovs::start() else { return };
    let flows: String =
        (0..3000).map(|number| format!("reg0={number},actions=output:1\n")).collect();
    ovs.ok(OURS, "add-flows br0 -", &flows);
    let dump = ovs.ok(OURS, "dump-flows br0", "");
    assert!(dump.contains("flags=[more]") && dump.matches("actions=").count() == 3000);
    assert_eq!(dump, ovs.ok(STOCK, "dump-flows br0", ""));

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let cut = ovs.command(OURS, "dump-flows br0").stdout(writer).output().unwrap();
    assert!(cut.status.success() && cut.stderr.is_empty(), "{cut:?}");
}

#[test]
fn a_name_cannot_drive_the_terminal() {
    let Some(ovs) = Ovs::start() else { return };
    ovs.ok(
        "ovs-vsctl",
        "add-port br0 a\u{9b}\x1b[2J -- set interface a\u{9b}\x1b[2J type=dummy ofport_request=7",
        "",
    );
    ovs.ok(OURS, "add-flow br0 in_port=7,actions=drop", "");
    for command in ["show br0", "show", "--names dump-flows br0", "--names dump-ports br0"] {
        let printed = ovs.ok(OURS, command, "");
        assert!(!printed.is_empty() && !printed.contains(['\x1b', '\u{9b}']), "{printed:?}");
    }
}

#[test]
fn connections_come_from_the_control_socket() {
    let Some(ovs) = Ovs::start() else { return };
    ovs.ok(OURS, "add-flow br0 ip,actions=ct(commit,zone=5),output:p-2", "");
    let packet = "in_port(1),eth(src=02:00:00:00:00:01,dst=02:00:00:00:00:02),eth_type(0x0800),\
                  ipv4(src=10.0.0.1,dst=10.0.0.2,proto=17,tos=0,ttl=64,frag=no),udp(src=1,dst=2)";
    ovs.ok("ovs-appctl", &format!("netdev-dummy/receive p1 {packet}"), "");
    ovs.ok("ovs-appctl", "time/warp 10", "");
    assert!(ovs.ok(OURS, "dump-conntrack zone=5", "").starts_with("udp,orig=(src=10.0.0.1,"));
    assert_eq!(ovs.ok(OURS, "dump-conntrack zone=6", ""), "");
}
