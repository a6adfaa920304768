//! Check, history, trace, drops, capture, top and metrics.

mod capture;
mod check;
mod drops;
mod history;
mod metrics;
mod top;
mod trace;

use etherparse::PacketBuilder;
use serde_json::Value;
use vswitch_tests::{Host, Switch};

/// A secure bridge `br0` with the dummy ports `p1` to `p3`, and `flows`.
fn dummies(flags: &str, flows: &str) -> Switch {
    let switch = Switch::run(Host::new(), &format!("vswitchd --enable-dummy {flags}"));
    switch.add_bridge("br0", "datapath_type=dummy fail_mode=secure");
    for number in 1..=3 {
        switch.add_port(
            "br0",
            &format!("p{number}"),
            &format!("type=dummy ofport_request={number}"),
        );
    }
    switch.add_flows("br0", flows);
    switch
}

/// A datagram from 10.0.0.1 to port 53 of 10.0.0.2.
fn datagram(source_port: u16) -> Vec<u8> {
    let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
    let mut frame = Vec::new();
    let builder = ethernet.ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64).udp(source_port, 53);
    builder.write(&mut frame, &[0; 18]).unwrap();
    frame
}

fn udp(source_port: u16) -> String {
    hex(&datagram(source_port))
}

fn hex(frame: &[u8]) -> String {
    frame.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns once the switch has dealt with a datagram from each of the ports.
fn receive(switch: &Switch, port: &str, source_ports: impl IntoIterator<Item = u16>) {
    let frames: Vec<_> = source_ports.into_iter().map(udp).collect();
    switch.sh(&format!("ovs-appctl netdev-dummy/receive {port} {}", frames.join(" ")));
}

#[track_caller]
fn json(switch: &Switch, command: &str) -> Value {
    serde_json::from_str(&switch.sh(&format!("vswitchctl --json {command}"))).unwrap()
}

/// Gives `br0` a tunnel `tun0` with key 5 to 192.0.2.2, through the host's stack. Returns the far
/// end, which is the kernel's and has 10.0.0.9.
fn add_tunnel(switch: &Switch) -> Host {
    let peer = switch.pod("uplink", "", "192.0.2.2/24");
    switch.configure("uplink", "192.0.2.1/24");
    switch.add_port("br0", "tun0", "type=vxlan options:remote_ip=192.0.2.2 options:key=5");
    peer.sh("ip link add vx type vxlan id 5 remote 192.0.2.1 dstport 4789");
    peer.configure("vx", "10.0.0.9/24");
    peer
}

/// Joins `br0`, by its port `to-br1`, to a new learning bridge `br1`.
fn add_patched_bridge(switch: &Switch) {
    switch.add_bridge("br1", "");
    switch.sh(
        "ovs-vsctl add-port br0 to-br1 -- set Interface to-br1 type=patch options:peer=to-br0 \
               -- add-port br1 to-br0 -- set Interface to-br0 type=patch options:peer=to-br1",
    );
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
