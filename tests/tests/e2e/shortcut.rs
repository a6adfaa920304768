//! Established flows in the kernel: that they are there, and that nothing else tells.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use vswitch_tests::{
    Connection, Host, Switch, TcpServer, Udp, assert_connected, kernel_is_at_least, require,
    wait_until,
};

use crate::two_pods;

const TARGET: &str = "10.0.0.2:7";
const FIREWALL: &str = "
    arp,actions=normal
    ip,actions=ct(table=1)
    table=1,ip,in_port=pod-a,actions=ct(commit),output:pod-b
    table=1,ip,in_port=pod-b,ct_state=+est,actions=output:pod-a";

/// Datagrams from pod a to pod b.
struct Stream {
    sender: Udp,
    receiver: Udp,
}

impl Stream {
    /// One that is in the shortcut.
    fn open(switch: &Switch, a: &Host, b: &Host) -> Self {
        a.await_ping("10.0.0.2");
        let stream = Self { sender: Udp::bind(a, 9), receiver: Udp::bind(b, 7) };
        stream.promote(switch);
        stream
    }

    fn promote(&self, switch: &Switch) {
        wait_until("the flow to take the shortcut", || {
            self.pass(20);
            let before = switch.carried();
            self.pass(10);
            switch.carried() >= before + 10
        });
    }

    /// Sends frames of 142 bytes, and waits for each.
    fn pass(&self, count: usize) {
        for _ in 0..count {
            self.sender.send(TARGET, &[7; 100]);
            assert_eq!(self.receiver.receive(), [7; 100]);
        }
    }
}

fn firewalled() -> (Switch, Host, Host) {
    let (switch, a, b) = two_pods("");
    switch.sh("ovs-ofctl del-flows br0");
    switch.add_flows("br0", FIREWALL);
    (switch, a, b)
}

#[test]
fn tcp_udp_and_ping_take_it_and_the_tools_say_so() {
    require!();
    let (switch, a, b) = two_pods("");
    for address in ["10.0.0.2", "fd00::2"] {
        let before = switch.carried();
        assert_connected(&a, &b, address);
        wait_until("a ping to take the shortcut", || {
            let before = switch.carried();
            a.sh(&format!("ping -q -c 50 -A {address}"));
            switch.carried() > before + 40
        });
        assert!(switch.carried() > before + 60);
    }
    Stream::open(&switch, &a, &b);
    assert_eq!(switch.interface("pod-a", "status:shortcut"), "on");
    let shown = switch.sh("vswitchctl show | tail -n 1");
    assert!(shown.starts_with("    shortcut: ") && !shown.contains(": 0 flows"), "{shown}");
    assert_eq!(
        switch.sh("vswitchctl top --json --interval 0.1 | jq .shortcut.flows.limit"),
        "131072"
    );
    switch.assert_no_drops();
}

#[test]
fn every_counter_has_every_packet() {
    require!();
    let (switch, a, b) = firewalled();
    let stream = Stream::open(&switch, &a, &b);
    let counters = || -> Vec<u64> {
        let script = r"ovs-ofctl dump-flows br0 table=1,in_port=pod-a | grep -oP 'n_(packets|bytes)=\K\d+'
            ovs-appctl dpctl/dump-flows | grep -F 'ct(commit)' | grep -oP 'packets:\K\d+' | jq -s add
            ovs-ofctl dump-ports br0 pod-a | grep -oP 'rx pkts=\K\d+'
            ovs-ofctl dump-ports br0 pod-b | grep -oP 'tx pkts=\K\d+'";
        switch.sh(script).lines().map(|line| line.parse().unwrap()).collect()
    };
    // Nothing else may be sent meanwhile.
    for (pod, other, address) in [(&a, &b, "10.0.0.2"), (&b, &a, "10.0.0.1")] {
        let mac = other.attribute("eth0", "address");
        pod.sh(&format!("sysctl -qw net.ipv6.conf.eth0.disable_ipv6=1; ip neighbour replace {address} lladdr {mac} dev eth0"));
    }
    let before = counters();
    stream.pass(1000);
    let risen = Vec::from_iter(counters().iter().zip(before).map(|(now, then)| now - then));
    assert_eq!(risen, [1000, 142_000, 1000, 1000, 1000]);
}

#[test]
fn nat_vlans_marks_and_the_hosts_own_interface_are_carried_intact() {
    require!();
    let (switch, a, b) = two_pods("");
    switch.configure("br0", "10.0.0.254/24 fd00::fe/64");
    switch.sh(
        "nft 'add table inet marks; add chain inet marks in { type filter hook input priority 0; }
               add rule inet marks in iifname br0 tcp dport 80 meta mark != 5 drop'",
    );
    let mac = switch.attribute("br0", "address");
    a.sh(&format!(
        "for to in 10.0.0.9 fd00::9; do ip neighbour add $to lladdr {mac} dev eth0; done"
    ));
    switch.add_flows(
        "br0",
        "tcp,in_port=pod-a,nw_dst=10.0.0.9,actions=ct(commit,nat(dst=10.0.0.254:80),table=1)
         tcp6,in_port=pod-a,ipv6_dst=fd00::9,actions=ct(commit,nat(dst=[fd00::fe]:80),table=1)
         tcp,in_port=local,actions=ct(nat,table=2)
         tcp6,in_port=local,actions=ct(nat,table=2)
         table=1,ip,actions=set_field:5->pkt_mark,dec_ttl,output:local
         table=1,ipv6,actions=set_field:5->pkt_mark,dec_ttl,output:local
         table=2,actions=push_vlan:0x8100,set_field:4096->vlan_vid,output:pod-a",
    );
    let _server = TcpServer::start(&switch, 80);
    // With offloads the checksums are left unfinished, and without them they are finished and checked.
    for offloads in ["on", "off"] {
        for (host, device) in [(&a, "eth0"), (&*switch, "br0")] {
            host.sh(&format!("ethtool -K {device} tx {offloads} rx {offloads}"));
        }
        for target in ["10.0.0.9:8080", "[fd00::9]:8080"] {
            let (mut connection, before) = (Connection::open(&a, target), switch.carried());
            (0..40).for_each(|_| connection.echo(100));
            connection.echo(1 << 20);
            assert!(switch.carried() > before + 40, "{target}");
        }
    }
    assert_eq!([&a, &b, &*switch].map(Host::checksum_errors), [0; 3]);
}

/// An OpenFlow 1.0 connection, since a program for each change would be too slow.
struct Controller(UnixStream);

impl Controller {
    const ADD: u8 = 0;
    const DELETE_STRICT: u8 = 4;

    fn connect(switch: &Switch) -> Self {
        let mut socket = UnixStream::connect(switch.folder().join("br0.mgmt")).unwrap();
        socket.write_all(&[1, 0, 0, 8, 0, 0, 0, 0]).unwrap();
        Self(socket)
    }

    /// Changes the flow that sends IPv4 with `tos` to port 2, and waits for a barrier.
    fn change(&mut self, command: u8, tos: u8) {
        const BARRIER_REPLY: u8 = 19;
        let mut flow_mod = [0; 80];
        flow_mod[..4].copy_from_slice(&[1, 14, 0, 80]);
        flow_mod[8..12].copy_from_slice(&0x001f_ffef_u32.to_be_bytes());
        (flow_mod[30], flow_mod[32], flow_mod[57], flow_mod[62]) = (0x08, tos, command, 0xff);
        flow_mod[64..70].fill(0xff);
        flow_mod[72..].copy_from_slice(&[0, 0, 0, 8, 0, 2, 0, 0]);
        self.0.write_all(&[&flow_mod[..], &[1, 18, 0, 8, 0, 0, 0, 0]].concat()).unwrap();
        let mut header = [0; 8];
        while header[1] != BARRIER_REPLY {
            self.0.read_exact(&mut header).unwrap();
            assert_ne!(header[1], 1, "the switch refuses the flow");
            let len = u16::from_be_bytes([header[2], header[3]]);
            self.0.read_exact(&mut vec![0; usize::from(len) - 8]).unwrap();
        }
    }
}

/// Each round has its own type of service, so a datagram that waits in a queue meets no later round's flow.
#[test]
fn no_packet_meets_the_old_flows_after_a_barrier() {
    require!();
    const ROUNDS: u64 = 1000;
    let (switch, a, b) = two_pods("");
    let Stream { sender, receiver } = Stream::open(&switch, &a, &b);
    switch.add_flows("br0", "priority=1,ip,actions=drop");
    let mut controller = Controller::connect(&switch);
    // Twice the round's number, and one more once its flow has been deleted.
    let (phase, sent, is_over) = (AtomicU64::new(1), AtomicU64::new(0), AtomicBool::new(false));
    let tos = |phase: u64| (phase / 2 % 64 * 4) as u8;
    let next_phase = || receiver.try_receive().map(|it| u64::from_ne_bytes(it.try_into().unwrap()));
    let before = switch.carried();
    let stray = thread::scope(|scope| {
        scope.spawn(|| {
            let start = std::time::Instant::now();
            while !is_over.load(SeqCst) && start.elapsed().as_secs() < 600 {
                let phase = phase.load(SeqCst);
                sender.set_tos(tos(phase));
                sender.send(TARGET, &phase.to_ne_bytes());
                sent.fetch_add(1, SeqCst);
            }
        });
        let rounds = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            (1..=ROUNDS).find_map(|round| {
                controller.change(Controller::ADD, tos(2 * round));
                phase.store(2 * round, SeqCst);
                let mut arrived = 0;
                while arrived < 50 {
                    match u64::from_ne_bytes(receiver.receive().try_into().unwrap()) {
                        phase if phase % 2 == 1 => return Some(phase),
                        phase => arrived += u64::from(phase == 2 * round),
                    }
                }
                controller.change(Controller::DELETE_STRICT, tos(2 * round));
                phase.store(2 * round + 1, SeqCst);
                let enough = sent.load(SeqCst) + 20;
                while sent.load(SeqCst) < enough {
                    thread::yield_now();
                }
                std::iter::from_fn(next_phase).find(|phase| phase % 2 == 1)
            })
        }));
        is_over.store(true, SeqCst);
        rounds.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    assert_eq!(stray, None, "a datagram passed after its flow had been deleted");
    assert!(switch.carried() > before + ROUNDS, "the shortcut had no part in this");
}

#[test]
fn entering_and_leaving_it_loses_repeats_and_reorders_nothing() {
    require!();
    let (switch, a, b) = two_pods("");
    let Stream { sender, receiver } = Stream::open(&switch, &a, &b);
    let (before, mut next) = (switch.carried(), 0u32);
    thread::scope(|scope| {
        let changes = scope.spawn(|| {
            for ttl in 10..40 {
                switch.sh(&format!("ovs-ofctl add-flow br0 udp,actions=mod_nw_ttl:{ttl},normal"));
            }
        });
        while !changes.is_finished() {
            // Bursts that fit every queue. Some datagrams need fragments, which never take the shortcut.
            let datagram = |number: u32| {
                number.to_ne_bytes().repeat(if number.is_multiple_of(97) { 500 } else { 1 })
            };
            (next..next + 60).for_each(|number| sender.send(TARGET, &datagram(number)));
            (next..next + 60)
                .for_each(|number| assert!(receiver.receive() == datagram(number), "{number}"));
            next += 60;
        }
    });
    assert_eq!(receiver.try_receive(), None);
    assert!(switch.carried() > before + 100, "of {next}");
    switch.assert_no_drops();
}

#[test]
fn a_flushed_connection_stops_at_once() {
    require!();
    let (switch, a, b) = firewalled();
    let Stream { sender, receiver } = Stream::open(&switch, &a, &b);
    wait_until("the replies to take the shortcut", || {
        let before = switch.carried();
        receiver.send("10.0.0.1:9", b"early");
        sender.receive() == b"early" && switch.carried() > before
    });
    switch.sh("ovs-appctl dpctl/flush-conntrack");
    let before = switch.drops("table_miss");
    receiver.send("10.0.0.1:9", b"late");
    wait_until("the drop", || switch.drops("table_miss") > before);
    assert_eq!(sender.try_receive(), None);
}

#[test]
fn tcpdump_captures_mirrors_and_meters_see_a_flow_that_was_in_it() {
    require!("tcpdump");
    let (switch, a, b) = two_pods("");
    let stream = Stream::open(&switch, &a, &b);
    for device in ["pod-a", "pod-b"] {
        let mut tcpdump = switch.spawn(&format!("tcpdump -Z root -p -n -c 50 -i {device} udp"));
        tcpdump.await_log("listening on");
        stream.pass(50);
        assert!(tcpdump.await_exit().success());
    }

    let mut capture = switch.spawn("vswitchctl capture pod-b --write seen.pcapng");
    wait_until("the capture to start", || switch.try_sh("test -s seen.pcapng").is_ok());
    stream.pass(50);
    capture.terminate();
    assert_eq!(switch.sh("tcpdump -Z root -n -r seen.pcapng udp | wc -l"), "50");

    stream.promote(&switch);
    let watcher = switch.add_pod("br0", "pod-c", "", "");
    switch
        .sh("ovs-vsctl -- --id=@c get Port pod-c -- --id=@m create Mirror name=m select-all=true \
               output-port=@c -- set Bridge br0 mirrors=@m");
    let before = watcher.received_bytes("eth0");
    stream.pass(50);
    wait_until("the copies", || watcher.received_bytes("eth0") >= before + 50 * 142);
    switch.sh("ovs-vsctl clear Bridge br0 mirrors");

    stream.promote(&switch);
    switch
        .sh("ovs-ofctl -O OpenFlow13 add-meter br0 meter=1,pktps,stats,band=type=drop,rate=100000
               ovs-ofctl -O OpenFlow13 add-flow br0 udp,actions=meter:1,normal");
    stream.pass(50);
    assert!(switch.sh("ovs-ofctl -O OpenFlow13 meter-stats br0").contains("packet_in_count:50 "));
}

#[test]
fn what_a_qdisc_a_device_or_an_mtu_refuses_is_a_counted_drop() {
    require!();
    let (switch, a, b) = two_pods("");
    let stream = Stream::open(&switch, &a, &b);
    let refused = |reason: &str, len: usize| {
        wait_until(reason, || {
            let before = switch.drops(reason);
            stream.sender.send(TARGET, &vec![0; len]);
            switch.drops(reason) > before
        });
    };
    // The far end's MTU is not the switch's to know.
    b.sh("ip link set eth0 mtu 1400");
    stream.sender.send(TARGET, &[0; 1450]);
    switch.await_drops("tx_refused", 1);

    switch.sh("tc qdisc add dev pod-b root tbf rate 1gbit burst 1000 limit 100000");
    refused("tx_refused", 1200);
    stream.promote(&switch);
    let before = switch.drops("tx_refused");
    (0..5).for_each(|_| stream.sender.send(TARGET, &[0; 1200]));
    switch.await_drops("tx_refused", before + 5);

    switch.sh("ip link set pod-b mtu 1280");
    refused("over_mtu", 1300);
    switch.sh("ip link set pod-b down");
    refused("tx_failed", 1);
}

#[test]
fn while_no_daemon_runs_its_flows_go_on_and_nothing_else_passes() {
    require!();
    for (mut switch, a, b) in [two_pods(""), crowded()] {
        let stream = Stream::open(&switch, &a, &b);
        let mac = b.attribute("eth0", "address");
        a.sh(&format!("ip neighbour replace 10.0.0.2 lladdr {mac} dev eth0"));
        switch
            .sh(&format!("ip link set pod-a address {mac}; ip address add 10.0.0.2/24 dev pod-a"));
        let (host, stranger) = (Udp::bind(&switch, 7), Udp::bind(&a, 0));
        for end in [Switch::kill, Switch::stop] {
            stream.promote(&switch);
            thread::scope(|scope| {
                let ending = scope.spawn(|| end(&mut switch));
                while !ending.is_finished() {
                    stream.pass(1);
                }
            });
            stranger.send(TARGET, b"unseen");
            stream.pass(100);
            switch.resume("vswitchd");
        }
        // A frame that both daemons had forwarded would be here twice.
        assert_eq!([host.try_receive(), stream.receiver.try_receive()], [None, None]);
    }
}

#[test]
fn a_tunnel_and_the_hosts_own_interface_go_on_too() {
    require!();
    let (mut near, far) = (Switch::start(), Switch::start());
    near.connect("eth0", &far, "eth0", "");
    for (switch, own, remote) in [(&near, 1, 2), (&far, 2, 1)] {
        switch.configure("eth0", &format!("192.0.2.{own}/24"));
        switch.add_bridge("br0", "");
        switch.add_port("br0", "tun0", &format!("type=vxlan options:remote_ip=192.0.2.{remote}"));
        switch.configure("br0", &format!("10.0.0.{own}/24"));
    }
    let stream = Stream::open(&near, &near, &far);
    let answer = || {
        stream.receiver.send("10.0.0.1:9", b"answer");
        assert_eq!(stream.sender.receive(), b"answer");
    };
    wait_until("the answers to take the shortcut", || {
        let before = near.carried();
        (0..20).for_each(|_| answer());
        near.carried() >= before + 20
    });
    near.kill();
    stream.pass(10);
    answer();
}

#[test]
#[ignore = "takes over a minute; scripts/crash runs it"]
fn flows_stop_after_a_minute_without_a_daemon() {
    require!();
    let (mut switch, a, b) = two_pods("");
    let stream = Stream::open(&switch, &a, &b);
    a.sh(&format!(
        "ip neighbour replace 10.0.0.2 lladdr {} dev eth0",
        b.attribute("eth0", "address")
    ));
    switch.kill();
    thread::sleep(std::time::Duration::from_secs(55));
    stream.pass(10);
    thread::sleep(std::time::Duration::from_secs(6));
    stream.sender.send(TARGET, b"late");
    switch.resume("vswitchd");
    stream.pass(10);
}

/// Pods a and b come after so many others that their frames go by the relay.
fn crowded() -> (Switch, Host, Host) {
    let switch = Switch::start();
    switch.add_bridge("br0", "");
    switch.sh("for n in 1 2 3 4; do ip link add p$n type veth peer q$n; done
               ovs-vsctl $(for port in p1 p2 p3 p4 q1 q2 q3 q4; do echo -- add-port br0 $port; done)");
    let a = switch.add_pod("br0", "pod-a", "", "10.0.0.1/24");
    let b = switch.add_pod("br0", "pod-b", "", "10.0.0.2/24");
    (switch, a, b)
}

#[test]
fn a_busy_veth_stops_going_by_the_relay_where_the_kernel_allows() {
    require!();
    let (switch, a, b) = crowded();
    let stream = Stream::open(&switch, &a, &b);
    assert_connected(&a, &b, "10.0.0.2");
    if kernel_is_at_least([6, 6]) {
        switch.sh("nft 'add table netdev probe
            add chain netdev probe early { type filter hook ingress device pod-a priority -2000; }
            add rule netdev probe early counter'");
        let count = || switch.sh("nft list chain netdev probe early | grep -o 'packets [0-9]*'");
        wait_until("pod-a's frames to be taken before any chain", || {
            let before = count();
            stream.pass(1500);
            count() == before
        });
    }
}

#[test]
fn a_port_leaves_it_if_its_frames_stop_reaching_the_program() {
    require!();
    let (switch, a, b) = crowded();
    let stream = Stream::open(&switch, &a, &b);
    switch.sh("tc qdisc del dev $(ip -brief link | grep -o '^vsr[0-9a-f]*') clsact");
    wait_until("the port to notice", || {
        stream.sender.send(TARGET, b"perhaps lost");
        switch.daemon().log().contains("has left the shortcut")
    });
    stream.sender.send(TARGET, b"last");
    while stream.receiver.receive() != b"last" {}
    stream.pass(100);
}

#[test]
fn it_can_be_turned_off_and_on_and_leaves_nothing_behind() {
    require!();
    let (mut switch, a, b) = two_pods("");
    switch.add_port("br0", "tun0", "type=vxlan options:remote_ip=192.0.2.1");
    let stream = Stream::open(&switch, &a, &b);
    switch.sh("ovs-vsctl set Open_vSwitch . other_config:shortcut=false");
    stream.pass(100);
    assert!(!switch.sh("vswitchctl show; ip link show type vxlan").contains(['%', '<']));
    switch.sh("ovs-vsctl remove Open_vSwitch . other_config shortcut");
    stream.promote(&switch);

    switch.stop();
    switch.sh("vswitchd --release-devices");
    assert!(!switch.sh("ip -brief link").contains("vs"));
}

#[test]
fn it_needs_no_more_than_the_services_capabilities() {
    require!();
    let capabilities = "-all,+net_admin,+net_raw,+bpf,+ipc_lock";
    let switch =
        Switch::run(Host::new(), &format!("setpriv --bounding-set {capabilities} vswitchd"));
    switch.add_bridge("br0", "");
    let a = switch.add_pod("br0", "pod-a", "", "10.0.0.1/24");
    let b = switch.add_pod("br0", "pod-b", "", "10.0.0.2/24");
    switch.add_port("br0", "tun0", "type=vxlan options:remote_ip=192.0.2.1");
    assert_eq!(["pod-a", "tun0"].map(|it| switch.interface(it, "status:shortcut")), ["on"; 2]);
    Stream::open(&switch, &a, &b);
}
