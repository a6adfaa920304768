//! Bonds and GRE, with the kernel's own devices at the other end.

use vswitch_tests::{Connection, Host, Switch, TcpServer, assert_connected, wait_until};

#[test]
#[ignore = "needs a guest"]
fn lacp_aggregates_with_linux_bonding() {
    for (ours, rate) in
        [("lacp=active other_config:lacp-time=fast", "slow"), ("lacp=passive", "fast")]
    {
        let (switch, peer) = (Switch::start(), Host::new());
        switch.add_bridge("br0", "");
        let pod = switch.add_pod("br0", "pod", "", "10.0.0.1/24");
        ["eth1", "eth2"].iter().for_each(|link| switch.connect(link, &peer, link, ""));
        peer.sh(&format!(
            "ip link add bond0 type bond mode 802.3ad miimon 100 lacp_rate {rate} xmit_hash_policy layer3+4
             for link in eth1 eth2; do ip link set $link down; ip link set $link master bond0; done"
        ));
        peer.configure("bond0", "10.0.0.2/24");
        switch.sh(&format!("ovs-vsctl add-bond br0 bond0 eth1 eth2 bond_mode=balance-tcp {ours}"));
        let await_members = |count: usize| {
            wait_until(&format!("{count} members at both ends"), || {
                let enabled = switch.sh("ovs-appctl bond/show").matches(": enabled\n").count();
                let theirs = peer.sh("ip -d link show master bond0 up");
                let theirs = theirs.matches("distributing> ad_partner").count();
                [enabled, theirs].iter().all(|&it| it >= count) && enabled == count
            });
        };
        await_members(2);
        assert_connected(&pod, &peer, "10.0.0.2");

        let _server = TcpServer::start(&peer, 80);
        let mut connections =
            Vec::from_iter((0..24).map(|_| Connection::open(&pod, "10.0.0.2:80")));
        let counters = || {
            [&*switch, &peer]
                .map(|end| ["eth1", "eth2"].map(|link| end.received_bytes(link)))
                .concat()
        };
        let before = counters();
        connections.iter_mut().for_each(|it| it.echo(50_000));
        assert!(counters().iter().zip(before).all(|(after, before)| after - before > 50_000));

        switch.sh("ip link set eth1 down");
        await_members(1);
        connections.iter_mut().for_each(|it| it.echo(50_000));
    }
}

#[test]
#[ignore = "needs a guest"]
fn gre_is_understood_by_the_kernels_devices() {
    let addresses = "192.0.2.1/24 2001:db8::1/64";
    for through_bridge in [false, true] {
        let switch = Switch::start();
        let peer = switch.pod("eth0", "", "192.0.2.2/24 2001:db8::2/64");
        if through_bridge {
            switch.add_bridge("br-phy", "");
            switch.add_port("br-phy", "eth0", "");
        }
        switch.configure(if through_bridge { "br-phy" } else { "eth0" }, addresses);
        switch.add_bridge("br0", "");
        let pod = switch.pod("pod", "mtu 1400", "10.0.0.1/24");
        switch.add_port("br0", "pod", "");
        for (ours, theirs, network) in [
            ("type=gre", "gretap", "192.0.2."),
            (
                "type=gre options:key=0xfedcba98 options:csum=true",
                "gretap key 0xfedcba98 csum",
                "192.0.2.",
            ),
            (
                "type=ip6gre options:in_key=1 options:out_key=2",
                "ip6gretap okey 1 ikey 2 oseq",
                "2001:db8::",
            ),
            ("type=ip6gre options:csum=true", "ip6gretap csum", "2001:db8::"),
        ] {
            peer.await_ping(&format!("{network}1"));
            switch.add_port("br0", "tun0", &format!("{ours} options:remote_ip='\"{network}2\"'"));
            peer.sh(&format!(
                "ip link add name tunnel address 02:00:00:00:00:02 mtu 1400 type {theirs} local {network}2 remote {network}1"
            ));
            peer.configure("tunnel", "10.0.0.2/24");
            assert_connected(&pod, &peer, "10.0.0.2");
            assert_eq!(peer.attribute("tunnel", "statistics/rx_errors"), "0", "{ours}");
            assert_eq!(
                switch.drops("bad_tunnel_header") + switch.drops("bad_offload"),
                0,
                "{ours}"
            );
            peer.sh("ip link delete tunnel");
            switch.sh("ovs-vsctl del-port tun0");
        }
    }
}
