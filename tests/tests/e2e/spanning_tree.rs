//! Rings of three bridges, of which others are Linux's or Open vSwitch's.

use vswitch_tests::{Host, Switch, Udp, require, wait_until};

/// The shortest times that the standard allows.
const STP: &str = "stp_enable=true other_config:stp-forward-delay=4 other_config:stp-max-age=6";
const RSTP: &str = "rstp_enable=true other_config:rstp-forward-delay=4 other_config:rstp-max-age=6";

/// Each bridge's `next` leads to the following one's `prev`.
fn join(ring: [&Host; 3]) {
    (0..3).for_each(|at| ring[at].connect("next", ring[(at + 1) % 3], "prev", ""));
}

/// Returns its pod, which is 10.0.0.`number`.
fn enter_ring(switch: &Switch, settings: &str, number: u8) -> Host {
    switch.add_bridge("br0", settings);
    let pod = switch.pod("pod", "", &format!("10.0.0.{number}/24"));
    pod.sh("ethtool -K eth0 tx off");
    switch.sh("ovs-vsctl add-port br0 next -- add-port br0 prev -- \
               add-port br0 pod -- set Port pod other_config:rstp-port-admin-edge=true");
    pod
}

/// Sends numbered broadcasts until `is_over`, and shows that none arrives twice.
fn watch_for_loops(from: &Host, to: &Host, mut is_over: impl FnMut() -> bool) {
    let (sender, receiver) =
        (from.enter(|| std::net::UdpSocket::bind("0.0.0.0:0")).unwrap(), Udp::bind(to, 9));
    sender.set_broadcast(true).unwrap();
    let (mut number, mut seen) = (0u32, std::collections::HashSet::new());
    wait_until("the tree to settle", || {
        number += 1;
        sender.send_to(&number.to_ne_bytes(), "10.0.0.255:9").unwrap();
        while let Some(datagram) = receiver.try_receive() {
            assert!(seen.insert(datagram), "a broadcast has looped");
        }
        is_over() && !seen.is_empty()
    });
}

fn reaches(pod: &Host, address: &str) -> bool {
    pod.try_sh(&format!("ping -c 1 -W 0.2 {address}")).is_ok()
}

fn port_status(switch: &Switch, port: &str, keys: [&str; 2]) -> [String; 2] {
    keys.map(|key| switch.sh(&format!("ovs-vsctl --if-exists get Port {port} {key}")))
}

#[test]
fn rstp_with_open_vswitch_heals_and_never_loops() {
    require!();
    let [root, middle, mut last] = [Switch::stock(), Switch::start(), Switch::start()];
    join([&root, &middle, &last]);
    let settings = |priority| format!("{RSTP} other_config:rstp-priority={priority}");
    let pods = [(&root, 1), (&middle, 2), (&last, 3)]
        .map(|(it, at)| enter_ring(it, &settings(4096 * at), at as u8));
    let status = |it: &Switch, port| {
        port_status(it, port, ["rstp_status:rstp_port_role", "rstp_status:rstp_port_state"])
    };
    watch_for_loops(&pods[2], &pods[1], || {
        status(&last, "prev") == ["Alternate", "Discarding"] && reaches(&pods[2], "10.0.0.2")
    });
    let root_id = |it: &Switch| it.sh("ovs-vsctl get Bridge br0 rstp_status:rstp_root_id");
    assert_eq!([&middle, &last].map(root_id), [root_id(&root), root_id(&root)]);
    assert!(last.sh("vswitchctl show").contains("rstp: alternate, discarding"));

    last.take_over("vswitchd --take-over");
    assert_eq!(
        [status(&last, "next"), status(&last, "prev")],
        [["Root", "Forwarding"], ["Alternate", "Discarding"]]
    );
    last.stop();
    last.resume("vswitchd");
    watch_for_loops(&pods[2], &pods[1], || reaches(&pods[2], "10.0.0.2"));

    // The middle bridge has learned the last one's pod by way of the root, and must forget that.
    let mac = pods[2].attribute("eth0", "address");
    pods[1].sh(&format!("ip neighbour replace 10.0.0.3 lladdr {mac} dev eth0 nud permanent"));
    pods[1].sh("ping -c 100 -i 0.002 -q 10.0.0.3");
    assert!(middle.carried() > 0);
    root.sh("ip link set prev down");
    pods[1].await_ping("10.0.0.3");
    assert_eq!(status(&last, "prev"), ["Root", "Forwarding"]);

    root.sh("ip link set prev up");
    watch_for_loops(&pods[2], &pods[1], || {
        status(&last, "prev") == ["Alternate", "Discarding"] && reaches(&pods[2], "10.0.0.1")
    });
}

#[test]
fn stp_and_rstp_with_a_linux_bridge_heal_and_never_loop() {
    require!();
    let (linux, rapid, old) = (Host::new(), Switch::start(), Switch::start());
    join([&rapid, &linux, &old]);
    let middle = linux.pod("pod", "", "10.0.0.2/24");
    linux.sh(
        "ip link add br0 up type bridge stp_state 1 priority 8192 forward_delay 400 max_age 600
              for port in next prev pod; do ip link set $port master br0; done",
    );
    let first = enter_ring(&rapid, &format!("{RSTP} other_config:rstp-priority=4096"), 1);
    let last = enter_ring(&old, STP, 3);
    old.sh("ovs-vsctl set Port next other_config:stp-path-cost=2");
    let status = |port| port_status(&old, port, ["status:stp_role", "status:stp_state"]);
    watch_for_loops(&last, &middle, || {
        status("prev") == ["alternate", "blocking"] && reaches(&last, "10.0.0.2")
    });
    let root = old.sh("ovs-vsctl get Bridge br0 status:stp_designated_root");
    assert_eq!(linux.attribute("br0", "bridge/root_id"), root.trim_matches('"'));
    assert!(root.contains("1000."), "{root}");

    rapid.sh("ip link set prev down");
    watch_for_loops(&last, &first, || {
        status("prev") == ["root", "forwarding"] && reaches(&last, "10.0.0.1")
    });
}
