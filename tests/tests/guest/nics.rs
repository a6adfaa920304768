//! Each NIC as a port of each type, with ordinary and with jumbo frames.

use vswitch_tests::{
    Connection, Host, Switch, TcpServer, assert_connected, kernel_is_at_least, wait_until,
};

use crate::machine::{self, Nic, VIRTIO, VMXNET3};

const AFXDP: &str = "type=afxdp";

macro_rules! on_each_nic {
    ($($module:ident = $nic:ident),+) => {$(
        mod $module {
            use super::*;
            const NIC: Nic = machine::$nic;

            #[test]
            #[ignore = "needs a guest"]
            fn default_type_at_1500() {
                carries_traffic_and_is_given_back(NIC, "", 1500);
            }

            #[test]
            #[ignore = "needs a guest"]
            fn default_type_at_9000() {
                carries_traffic_and_is_given_back(NIC, "", 9000);
            }

            #[test]
            #[ignore = "needs a guest"]
            fn default_type_while_the_mtu_rises() {
                goes_on_while_the_mtu_rises(NIC);
            }

            #[test]
            #[ignore = "needs a guest"]
            fn afxdp_at_1500() {
                carries_traffic_and_is_given_back(NIC, AFXDP, 1500);
            }

            #[test]
            #[ignore = "needs a guest"]
            fn afxdp_at_9000() {
                match kernel_is_at_least([6, 6]) {
                    true => carries_traffic_and_is_given_back(NIC, AFXDP, 9000),
                    false => afxdp_is_refused_for_its_mtu(NIC),
                }
            }
        }
    )+};
}

on_each_nic!(virtio = VIRTIO, e1000e = E1000E, vmxnet3 = VMXNET3);

/// A switch that has the NIC, not yet as a port, and a pod at 10.0.0.1. The neighbour is 10.0.0.2.
struct Site {
    nic: &'static str,
    peer: &'static str,
    switch: Switch,
    pod: Host,
    neighbour: Host,
}

impl Site {
    fn new(nic: Nic, mtu: u32) -> Self {
        nic.reset();
        let switch = Switch::start();
        machine::sh(&format!("ip link set {} netns {} mtu {mtu} up", nic.name, switch.netns()));
        switch.add_bridge("br0", "");
        let pod = switch.pod("pod", &format!("mtu {mtu}"), "10.0.0.1/24 fd00::1/64");
        switch.add_port("br0", "pod", "");
        let neighbour = nic.neighbour(mtu, "10.0.0.2/24 fd00::2/64");
        Self { nic: nic.name, peer: nic.peer, switch, pod, neighbour }
    }

    /// All that the switch may change of the NIC.
    fn settings(&self) -> String {
        self.switch.sh(&format!(
            "ethtool -k {0}
             tc qdisc show dev {0} | cut -d ' ' -f 2
             ip -d link show {0} | grep -o 'xdp\\|promiscuity [0-9]*'",
            self.nic
        ))
    }

    fn attach(&self, port_type: &str) {
        self.switch.add_port("br0", self.nic, port_type);
        self.pod.await_ping("10.0.0.2");
    }

    /// Whatever is lost of one stream must be lost outside the switch.
    fn assert_stream_loses_nothing(&self) {
        let _server = TcpServer::start(&self.neighbour, 80);
        Connection::open(&self.pod, "10.0.0.2:80").echo(6 << 20);
        for reason in ["tx_full", "tx_refused", "rx_too_long", "bad_offload", "over_mtu"] {
            assert_eq!(self.switch.drops(reason), 0, "{reason}");
        }
    }

    fn assert_tags_pass(&self) {
        self.switch.sh("ovs-vsctl set Port pod tag=10");
        self.pod.configure("eth0", "10.10.0.1/24");
        self.neighbour.sh(&format!("ip link add link {} name vlan10 type vlan id 10", self.peer));
        self.neighbour.configure("vlan10", "10.10.0.2/24");
        assert_connected(&self.pod, &self.neighbour, "10.10.0.2");
    }
}

fn carries_traffic_and_is_given_back(nic: Nic, port_type: &str, mtu: u32) {
    let mut site = Site::new(nic, mtu);
    let before = site.settings();
    site.attach(port_type);
    let io = site.switch.interface(site.nic, "status:io");
    let explains = site.switch.interface(site.nic, "status").contains("warning");
    assert!(io.contains(if port_type == AFXDP { "afxdp (" } else { "af_packet" }), "{io}");
    assert_eq!(explains, io.contains("generic"), "{io}");
    println!("{} at MTU {mtu}: {io}", site.nic);

    assert_connected(&site.pod, &site.neighbour, "10.0.0.2");
    assert_connected(&site.neighbour, &site.pod, "fd00::1");
    site.assert_stream_loses_nothing();
    site.assert_tags_pass();

    // Only the device remembers how it was.
    site.switch.kill();
    site.switch.resume("vswitchd");
    site.pod.await_ping("10.10.0.2");
    site.switch.sh(&format!("ovs-vsctl del-port {}", site.nic));
    assert_eq!(site.settings(), before);
    site.switch.configure(site.nic, "10.0.0.3/24");
    site.switch.await_ping("10.0.0.2");
}

fn afxdp_is_refused_for_its_mtu(nic: Nic) {
    let site = Site::new(nic, 9000);
    let before = site.settings();
    let warning = site.switch.sh(&format!("vswitchctl add-port br0 {} {AFXDP} 2>&1", site.nic));
    assert!(warning.contains("the MTU is 9000, and before Linux 6.6"), "{warning}");
    assert_eq!(site.settings(), before);
}

fn goes_on_while_the_mtu_rises(nic: Nic) {
    let site = Site::new(nic, 1500);
    site.attach("");
    site.switch.sh(&format!("ip link set {} mtu 9000; ip link set pod mtu 9000", site.nic));
    wait_until("the new MTU", || site.switch.interface("pod", "mtu") == "9000");
    // QEMU's vmxnet3 loses jumbo frames after this, with no switch involved.
    if nic != VMXNET3 {
        site.pod.sh("ip link set eth0 mtu 9000");
        site.neighbour.sh(&format!("ip link set {} mtu 9000", site.peer));
    }
    assert_connected(&site.pod, &site.neighbour, "10.0.0.2");
}

#[test]
#[ignore = "needs a guest"]
fn what_the_driver_drops_is_counted() {
    let site = Site::new(VIRTIO, 1500);
    site.attach(AFXDP);
    site.neighbour.sh(&format!("ip link set {} mtu 9000", site.peer));
    site.neighbour.sh("! ping -c 3 -i 0.2 -W 1 -s 8000 10.0.0.1");
    let counted = || site.switch.drops("rx_driver") + site.switch.drops("rx_too_long");
    wait_until("three drops", || counted() >= 3);
}
