//! Moving from Open vSwitch's kernel datapath and back, by the guide, with the host's only address on the bridge.

use vswitch_tests::{Host, Udp, documented, firewall};

use crate::machine::{VIRTIO, sh, try_sh};

/// Leaves the guest with vswitch and no bridge.
struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        let tidying = "ovs-vsctl --if-exists del-br br0 -- --if-exists del-br br1; ip link del pod
            systemctl disable --now openvswitch-switch; systemctl enable vswitch; systemctl restart vswitch
            ovs-vsctl --if-exists del-br br0 -- --if-exists del-br br1";
        try_sh(&format!("set +e; {tidying}")).ok();
    }
}

#[test]
#[ignore = "needs a guest"]
fn a_host_moves_goes_back_by_itself_and_goes_back_when_asked() {
    VIRTIO.reset();
    let (gateway, pod, _guard) = (VIRTIO.neighbour(1500, "10.0.0.254/24"), Host::new(), Guard);
    sh(&format!(
        "systemctl disable --now vswitch; systemctl stop ovsdb-server; systemctl enable --now openvswitch-switch
         ip link add name pod up type veth peer eth0 netns {1}; ip link set {0} up
         ovs-vsctl add-br br0 -- add-port br0 {0} -- add-port br0 pod",
        VIRTIO.name,
        pod.netns()
    ));
    pod.configure("eth0", "10.0.0.2/24");
    sh(firewall::SET_UP);
    gateway.await_ping("10.0.0.2");
    gateway.sh(&format!("ip neighbour change 10.0.0.2 dev {} nud permanent", VIRTIO.peer));
    let (state, target) = (sh(firewall::STATE), Udp::bind(&pod, 7));
    gateway.write(
        "forbidden",
        "while :; do echo forbidden >/dev/udp/10.0.0.2/7; read -t 0.005 <> <(:); done",
    );
    let mut sender = gateway.spawn("bash forbidden");

    let assert_runs = |unit: &str, other: &str| {
        assert_eq!(
            sh(&format!(
                "systemctl is-active {unit} ovsdb-server; systemctl is-enabled {unit} {other} | cat"
            )),
            "active\nactive\nenabled\ndisabled"
        );
        assert_eq!(
            try_sh("ip link show ovs-system").is_ok(),
            unit != "vswitch",
            "the kernel's datapath"
        );
        sh("ping -c 1 -w 30 10.0.0.254");
        gateway.await_ping("10.0.0.2");
        assert_eq!(sh(firewall::STATE), state);
        assert_eq!(target.try_receive(), None);
    };
    assert_runs("openvswitch-switch", "vswitch");
    let guide = |text| documented("docs/guides/migrating.md", text);

    sh(
        "cp /etc/default/vswitch /run/defaults; echo VSWITCHD_OPTIONS=--nonsense >/etc/default/vswitch",
    );
    let failed = try_sh("vswitchctl migrate");
    sh("mv /run/defaults /etc/default/vswitch");
    assert!(
        failed.as_ref().is_err_and(|it| it.contains("gone back to Open vSwitch")),
        "{failed:?}"
    );
    assert_runs("openvswitch-switch", "vswitch");

    sh(&guide("vswitchctl migrate\n"));
    assert_runs("vswitch", "openvswitch-switch");
    sh(&guide("vswitchctl migrate --back"));
    assert_runs("openvswitch-switch", "vswitch");

    // The same datagrams pass once the flow is gone.
    sender.assert_running();
    sh("ovs-ofctl del-flows br0 udp");
    assert_eq!(target.receive(), b"forbidden\n");
}
