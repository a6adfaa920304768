//! OVN on three chassis. A machine at 10.0.NET.N is on the logical switch `netNET` and on `hvN`.

mod cloud;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::TcpStream;

use vswitch_tests::{
    Connection, Host, TIMEOUT, TcpServer, assert_connected, assert_refused, require, wait_until,
};

use self::cloud::{Cloud, PUBLIC_ADDRESS};
use crate::confine;

/// Enough for a transfer to reach frames of 64 KiB.
const BULK: usize = 1 << 20;

/// Waits until a `ping` with these arguments reports an ICMP error.
#[track_caller]
fn await_ping_error(host: &Host, arguments: &str, error: &str) {
    let ping = format!("ping -c 1 -W 1 {arguments} 2>&1 || true");
    wait_until(error, || host.sh(&ping).contains(error));
}

#[test]
#[ignore = "needs OVN: run scripts/interop ovn"]
fn switches_and_a_router_span_geneve_tunnels() {
    require!("ovn-controller", "ovn-northd");
    let cloud = Cloud::start();
    let client = cloud.boot(1, 1);
    for (net, n) in [(1, 2), (2, 1), (2, 3)] {
        let server = cloud.boot(net, n);
        assert_connected(&client, &server, &format!("10.0.{net}.{n}"));
        assert_connected(&client, &server, &format!("fd00:{net}::{n}"));
    }
    for n in [2, 3] {
        assert!(cloud.hv(n).received_bytes("eth0") > BULK as u64, "the underlay carried it");
    }

    client.await_ping("10.0.1.254");
    client.await_ping("fd00:1::254");
    await_ping_error(&client, "-t 1 10.0.2.3", "Time to live exceeded");
}

#[test]
#[ignore = "needs OVN: run scripts/interop ovn"]
fn stateful_acls_allow_drop_and_reject() {
    require!("ovn-controller", "ovn-northd");
    let cloud = Cloud::start();
    let (client, server) = (cloud.boot(1, 1), cloud.boot(2, 2));
    let _servers = [80, 81, 82].map(|port| TcpServer::start(&server, port));
    let _on_client = TcpServer::start(&client, 80);
    Connection::open(&client, "10.0.2.2:81").echo(1);
    Connection::open(&server, "10.0.1.1:80").echo(1);

    // No rule lets the server send, so its replies pass only as part of a connection.
    cloud.configure(
        "meter-add log drop 100 pktps
         acl-add net2 to-lport 3 'tcp.dst == 80' allow-related
         acl-add net2 to-lport 2 'tcp.dst == 82' reject
         --meter=log --name=inbound acl-add net2 to-lport 1 'outport == \"vm2-2\" && ip' drop
         --meter=log --name=outbound acl-add net2 from-lport 1 'inport == \"vm2-2\" && ip' drop",
    );
    let logged = |rule: &str, port: u16| {
        let (rule, port) = (format!("name=\"{rule}\", verdict=drop"), format!("tp_dst={port},"));
        let log = cloud.chassis[1].controller.log();
        log.lines().filter(|line| line.contains(&rule) && line.contains(&port)).count() as u64
    };
    Connection::open(&client, "10.0.2.2:80").echo(BULK);
    Connection::open(&client, "[fd00:2::2]:80").echo(BULK);
    assert_refused(&client, "10.0.2.2:81", || logged("inbound", 81));
    assert_refused(&server, "10.0.1.1:80", || logged("outbound", 80));

    let rejected = "10.0.2.2:82".parse().expect("an address and a port");
    let outcome = client.enter(|| TcpStream::connect_timeout(&rejected, TIMEOUT));
    assert_eq!(outcome.expect_err("OVN resets it").kind(), ErrorKind::ConnectionRefused);
}

#[test]
#[ignore = "needs OVN: run scripts/interop ovn"]
fn a_load_balancer_spreads_connections() {
    require!("ovn-controller", "ovn-northd");
    let cloud = Cloud::start();
    let (client, backends) = (cloud.boot(1, 1), [cloud.boot(2, 2), cloud.boot(2, 3)]);
    let _servers = backends.each_ref().map(|backend| TcpServer::start(backend, 8080));
    cloud.configure(
        "lb-add web 10.96.0.1:80 10.0.2.2:8080,10.0.2.3:8080 tcp
         ls-lb-add net1 web
         ls-lb-add net2 web",
    );

    // A backend that is sent to itself sees the virtual address as its client.
    for (host, expected) in [
        (&client, ["10.0.1.1 to 10.0.2.2", "10.0.1.1 to 10.0.2.3"]),
        (&backends[0], ["10.0.2.2 to 10.0.2.3", "10.96.0.1 to 10.0.2.2"]),
    ] {
        let mut seen = BTreeSet::new();
        wait_until("both backends to be chosen", || {
            let mut connection = Connection::open(host, "10.96.0.1:80");
            connection.echo(BULK);
            seen.insert(format!("{} to {}", connection.client, connection.server));
            seen.len() == 2
        });
        assert_eq!(Vec::from_iter(seen), expected);
    }

    let mut survivor = Connection::open(&client, "10.96.0.1:80");
    let other = if survivor.server == "10.0.2.2" { "10.0.2.3" } else { "10.0.2.2" };
    let both_and_more = format!("10.0.2.2:8080,10.0.2.3:8080,{other}:8081");
    survivor.busy_during(|| {
        cloud.configure(&format!("--may-exist lb-add web 10.96.0.1:80 {both_and_more} tcp"));
    });
    cloud.configure(&format!("--may-exist lb-add web 10.96.0.1:80 {other}:8080 tcp"));
    for _ in 0..10 {
        assert_eq!(Connection::open(&client, "10.96.0.1:80").server, other);
    }
}

#[test]
#[ignore = "needs OVN: run scripts/interop ovn"]
fn a_dhcp_client_gets_a_lease_that_works() {
    require!("ovn-controller", "ovn-northd", "udhcpc");
    let cloud = Cloud::start();
    let (client, server) = (cloud.plug(1, 1), cloud.boot(2, 2));
    cloud.configure(
        "--id=@lease create DHCP_Options cidr=10.0.1.0/24 options:router=10.0.1.254 \
             options:server_id=10.0.1.254 options:server_mac='\"02:00:00:00:01:fe\"' \
             options:lease_time=3600 options:mtu=1400
         set Logical_Switch_Port vm1-1 dhcpv4_options=@lease",
    );

    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/ovn/udhcpc.sh");
    let mut udhcpc = confine(&client, &format!("udhcpc -f -q -i eth0 -O mtu --script '{script}'"));
    assert!(udhcpc.await_exit().success());
    assert!(client.sh("ip address show eth0").contains("inet 10.0.1.1/24"));
    assert_eq!(client.attribute("eth0", "mtu"), "1400");
    assert_connected(&client, &server, "10.0.2.2");
}

#[test]
#[ignore = "needs OVN: run scripts/interop ovn"]
fn a_gateway_translates_addresses() {
    require!("ovn-controller", "ovn-northd");
    let cloud = Cloud::start();
    let (on_gateway, elsewhere) = (cloud.boot(1, 1), cloud.boot(2, 3));
    let outside = cloud.connect_outside(&[1]);
    let _server = TcpServer::start(&outside, 80);
    for vm in [&on_gateway, &elsewhere] {
        vm.await_ping("203.0.113.1");
        let mut connection = Connection::open(vm, "203.0.113.1:80");
        assert_eq!(connection.client, PUBLIC_ADDRESS);
        connection.echo(BULK);
    }

    cloud.configure(
        "lr-nat-add router dnat_and_snat 203.0.113.3 10.0.2.3
         set Logical_Router_Port to-public options:gateway_mtu=1400",
    );
    assert_eq!(Connection::open(&elsewhere, "203.0.113.1:80").client, "203.0.113.3");
    await_ping_error(&outside, "-M do -s 1472 203.0.113.3", "mtu = 1400");
    let _floating = TcpServer::start(&elsewhere, 80);
    Connection::open(&outside, "203.0.113.3:80").echo(BULK);
}

#[test]
#[ignore = "needs OVN: run scripts/interop ovn"]
fn bfd_moves_the_gateway_and_brings_it_back() {
    require!("ovn-controller", "ovn-northd");
    let cloud = Cloud::start();
    let vm = cloud.boot(1, 3);
    let outside = cloud.connect_outside(&[1, 2]);
    let _server = TcpServer::start(&outside, 80);
    let await_bfd = |state: &str| {
        let tunnel = "ovn-hv1-0";
        cloud.hv(3).sh(&format!("ovs-vsctl wait-until Interface {tunnel} bfd_status:state={state}"))
    };
    let assert_leaves_by = |n| {
        cloud.await_gateway(n);
        vm.await_ping("203.0.113.1");
        let uplink = format!("hv{n}");
        let before = outside.received_bytes(&uplink);
        let mut connection = Connection::open(&vm, "203.0.113.1:80");
        assert_eq!(connection.client, PUBLIC_ADDRESS);
        connection.echo(BULK);
        assert!(outside.received_bytes(&uplink) - before > BULK as u64, "{uplink} carried it");
    };
    await_bfd("up");
    assert_leaves_by(1);

    // The link keeps its carrier, and the chassis its database, so only BFD can notice.
    cloud.central.sh("ip link set hv1 nomaster");
    await_bfd("down");
    assert_leaves_by(2);

    cloud.central.sh("ip link set hv1 master underlay");
    await_bfd("up");
    assert_leaves_by(1);
}

#[test]
#[ignore = "needs OVN: run scripts/interop ovn"]
fn a_chassis_recovers_from_a_restart_of_either_program() {
    require!("ovn-controller", "ovn-northd");
    let mut cloud = Cloud::start();
    let (client, server) = (cloud.boot(1, 1), cloud.boot(2, 2));
    cloud.configure("acl-add net1 from-lport 1 ip allow-related");
    let _server = TcpServer::start(&server, 80);

    Connection::open(&client, "10.0.2.2:80").busy_during(|| {
        cloud.chassis[0].restart_controller();
        cloud.configure("sync");
    });

    cloud.chassis[0].switch.stop();
    cloud.chassis[0].switch.resume("vswitchd");
    assert_connected(&client, &server, "10.0.2.2");
}
