//! Faucet, with Gauge beside it. Both are slow to start, so each test shows several things.

mod site;

use vswitch_tests::{
    Connection, RawSocket, TcpServer, assert_connected, assert_refused, require, wait_until,
};

use self::site::{FAUCET, GAUGE, Site};
use crate::confine;

#[test]
#[ignore = "needs Faucet: run scripts/interop faucet"]
fn it_switches_filters_routes_and_counts() {
    require!("faucet", "gauge", "curl", "tcpdump");
    let site = Site::start();
    assert_connected(&site.desk, &site.printer, "10.0.1.2");
    the_trunk_reaches_each_vlan_by_its_tag(&site);
    the_acl_blocks_one_service_for_one_port(&site);
    the_vlans_are_routed(&site);
    gauge_reports_the_switchs_counters(&site);
}

#[test]
#[ignore = "needs Faucet: run scripts/interop faucet"]
fn it_recovers_from_a_restart() {
    require!("faucet", "gauge", "curl");
    let mut site = Site::start();
    assert_connected(&site.desk, &site.printer, "10.0.1.2");
    site.assert_controllers_content();

    site.faucet = None;
    wait_until("the switch to notice", || {
        let connected = "ovs-vsctl --bare --columns=target find Controller is_connected=true";
        site.switch.sh(connected) == "ssl:127.0.0.1:6654"
    });
    assert_connected(&site.desk, &site.printer, "10.0.1.2");

    // The server has not been heard from, so only a working controller can find the way to it.
    site.faucet = Some(FAUCET.start(&site.switch));
    site.await_metric(&FAUCET, &["dp_status{"], |up| up == 1.0);
    assert_connected(&site.desk, &site.server, "10.0.2.3");

    for (state, status) in [("down", 0.0), ("up", 1.0)] {
        site.printer.sh(&format!("ip link set eth0 {state}"));
        site.await_metric(&FAUCET, &["port_status{", "port=\"printer\""], |up| up == status);
    }
    assert_connected(&site.desk, &site.printer, "10.0.1.2");
}

/// A tagged ARP request from 02:00:00:00:00:`sender`. The kernel may have no 802.1Q devices.
fn who_has(target: [u8; 4], vlan: u16, sender: u8) -> Vec<u8> {
    let (mac, ip) = ([2, 0, 0, 0, 0, sender], [target[0], target[1], target[2], 100 + sender]);
    let ethernet = [&[0xff; 6][..], &mac, &[0x81, 0], &vlan.to_be_bytes(), &[8, 6]];
    let arp = [&[0, 1, 8, 0, 6, 4, 0, 1][..], &mac, &ip, &[0; 6], &target];
    [ethernet.concat(), arp.concat()].concat()
}

fn the_trunk_reaches_each_vlan_by_its_tag(site: &Site) {
    let capture = confine(&site.trunk, "tcpdump -Z root -i eth0 -Q in -elnt --immediate-mode");
    capture.await_log("listening on");
    let socket = RawSocket::open(&site.trunk, "eth0");
    for (target, vlan, wrong_vlan) in [([10, 0, 1, 2], 100, 200), ([10, 0, 2, 3], 200, 100)] {
        let reply = format!("vlan {vlan}, p 0, ethertype ARP (0x0806), Reply");
        socket.send(&who_has(target, wrong_vlan, 1));
        socket.send(&who_has(target, vlan, 2));
        wait_until(&reply, || {
            let log = capture.log();
            log.lines().any(|line| line.contains("> 02:00:00:00:00:02") && line.contains(&reply))
        });
    }
    assert!(!capture.log().contains("> 02:00:00:00:00:01"), "a request crossed between VLANs");
}

fn the_acl_blocks_one_service_for_one_port(site: &Site) {
    let _servers = [&site.desk, &site.printer].map(|host| TcpServer::start(host, 23));
    assert_refused(&site.desk, "10.0.1.2:23", || site.switch.packets("br0", "", "tp_dst=23"));
    Connection::open(&site.printer, "10.0.1.1:23").echo(1);
}

fn the_vlans_are_routed(site: &Site) {
    for address in ["10.0.2.3", "fd00:2::3"] {
        assert_connected(&site.desk, &site.server, address);
        assert!(site.desk.sh(&format!("ping -c 1 {address}")).contains("ttl=63"), "one hop");
    }
}

fn gauge_reports_the_switchs_counters(site: &Site) {
    let sent = || site.server.attribute("eth0", "statistics/tx_bytes").parse().expect("a counter");
    let before: f64 = sent();
    let received = ["of_port_rx_bytes{", "port=\"server\""];
    // What the host sent before Faucet was in charge counts too, but not what preceded the port.
    site.await_metric(&GAUGE, &received, |bytes| (before - 1000.0..=sent()).contains(&bytes));

    let blocked = site.switch.packets("br0", "", "tp_dst=23") as f64;
    let rule = ["flow_packet_count_port_acl{", "tcp_dst=\"23\""];
    site.await_metric(&GAUGE, &rule, |packets| packets == blocked);
}
