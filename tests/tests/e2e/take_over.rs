//! Replacing a daemon that forwards.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use vswitch_tests::{
    Connection, Host, Switch, TcpServer, Udp, kernel_is_at_least, require, rounds,
};

use crate::crash::{LOAD_BALANCER, SERVICE, route_to_service};
use crate::two_pods;

const STEPS: [&str; 7] = ["offer", "devices", "copy", "changes", "hold", "pause", "seek"];
const TRACKED: &str = "
    udp,nw_dst=10.0.0.0/24,actions=ct(commit,table=1)
    table=1,udp,actions=learn(table=9,idle_timeout=1,eth_type=0x800,nw_proto=17,udp_dst=udp_src),normal";

/// Sends numbered datagrams until `is_over`: most as one flow, some in fragments, and some each as a
/// new connection. Each must arrive once and in its place.
fn send_numbered(
    from: &Host,
    to: &Host,
    (address, port): (&str, u16),
    is_over: &AtomicBool,
) -> u32 {
    const BURST: u32 = 16;
    let (sender, receivers) = (Udp::bind(from, 0), [port, port + 1].map(|it| Udp::bind(to, it)));
    let datagram =
        |number: u32| number.to_ne_bytes().repeat(if number.is_multiple_of(61) { 500 } else { 1 });
    let mut next = 0;
    while !is_over.load(Relaxed) {
        (next..next + BURST)
            .for_each(|it| sender.send(&format!("{address}:{port}"), &datagram(it)));
        Udp::bind(from, 0).send(&format!("{address}:{}", port + 1), &next.to_ne_bytes());
        for number in next..next + BURST {
            assert!(receivers[0].receive() == datagram(number), "{number} to {address}:{port}");
        }
        assert_eq!(receivers[1].receive(), next.to_ne_bytes(), "to {address}:{port}");
        next += BURST;
        thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(receivers.each_ref().map(Udp::try_receive), [None, None]);
    next
}

/// A pod at 10.0.0.`host`, behind a tunnel from `near` with BFD.
fn far_pod(near: &Switch, far: &Switch, kind: &str, host: u8) -> Host {
    far.add_bridge(kind, "");
    for (switch, bridge, remote) in [(near, "br0", 2), (far, kind, 1)] {
        let settings = format!("type={kind} options:remote_ip=192.0.2.{remote} bfd:enable=true");
        switch.add_port(bridge, &format!("{kind}0"), &settings);
    }
    let pod = far.pod(&format!("pod{host}"), "", &format!("10.0.0.{host}/24"));
    far.add_port(kind, &format!("pod{host}"), "");
    pod
}

/// `scripts/crash` runs more rounds.
#[test]
fn numbered_traffic_on_every_type_of_port_loses_nothing() {
    require!();
    let (mut switch, far) = (Switch::run(Host::new(), "vswitchd --enable-dummy"), Switch::start());
    switch.connect("eth0", &far, "eth0", "mtu 1600");
    switch.configure("eth0", "192.0.2.1/24");
    far.configure("eth0", "192.0.2.2/24");
    switch.add_bridge("br0", "");
    let a = switch.add_pod("br0", "pod-a", "", "10.0.0.1/24");
    let b_type = if kernel_is_at_least([6, 4]) { "type=afxdp" } else { "" };
    let b = switch.add_pod("br0", "pod-b", b_type, "10.0.0.2/24");
    let host = Host::new();
    switch.add_port("br0", "gw0", "type=internal");
    switch.sh(&format!("ip link set gw0 netns {}", host.netns()));
    host.configure("gw0", "10.0.0.3/24");
    let [c, d] =
        [("vxlan", 4), ("geneve", 5)].map(|(kind, host)| far_pod(&switch, &far, kind, host));
    switch.add_flows("br0", TRACKED);
    let flaps = |switch: &Switch| {
        ["vxlan0", "geneve0"].map(|name| {
            switch.sh(&format!("ovs-vsctl wait-until Interface {name} bfd_status:forwarding=true"));
            switch.interface(name, "bfd_status:flap_count")
        })
    };
    let (flaps_before, is_over) = ([flaps(&switch), flaps(&far)], AtomicBool::new(false));

    let ring = [
        (&a, "10.0.0.1"),
        (&c, "10.0.0.4"),
        (&host, "10.0.0.3"),
        (&d, "10.0.0.5"),
        (&b, "10.0.0.2"),
    ];
    let pairs = || ring.iter().zip(ring.iter().cycle().skip(1));
    pairs().for_each(|((from, _), (_, address))| from.await_ping(address));
    let rounds = rounds(2);
    let sent: u32 = thread::scope(|scope| {
        let is_over = &is_over;
        let streams: Vec<_> = pairs()
            .map(|(&(from, _), &(to, address))| {
                scope.spawn(move || send_numbered(from, to, (address, 7), is_over))
            })
            .collect();
        let _end = EndsStreams(is_over);
        for round in 0..rounds {
            // A short run still meets every step.
            for step in STEPS.iter().cycle().skip(round * 4).take(4) {
                let failed = switch
                    .try_sh(&format!("vswitchd --enable-dummy --take-over --fail-after {step}"));
                failed.expect_err("the successor dies");
            }
            switch.take_over("vswitchd --enable-dummy --take-over");
        }
        is_over.store(true, Relaxed);
        streams.into_iter().map(|stream| stream.join().unwrap()).sum()
    });
    assert_eq!([flaps(&switch), flaps(&far)], flaps_before);
    assert!(switch.packets("br0", "table=1", "learn") >= u64::from(sent), "counters were lost");
    println!(
        "{rounds} take-overs, and {} that failed: none of {sent} datagrams was lost",
        4 * rounds
    );
}

struct EndsStreams<'a>(&'a AtomicBool);

impl Drop for EndsStreams<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn connections_through_nat_go_on_and_take_the_shortcut_again() {
    require!();
    let (mut switch, a, b) = two_pods("");
    switch.add_flows("br0", LOAD_BALANCER);
    route_to_service(&a, &b);
    let _server = TcpServer::start(&b, 8080);
    let [mut idle, mut busy] = [(); 2].map(|()| Connection::open(&a, SERVICE));
    for _ in 0..2 {
        busy.busy_during(|| switch.take_over("vswitchd --take-over"));
        (0..40).for_each(|_| busy.echo(100));
        assert!(switch.carried() > 0);
    }
    idle.echo(1 << 20);
    switch.assert_no_drops();
    assert_eq!(switch.sh("nft list tables | grep -c vswitch-"), "1");

    // The successor's own files stand in for it.
    busy.busy_during(|| {
        switch.kill();
        switch.resume("vswitchd");
    });
    idle.echo(1 << 20);
}

#[test]
fn ports_without_bpf_or_the_shortcut_or_behind_tc_pass_too() {
    require!();
    let without_bpf = "setpriv --bounding-set -all,+net_admin,+net_raw vswitchd";
    for (command, change) in [
        (without_bpf, "true"),
        ("vswitchd", "ovs-vsctl set Open_vSwitch . other_config:shortcut=false"),
        (
            "vswitchd",
            "tc qdisc add dev pod-a ingress; tc filter add dev pod-a ingress u32 match u32 0 0
             until ovs-vsctl get Interface pod-a status | grep -q 'behind tc'; do sleep 0.1; done",
        ),
    ] {
        let mut switch = Switch::run(Host::new(), command);
        switch.add_bridge("br0", "");
        let a = switch.add_pod("br0", "pod-a", "", "10.0.0.1/24");
        let b = switch.add_pod("br0", "pod-b", "", "10.0.0.2/24");
        switch.sh(change);
        a.await_ping("10.0.0.2");
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| send_numbered(&a, &b, ("10.0.0.2", 7), &is_over));
            let _end = EndsStreams(&is_over);
            switch.take_over(&format!("{command} --take-over"));
        });
    }
}

#[test]
fn an_afxdp_port_passes_where_the_kernel_allows_and_else_the_old_daemon_goes_on() {
    require!();
    let (mut switch, a, b) = two_pods("type=afxdp");
    let _server = TcpServer::start(&b, 80);
    Connection::open(&a, "10.0.0.2:80").busy_during(|| match kernel_is_at_least([6, 4]) {
        true => switch.take_over("vswitchd --take-over"),
        false => {
            let complaint = switch.try_sh("vswitchd --take-over").unwrap_err();
            assert!(complaint.contains("before Linux 6.4"), "{complaint}");
        }
    });
    // The program and the queue go with the port, as they do for the daemon that made them.
    switch.sh("ovs-vsctl del-port pod-a");
    switch.add_port("br0", "pod-a", "type=afxdp");
    a.await_ping("10.0.0.2");
}
