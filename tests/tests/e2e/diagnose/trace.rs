//! `vswitchctl trace`, and `dump-conntrack --json`.

use serde_json::json;
use vswitch_tests::{Switch, documented, require};

use super::*;

const MANUAL: &str = "docs/guides/troubleshooting.md";

fn trace(switch: &Switch, flow: &str) -> String {
    switch.sh(&format!("vswitchctl trace br0 {flow}"))
}

#[test]
fn the_manuals_example_prints_what_the_manual_shows() {
    require!();
    let switch = dummies("", "");
    switch.sh("ovs-vsctl del-port p1 -- del-port p2");
    ["client", "server"].iter().for_each(|name| switch.add_port("br0", name, "type=dummy"));
    switch.sh(&documented(MANUAL, "create Flow_Table"));
    let command = documented(MANUAL, "vswitchctl trace br0 in_port=client");
    let timeless = |text: String| {
        let lines = text.trim_end().lines().map(|it| it.split("  added 2").next().unwrap());
        Vec::from_iter(lines).join("\n")
    };
    assert_eq!(timeless(switch.sh(&command)), timeless(documented(MANUAL, "Pass 1")));
}

#[test]
fn a_reply_meets_the_live_connection_and_nothing_changes() {
    require!();
    let switch = dummies(
        "",
        "in_port=p1,ip actions=learn(table=9,NXM_OF_ETH_SRC[]),ct(commit,zone=7,nat(src=192.0.2.1)),p2
         in_port=p2,ip actions=ct(zone=7,nat,table=1)
         table=1,ct_state=+est actions=p1
         table=1,ct_state=+new,cookie=0xbad actions=drop",
    );
    let reply = "in_port=p2,udp,nw_src=10.0.0.2,nw_dst=192.0.2.1,tp_src=53,tp_dst=4000";
    let request = format!("in_port=p1 --packet {}", udp(4000));
    let state =
        || switch.sh("vswitchctl dump-flows --sort --no-stats br0; vswitchctl dump-conntrack");

    let before = state();
    assert_has(&trace(&switch, &request), &["output to p2", "ip_src: 10.0.0.1 -> 192.0.2.1"]);
    assert_has(&trace(&switch, reply), &["dropped as no_output", "table 1: cookie=0xbad,"]);
    assert_eq!((state(), switch.sh("vswitchctl drops")), (before, String::new()));
    assert_eq!(switch.packets("br0", "", "actions"), 0);

    receive(&switch, "p1", [4000]);
    let answer = json(&switch, &format!("trace br0 {reply}"));
    let change = json!({"field": "ip_dst", "from": "192.0.2.1", "to": "10.0.0.1"});
    let verdict = json!({
        "pass": 2, "kind": "output", "port": "p1", "up": true, "changes": [change], "meters": []
    });
    assert_eq!(answer["verdicts"], json!([verdict]));
    // Had the traced reply counted, the connection would be established.
    assert_has(&trace(&switch, &request), &["new|trk|snat"]);
}

#[test]
fn it_chooses_the_bucket_that_traffic_does() {
    require!();
    let switch = dummies("", "");
    switch.sh("vswitchctl add-group br0 group_id=1,type=select,bucket=output:p2,bucket=output:p3");
    switch.add_flows("br0", "actions=group:1");
    let mut predicted = [0, 0];
    for port in 4000..4016 {
        let flow =
            format!("in_port=p1,udp,nw_src=10.0.0.1,nw_dst=10.0.0.2,tp_src={port},tp_dst=53");
        let text = trace(&switch, &flow);
        assert_has(&text, &["Pass 2, after select group 1 in pass 1"]);
        predicted[usize::from(text.ends_with("output to p3"))] += 1;
        receive(&switch, "p1", [port]);
        assert_has(
            &switch.sh("ovs-ofctl dump-ports br0 p3"),
            &[&format!("tx pkts={},", predicted[1])],
        );
    }
    assert!(!predicted.contains(&0), "{predicted:?}");
}

#[test]
fn each_copy_has_a_verdict() {
    require!();
    let switch = dummies("", "");
    let _peer = add_tunnel(&switch);
    add_patched_bridge(&switch);
    switch.sh("ovs-ofctl -O OpenFlow13 add-meter br0 meter=4,pktps,band=type=drop,rate=1");
    switch.add_flows("br0", "ip actions=meter:4,clone(mod_vlan_vid:7,p2),tun0,to-br1,controller");
    let text = trace(&switch, "in_port=p1,icmp");
    let verdicts: Vec<_> = text.lines().filter_map(|it| it.strip_prefix("Verdict: ")).collect();
    let tunnel = "output to tun0, tunnelled to 192.0.2.2 with key 5";
    assert_eq!(verdicts[..2], ["output to p2", tunnel], "{text}");
    assert!(verdicts[2].starts_with("output to br1"), "{text}");
    assert_eq!(verdicts[3..], ["sent to the controller"], "{text}");
    assert_has(&text, &["bridge br1", "flooding", "vlan_tci: 0 -> 0x1007", "exceeds meter 4"]);
}

#[test]
fn a_drop_has_its_reason() {
    require!();
    let switch = dummies(
        "",
        "udp,tp_dst=1 actions=dec_ttl,p2
         udp,tp_dst=2 actions=ct(table=0)
         udp,tp_dst=3 actions=resubmit(,0)
         udp,tp_dst=4 actions=ct(commit,zone=1),p2
         udp,tp_dst=5 actions=ct(table=0),ct(table=0)",
    );
    switch.sh("ovs-appctl dpctl/ct-set-limits zone=1,limit=1");
    switch.add_flows("br0", "udp,tp_dst=53 actions=ct(commit,zone=1)");
    receive(&switch, "p1", [4000]);
    for (flow, reason) in [
        ("arp", "table_miss"),
        ("udp,tp_dst=1,nw_ttl=1", "ttl_expired"),
        ("udp,tp_dst=1 --length 1515", "over_mtu"),
        ("udp,tp_dst=1,in_port=p2", "same_port"),
        ("udp,tp_dst=2", "too_many_passes"),
        ("udp,tp_dst=3", "translation_limit"),
        ("udp,tp_dst=4", "zone_limit"),
        ("in_port=p1 --packet 0102", "malformed"),
    ] {
        assert_has(&trace(&switch, flow), &[&format!("Verdict: dropped as {reason}\n")]);
    }
    assert_has(&trace(&switch, "udp,tp_dst=1 --length 1514"), &["output to p2"]);
    assert_eq!(json(&switch, "trace br0 udp,tp_dst=5")["truncated"], true);
}

#[test]
fn bad_input_says_what_is_wrong() {
    require!();
    let switch = dummies("", "");
    for (arguments, complaint) in [
        ("br9 tcp", "no bridge named \"br9\""),
        ("br0 tcp,nw_dsr=10.0.0.1", "column 5"),
        ("br0 in_port=p4", "unknown port"),
        ("br0 in_port=p1 --packet 0g", "not a frame in hex"),
    ] {
        let error = switch.try_sh(&format!("vswitchctl trace {arguments}")).unwrap_err();
        assert_has(&error, &[complaint]);
    }
}

#[test]
fn connections_are_listed_as_json_in_order() {
    require!();
    let switch =
        dummies("", "ip actions=ct(commit,zone=2,exec(load:5->ct_mark)),ct(commit,zone=1)");
    receive(&switch, "p1", [10_000, 900, 4000]);
    let all = json(&switch, "dump-conntrack");
    let identity = |it: &Value| (it["zone"].as_u64(), it["original"]["src_port"].as_u64());
    let expected = [1, 2].map(|zone| [900, 4000, 10_000].map(|port| (Some(zone), Some(port))));
    assert_eq!(all.as_array().unwrap().iter().map(identity).collect::<Vec<_>>(), expected.concat());

    let first = &json(&switch, "dump-conntrack zone=2")[0];
    let reply = json!({"src": "10.0.0.2", "dst": "10.0.0.1", "src_port": 53, "dst_port": 900});
    assert_eq!(
        [&first["protocol"], &first["mark"], &first["reply"]],
        [&json!(17), &json!(5), &reply]
    );
}

#[test]
fn it_follows_a_tunnel_through_the_bridge_that_carries_it() {
    require!("tcpdump");
    let switch =
        dummies("", "in_port=p1 actions=set_field:9->tun_id,2\nin_port=2,tun_id=9 actions=p1");
    switch.sh("ovs-vsctl del-port p2");
    switch.add_port(
        "br0",
        "tun0",
        "type=geneve options:remote_ip=192.0.2.2 options:key=flow ofport_request=2",
    );
    switch.add_bridge("br-phy", "datapath_type=dummy other_config:hwaddr=02:00:00:00:01:01");
    switch.add_port("br-phy", "uplink", "type=dummy");
    switch.sh("ovs-appctl netdev-dummy/ip4addr br-phy 192.0.2.1/24");
    switch.sh("ovs-appctl ovs/route/add 192.0.2.0/24 br-phy");
    assert_has(&trace(&switch, "in_port=p1,udp"), &["Verdict: kept until 192.0.2.2 answers"]);

    switch.sh("ovs-appctl tnl/neigh/set br-phy 192.0.2.2 02:00:00:00:01:02");
    let outward = ["bridge br-phy", "Verdict: output to uplink", "ip_dst: 0.0.0.0 -> 192.0.2.2"];
    assert_has(&trace(&switch, "in_port=p1,udp"), &outward);

    let mut outer = Vec::new();
    let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 1, 2], [2, 0, 0, 0, 1, 1]);
    let geneve = [&[0, 0, 0x65, 0x58, 0, 0, 9, 0][..], &datagram(4000)].concat();
    ethernet
        .ipv4([192, 0, 2, 2], [192, 0, 2, 1], 64)
        .udp(1, 6081)
        .write(&mut outer, &geneve)
        .unwrap();
    let inward = format!("vswitchctl trace br-phy in_port=uplink --packet {}", hex(&outer));
    assert_has(
        &switch.sh(&inward),
        &["after decapsulation", "bridge br0", "Verdict: output to p1"],
    );

    // On this underlay too, a capture of the tunnel port has the inner frames.
    let mut capture = switch.spawn("vswitchctl capture tun0 -c 2 -w tun0.pcapng");
    capture.await_log("capturing on");
    receive(&switch, "p1", [4000]);
    switch.sh(&format!("ovs-appctl netdev-dummy/receive uplink {}", hex(&outer)));
    assert!(capture.await_exit().success());
    assert_eq!(switch.sh("tcpdump -nr tun0.pcapng udp src port 4000 | wc -l"), "2");
}
