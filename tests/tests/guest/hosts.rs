//! The tools that set a host's network up, by the guide. The suite reboots between the two halves.

use vswitch_tests::documented;

use crate::machine::sh;

fn guide(text: &str) -> String {
    documented("docs/guides/hosts.md", text)
}

mod before_boot {
    use std::fs;

    use super::{guide, sh};

    #[test]
    #[ignore = "needs a guest"]
    fn the_bridges_are_configured() {
        fs::write("/etc/netplan/50-bridge.yaml", guide("network:")).unwrap();
        fs::write("/etc/network/interfaces", guide("ovs_type")).unwrap();
        sh("netplan apply; ovs-vsctl br-exists br0");
        sh("ovs-vsctl add-br br2
            for port in lasting passing; do ovs-vsctl add-port br2 $port -- set Interface $port type=internal; done
            ovs-vsctl set Port passing other_config:transient=true
            ovs-vsctl get Open_vSwitch . external_ids:system-id >/root/system-id
            systemctl restart vswitch");
        assert_eq!(sh("ovs-vsctl list-ports br2"), "lasting\npassing");
        // The next boot must make it, and not the database.
        sh("ovs-vsctl del-br br0");
    }
}

mod after_boot {
    use std::fs;
    use std::time::{Duration, Instant};

    use vswitch_tests::{Host, Udp, wait_until};

    use super::{guide, sh};
    use crate::machine::{E1000E, VIRTIO, VMXNET3, try_sh};

    #[test]
    #[ignore = "needs a guest"]
    fn the_host_has_its_identity_and_no_transient_port() {
        let id = |key| sh(&format!("ovs-vsctl get Open_vSwitch . external_ids:{key}"));
        assert_eq!(id("system-id"), sh("cat /root/system-id"));
        assert_eq!(id("rundir"), r#""/run/openvswitch""#);
        wait_until("the name", || {
            try_sh("ovs-vsctl get Open_vSwitch . external_ids:hostname").is_ok()
        });
        assert_eq!(id("hostname"), "guest");
        assert_eq!(sh("ovs-vsctl list-ports br2"), "lasting");
    }

    #[test]
    #[ignore = "needs a guest"]
    fn netplan_has_made_its_bridge_and_removes_it() {
        E1000E.neighbour(1500, "192.0.2.2/24").await_ping("192.0.2.1");
        sh("rm /etc/netplan/50-bridge.yaml; netplan apply");
        try_sh("ovs-vsctl br-exists br0 || ip link show br0").expect_err("the bridge is gone");
    }

    #[test]
    #[ignore = "needs a guest"]
    fn ifupdown_has_made_its_bridge_and_removes_it() {
        let neighbour = VMXNET3.neighbour(1500, "");
        neighbour.sh(&format!("ip link add name vlan10 link {} type vlan id 10", VMXNET3.peer));
        neighbour.configure("vlan10", "198.51.100.2/24");
        neighbour.await_ping("198.51.100.1");
        sh("ifdown br1");
        try_sh("ovs-vsctl br-exists br1 || ip link show vlan10").expect_err("the bridge is gone");

        let bond = "iface br1 inet manual\n ovs_type OVSBridge\n ovs_ports bond0\n\
            allow-br1 bond0\niface bond0 inet manual\n ovs_bridge br1\n ovs_type OVSBond\n ovs_bonds left right\n";
        fs::write("/etc/network/interfaces", bond).unwrap();
        sh("for name in left right; do ip link add name $name type veth; done; ifup br1");
        sh("ovs-appctl bond/show bond0; ifdown br1; ip link del left; ip link del right");
    }

    #[test]
    #[ignore = "needs a guest"]
    fn libvirt_puts_a_machine_in_its_vlan() {
        let [inside, outside] = [42, 43].map(|vlan| {
            let host = Host::new();
            sh(&format!(
                "ip link add name vlan{vlan} up type veth peer eth0 netns {}
                 ovs-vsctl add-port br2 vlan{vlan} tag={vlan}",
                host.netns()
            ));
            host.configure("eth0", "10.0.0.1/24");
            (Udp::bind(&host, 67), host)
        });
        let domain = format!(
            "<domain type='qemu'><name>vm</name><memory unit='MiB'>128</memory>
             <os><type>hvm</type><boot dev='network'/></os><devices>{}</devices></domain>",
            guide("<interface")
        );
        fs::write("/root/vm.xml", domain).unwrap();
        sh("systemctl start libvirtd; virsh create /root/vm.xml");
        assert_eq!(sh("ovs-vsctl get Port vnet0 tag -- get Interface vnet0 error"), "42\n[]");

        // The machine has no disk, so its firmware asks for an address. It runs in two emulators.
        let deadline = Instant::now() + Duration::from_secs(600);
        while inside.0.try_receive().is_none() {
            assert!(Instant::now() < deadline, "the machine sent no DHCP request");
            std::thread::sleep(Duration::from_secs(1));
        }
        assert_eq!(outside.0.try_receive(), None);
        sh("virsh destroy vm; ovs-vsctl del-port vlan42 -- del-port vlan43");
        assert_eq!(sh("ovs-vsctl list-ports br2"), "lasting");
    }

    #[test]
    #[ignore = "needs a guest"]
    fn containerd_attaches_a_container_with_the_chained_plugins() {
        sh("mkdir -p /etc/cni/net.d /opt/cni /root/box/usr; ln -s /usr/lib/cni /opt/cni/bin
            for folder in bin lib lib64; do ln -s usr/$folder /root/box/$folder; done");
        let list = vswitch_tests::documented("docs/guides/cni.md", "portmap").replace("br0", "br4");
        fs::write("/etc/cni/net.d/10-pods.conflist", list).unwrap();
        sh("ovs-vsctl add-br br4; ip address add 10.22.0.1/24 dev br4; ip link set br4 up
            systemctl start containerd
            ctr run --rm --cni --mount type=bind,src=/usr,dst=/usr,options=rbind:ro --rootfs /root/box \
                box /bin/ping -c 1 -w 60 10.22.0.1
            systemctl stop containerd");
        assert_eq!(sh("ovs-vsctl list-ports br4 -- del-br br4"), "");
    }

    #[test]
    #[ignore = "needs a guest"]
    fn network_manager_gives_an_internal_port_an_address() {
        sh(&format!("systemctl start NetworkManager; ip link set {} up", VIRTIO.name));
        sh(&guide("nmcli"));
        VIRTIO.neighbour(1500, "203.0.113.2/24").await_ping("203.0.113.1");
        sh("nmcli connection delete br3; ovs-vsctl del-br br3; systemctl stop NetworkManager");
    }

    #[test]
    #[ignore = "needs a guest"]
    fn the_unit_that_netplan_needs_outlasts_a_crash_and_gives_way_to_open_vswitch() {
        let stand_in =
            || sh("systemctl show --value --property ActiveState,InvocationID ovsdb-server");
        let before = stand_in();
        assert!(before.lines().any(|line| line == "active"), "{before}");
        sh(
            "systemctl reload vswitch; systemctl restart vswitch; systemctl kill --signal KILL vswitch",
        );
        sh("ovs-vsctl --retry show");
        assert_eq!(stand_in(), before);

        sh(
            "ovs-appctl exit --cleanup; systemctl disable --now vswitch; systemctl enable --now openvswitch-switch",
        );
        assert_ne!(sh("ovs-vsctl get Open_vSwitch . system_type"), "vswitch");
        sh("systemctl disable --now openvswitch-switch; systemctl enable --now vswitch");
        assert_eq!(sh("ovs-vsctl get Open_vSwitch . system_type"), "vswitch");
        wait_until("the stand-in", || try_sh("systemctl is-active ovsdb-server").is_ok());
    }
}
