//! Real traffic across a clean restart.

use vswitch_tests::{Connection, Host, Switch, TcpServer, require, wait_until};

use crate::crash::{LOAD_BALANCER, SERVICE, route_to_service};
use crate::two_pods;

on_both_port_types!(a_transfer_through_dnat_survives_restarts);

fn a_transfer_through_dnat_survives_restarts(port_type: &str) {
    let (mut switch, a, b) = two_pods(port_type);
    switch.sh("ovs-vsctl set-fail-mode br0 secure; ovs-appctl dpctl/ct-enable-tcp-seq-chk");
    switch.add_flows("br0", LOAD_BALANCER);
    route_to_service(&a, &b);
    let _server = TcpServer::start(&b, 8080);
    let [mut idle, mut busy] = [(); 2].map(|()| Connection::open(&a, SERVICE));
    assert_eq!(busy.server, "10.0.0.2");

    busy.busy_during(|| restart(&mut switch));
    switch.sh("ovs-vsctl set Open_vSwitch . other_config:flow-restore-wait=true");
    busy.busy_during(|| restart(&mut switch));
    idle.echo(1 << 20);
    switch.daemon().await_log("restored 2 connections");
    assert_eq!([a.checksum_errors(), b.checksum_errors()], [0, 0]);
}

fn restart(switch: &mut Switch) {
    switch.stop();
    switch.resume("vswitchd");
}

#[test]
fn nothing_listens_on_the_network_unless_it_is_configured() {
    require!("ss");
    let (mut switch, _a, _b) = two_pods("");
    let listening = |host: &Host| host.sh("ss --no-header --all --numeric --tcp --udp --raw");
    switch.add_port("br0", "gw0", "type=internal");
    restart(&mut switch);
    assert_eq!(listening(&switch), "");

    switch.sh("ovs-vsctl set-manager ptcp:6640:127.0.0.1");
    wait_until("the manager", || listening(&switch).contains("127.0.0.1:6640"));
    assert_eq!(listening(&switch).lines().count(), 1);
}

#[test]
fn another_user_can_use_no_socket_or_file() {
    require!();
    let (mut switch, _a, _b) = two_pods("");
    switch.sh("chmod 755 .");
    let refuses = |host: &Host, command: &str| {
        let stranger = format!("setpriv --reuid=65534 --regid=65534 --clear-groups {command}");
        let complaint = host.try_sh(&stranger).unwrap_err();
        assert!(complaint.contains("Permission denied"), "{command}: {complaint}");
    };
    let control = format!("ovs-appctl -t $PWD/ovs-vswitchd.{}.ctl version", switch.daemon().id());
    for command in ["ovs-vsctl show", "ovs-ofctl show unix:br0.mgmt", &control, "cat conf.db"] {
        refuses(&switch, command);
    }
    switch.stop();
    refuses(&switch, "cat conf.db.state");
}
