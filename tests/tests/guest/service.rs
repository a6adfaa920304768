//! The installed package under systemd and udev.

use std::thread;

use vswitch_tests::{assert_connected, documented, wait_until};

use crate::machine::{E1000E, sh, try_sh};

/// The service, without bridges when a test starts and ends.
struct Service;

impl Service {
    fn start() -> Self {
        sh("systemctl start vswitch");
        Self
    }

    fn process_id(&self) -> String {
        sh("systemctl show --value --property MainPID vswitch")
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        try_sh("ovs-vsctl --if-exists del-br br0; ip -all netns delete").ok();
    }
}

#[test]
#[ignore = "needs a guest"]
fn the_readmes_steps_work_and_drop_nothing() {
    let _service = Service::start();
    let output = sh(&documented("README.md", "ip netns add"));
    assert!(output.contains(" 0% packet loss"), "{output}");
    assert_eq!(sh("ovs-appctl dpctl/show-drops"), "");
    assert!(!sh("vswitchctl show").contains("warning"));

    sh("systemctl restart vswitch; ip netns exec host1 ping -c 1 -w 30 10.0.0.2");
    assert!(sh("vswitchctl dump-flows br0").contains("tp_dst=23"));
}

#[test]
#[ignore = "needs a guest"]
fn a_reload_and_an_upgrade_replace_the_daemon_and_lose_no_packet() {
    let service = Service::start();
    sh(&documented("README.md", "ip netns add"));
    let restarts = || sh("systemctl show --value --property NRestarts,InvocationID vswitch");
    let before = restarts();
    // Each ping is a new flow, which only a daemon can forward.
    let pings = "touch /run/pinging; while [ -e /run/pinging ]; do ip netns exec host1 ping -qc 1 -W 20 10.0.0.2 || exit; done";
    thread::scope(|scope| {
        let pinger = scope.spawn(|| try_sh(pings));
        let replaced = [
            "systemctl reload vswitch",
            "dpkg --install /share/vswitch_*.deb",
            "systemctl reload vswitch",
        ]
        .map(|command| {
            let old = service.process_id();
            try_sh(command).map(|_| service.process_id() != old)
        });
        sh("rm /run/pinging");
        pinger.join().unwrap().unwrap();
        assert_eq!(replaced, [Ok(true), Ok(true), Ok(true)]);
    });
    assert_eq!(restarts(), before);
    assert_eq!(service.process_id(), sh("cat /run/openvswitch/ovs-vswitchd.pid"));

    // A successor that cannot start leaves the service as it was.
    let old = service.process_id();
    sh(
        "cp /etc/default/vswitch /run/defaults; echo VSWITCHD_OPTIONS=--nonsense >/etc/default/vswitch",
    );
    let failed = try_sh("systemctl reload vswitch");
    sh("mv /run/defaults /etc/default/vswitch");
    assert!(failed.is_err() && service.process_id() == old);

    sh(&format!("kill -KILL {old}; ip netns exec host1 ping -c 1 -w 60 10.0.0.2"));
    wait_until("the flows", || try_sh("vswitchctl dump-flows br0 | grep tp_dst=23").is_ok());
}

#[test]
#[ignore = "needs a guest"]
fn udev_leaves_the_addresses_of_internal_ports_alone() {
    let _service = Service::start();
    let mac = |n| format!("02:00:00:00:01:{n:02x}");
    let port = |n| {
        format!("-- add-port br0 in{n} -- set Interface in{n} type=internal mac='\"{}\"' ", mac(n))
    };
    sh(&format!("ovs-vsctl add-br br0 {}; udevadm settle", (0..12).map(port).collect::<String>()));
    for n in 0..12 {
        assert_eq!(sh(&format!("cat /sys/class/net/in{n}/address")), mac(n));
    }
    let bridge = sh("cat /sys/class/net/br0/address").replace(':', "");
    assert!(sh("ovs-vsctl get Bridge br0 datapath_id").contains(&bridge));
}

#[test]
#[ignore = "needs a guest"]
fn systemd_never_gives_the_switch_up() {
    let service = Service::start();
    // Each start then fails at once, and systemd's default limit is five in ten seconds.
    sh("mkdir -p /run/systemd/system/vswitch.service.d
        printf '[Service]\\nRestartSec=0.1\\nExecStartPre=test ! -e /run/broken' \
            >/run/systemd/system/vswitch.service.d/test.conf
        touch /run/broken
        systemctl daemon-reload");
    sh(&format!("kill -KILL {}", service.process_id()));
    let restarts = || sh("systemctl show --value --property NRestarts vswitch").parse::<u32>();
    wait_until("ten failures", || restarts().unwrap() > 10);
    sh("rm -r /run/broken /run/systemd/system/vswitch.service.d; systemctl daemon-reload");
    wait_until("the switch", || try_sh("systemctl is-active vswitch").is_ok());
}

#[test]
#[ignore = "needs a guest"]
fn removing_the_package_gives_the_host_its_devices_back() {
    E1000E.reset();
    let (_service, nic) = (Service::start(), E1000E.name);
    let neighbour = E1000E.neighbour(1500, "10.0.0.2/24");
    sh(&format!("ip address add 10.0.0.1/24 dev {nic}; ip link set {nic} up"));
    sh("ip netns add pod; ip link add name pod up type veth peer eth0 netns pod");
    neighbour.await_ping("10.0.0.1");
    let host = || sh(&format!("ethtool -k {nic}; tc qdisc; nft list ruleset; ls /sys/class/net"));
    // A daemon that has had a veth keeps the shortcut's device until it stops.
    sh("systemctl restart vswitch");
    let before = host();
    assert!(!before.contains("vsr"), "{before}");

    sh("vswitchctl add-br br0; vswitchctl add-port br0 pod");
    let warning = sh(&format!("vswitchctl add-port br0 {nic} type=afxdp 2>&1"));
    assert!(warning.contains("the host cannot use its address 10.0.0.1/24"), "{warning}");
    sh("apt-get remove --yes vswitch");
    let after = host();
    neighbour.await_ping("10.0.0.1");
    sh("dpkg --install /share/vswitch_*.deb");
    assert_eq!(after, before);

    // The database was kept.
    sh(&format!(
        "ip address flush dev {nic}; ip netns exec pod sh -c 'ip address add 10.0.0.3/24 dev eth0; ip link set eth0 up'"
    ));
    neighbour.await_ping("10.0.0.3");
    let pod = vswitch_tests::Host::new();
    sh(&format!("ip -n pod link set eth0 netns {}", pod.netns()));
    pod.configure("eth0", "10.0.0.3/24");
    assert_connected(&pod, &neighbour, "10.0.0.2");
}
