//! `vswitchctl capture`.

use vswitch_tests::{Connection, Process, TcpServer, require, wait_until};

use super::*;
use crate::two_pods;

/// Starts a capture into `NAME.pcapng`.
fn capture(switch: &Switch, name: &str, arguments: &str) -> Process {
    let process = switch.spawn(&format!("vswitchctl capture {arguments} -w {name}.pcapng"));
    process.await_log("capturing on");
    process
}

fn tcpdump(switch: &Switch, name: &str, filter: &str) -> String {
    switch.sh(&format!("tcpdump -tn -r {name}.pcapng {filter}"))
}

fn is_tapped(switch: &Switch) -> bool {
    receive(switch, "p1", [1]);
    switch.sh("ovs-appctl dpctl/dump-flows").contains("userspace")
}

#[test]
fn every_type_of_port_shows_both_directions() {
    require!("tcpdump");
    let (switch, a, _b) = two_pods("type=afxdp");
    let _c = switch.add_pod("br0", "pod-c", "", "10.0.0.3/24");
    let _peer = add_tunnel(&switch);
    add_patched_bridge(&switch);
    switch.configure("br1", "10.0.0.4/24");
    for (port, host, request) in [
        ("pod-b", 2, "out"),
        ("pod-c", 3, "out"),
        ("br1", 4, "out"),
        ("to-br1", 4, "out"),
        ("to-br0", 4, "in"),
        ("tun0", 9, "out"),
    ] {
        let address = format!("10.0.0.{host}");
        a.await_ping(&address);
        let mut both = capture(&switch, "both", port);
        let mut one = capture(&switch, "one", &format!("{port} --direction {request}"));
        a.sh(&format!("ping -c 1 {address}"));
        assert!(both.terminate().success() && one.terminate().success());
        let echoes = |name| {
            let text = tcpdump(&switch, name, "icmp");
            ["request", "reply"].map(|kind| text.matches(&format!("ICMP echo {kind}")).count())
        };
        assert_eq!([echoes("both"), echoes("one")], [[1, 1], [1, 0]], "{port}");
    }
}

#[test]
fn large_frames_appear_as_on_a_wire() {
    require!("tcpdump");
    let (switch, a, b) = two_pods("");
    let _server = TcpServer::start(&b, 80);
    let mut process = capture(&switch, "tcp", "pod-a");
    Connection::open(&a, "10.0.0.2:80").echo(200_000);
    assert!(process.terminate().success());
    let text = tcpdump(&switch, "tcp", "-v tcp");
    assert!(text.matches("(correct)").count() > 2 * 200_000 / 1500 && !text.contains("incorrect"));
    assert_eq!(tcpdump(&switch, "tcp", "greater 1515"), "");
}

#[test]
fn wireshark_reads_the_port_the_direction_and_both_lengths() {
    require!("tshark");
    let flows = "udp,tp_src=1 actions=mod_tp_src:9,output(port=p2,max_len=50)
                 udp,tp_src=2 actions=resubmit(,0)";
    let switch = dummies("", flows);
    let mut process = capture(&switch, "p2", "p2 --count 3 --snaplen 54");
    receive(&switch, "p1", [1]);
    receive(&switch, "p2", [2, 3, 4]);
    assert!(process.await_exit().success());
    assert_has(&process.log(), &["3 captured, 0 lost"]);
    let fields = "-e frame.interface_name -e frame.packet_flags_direction -e frame.len \
                  -e frame.cap_len -e udp.srcport";
    let frames = switch.sh(&format!("tshark -i - -T fields -E separator=, {fields} < p2.pcapng"));
    assert_eq!(frames, "p2,0x00000002,50,50,9\np2,0x00000001,60,54,2\np2,0x00000001,60,54,3");
    assert_eq!(switch.sh("stat -c %a p2.pcapng"), "600");
}

#[test]
fn it_ends_cleanly_and_leaves_nothing_behind() {
    require!("tcpdump");
    let switch = dummies("", "actions=p2");
    let mut process = capture(&switch, "p1", "p1");
    assert!(is_tapped(&switch));
    switch.sh(&format!("kill -INT {}", process.id()));
    assert!(process.await_exit().success() && !is_tapped(&switch));
    assert_eq!(tcpdump(&switch, "p1", "").lines().count(), 1);

    let killed = capture(&switch, "p1", "p1");
    drop(killed);
    wait_until("the tap to go", || !is_tapped(&switch));

    // The port is quiet, so only the closing of the pipe can end this.
    switch.sh("{ vswitchctl capture p1; echo $? > status; } | head -c 1 > /dev/null");
    assert_eq!(switch.sh("cat status"), "0");
    switch.sh("vswitchctl capture p1 --timeout 1 > timed.pcapng");
    assert_eq!(tcpdump(&switch, "timed", ""), "");

    let mut orphan = capture(&switch, "p1", "p1");
    switch.sh("ovs-vsctl del-port p1");
    assert!(orphan.await_exit().success());
    assert_has(&orphan.log(), &["the port was removed"]);
}

#[test]
fn a_reader_that_stalls_loses_frames_and_delays_nothing() {
    require!("tcpdump");
    const FRAMES: usize = 500;
    let switch = dummies("", "actions=drop");
    let mut process = capture(&switch, "p1", "p1");
    switch.sh(&format!("kill -STOP {}", process.id()));
    let frames = format!("{} --len 60000 ", udp(1)).repeat(FRAMES);
    switch.sh(&format!("ovs-appctl netdev-dummy/receive p1 {frames}"));
    assert_eq!(switch.drops("no_output"), FRAMES as u64);

    switch.sh(&format!("kill -CONT {}", process.id()));
    assert!(process.terminate().success());
    let kept = tcpdump(&switch, "p1", "").lines().count();
    assert!((1..FRAMES).contains(&kept), "{kept}");
    assert_has(&process.log(), &[&format!("{kept} captured, {} lost", FRAMES - kept)]);
}

#[test]
fn a_failure_is_explained_and_spares_the_file() {
    require!();
    let mut switch = dummies("", "");
    switch.write("earlier", "precious");
    for (arguments, complaint) in [
        ("p9 -w earlier", "no open port named \"p9\""),
        ("p1 -w earlier --json", "not JSON"),
        ("p1 -w missing/file", "cannot write to missing/file"),
        ("p1 -w /dev/full", "No space left"),
    ] {
        let error = switch.try_sh(&format!("vswitchctl capture {arguments}")).unwrap_err();
        assert_has(&error, &[complaint]);
    }
    assert_eq!(switch.sh("cat earlier"), "precious");

    let mut process = capture(&switch, "p1", "p1");
    switch.stop();
    assert!(!process.await_exit().success());
    assert_has(&process.log(), &["the switch stopped"]);
}
