//! Settings that the switch derives, lacks or finds contradictory.

use vswitch_tests::{Host, Switch, require, wait_until};

#[test]
fn internal_ports_follow_the_least_mtu_as_on_open_vswitch() {
    require!();
    for switch in [Switch::start(), Switch::stock()] {
        switch.add_bridge("br0", "");
        switch.add_port("br0", "gw", "type=internal");
        let expect = |mtus: [&str; 2]| {
            wait_until(&format!("{mtus:?}"), || {
                ["br0", "gw"].map(|it| switch.attribute(it, "mtu")) == mtus
            });
        };
        let _pods = [("big", 9000), ("small", 1400)]
            .map(|(name, mtu)| switch.pod(name, &format!("mtu {mtu}"), ""));
        switch.add_port("br0", "big", "");
        switch.add_port("br0", "tun", "type=vxlan options:remote_ip=192.0.2.2");
        expect(["9000", "9000"]);
        switch.add_port("br0", "small", "");
        expect(["1400", "1400"]);
        switch.sh("ip link set small mtu 4000");
        expect(["4000", "4000"]);
        switch.sh("ovs-vsctl set Interface gw mtu_request=8000");
        expect(["4000", "8000"]);
        switch.sh("ovs-vsctl del-port small");
        expect(["8000", "8000"]);
        switch.sh("ovs-vsctl del-port big -- clear Interface gw mtu_request");
        expect(["1500", "1500"]);
    }
}

#[test]
fn an_mtu_that_was_lowered_by_hand_outlasts_a_restart() {
    require!();
    let mut switch = Switch::start();
    switch.add_bridge("br0", "");
    switch.sh("ip link set br0 mtu 1300");
    switch.stop();
    switch.resume("vswitchd");
    let _pod = switch.add_pod("br0", "pod", "", "");
    assert_eq!(switch.attribute("br0", "mtu"), "1300");
}

#[test]
fn a_lost_service_is_a_warning_everywhere_and_an_unsafe_one_an_error() {
    require!("curl");
    let switch = Switch::run(Host::new(), "vswitchd --metrics 127.0.0.1:9310");
    switch.add_bridge("br0", "other_config:mac-table-size=50000 other_config:neutron-note=1");
    let warning = "cfm_mpid is not supported: there is no CFM";
    let output = switch
        .sh("vswitchctl add-port br0 gw type=internal cfm_mpid=1 other_config:net_uuid=x 2>&1");
    assert!(
        output.starts_with(&format!("warning: gw: {warning}")) && output.lines().count() == 1,
        "{output}"
    );
    switch
        .sh("ovs-vsctl set Open_vSwitch . other_config:hw-offload=true other_config:max-idle=1000");

    let shown = switch.sh("vswitchctl show");
    assert!(
        shown.contains(&format!("Interface gw\n                warning: {warning}")),
        "{shown}"
    );
    assert_eq!(shown.matches("warning: ").count(), 2, "{shown}");
    let metrics = switch.sh("curl --silent http://127.0.0.1:9310/metrics");
    assert!(metrics.contains("\nvswitch_config_warnings 2\n"), "{metrics}");
    assert!(
        metrics.contains(r#"vswitch_config_row_warnings{table="Interface",name="gw"} 1"#),
        "{metrics}"
    );
    let log = switch.daemon().log();
    assert!(
        !log.contains("net_uuid") && !log.contains("neutron-note") && !log.contains("max-idle"),
        "{log}"
    );

    let output = switch
        .sh("vswitchctl add-port br0 gpe type=vxlan options:remote_ip=flow options:exts=gpe 2>&1");
    assert!(output.contains("options:exts=gpe is invalid"), "{output}");
    assert_eq!(switch.interface("gpe", "ofport"), "-1");
}

#[test]
fn zone_limits_follow_the_database_and_leave_other_zones_alone() {
    require!();
    let switch = Switch::start();
    switch.sh("ovs-appctl dpctl/ct-set-limits zone=9,limit=90");
    let limits = || switch.sh("ovs-appctl dpctl/ct-get-limits");
    switch.sh(
        r#"ovs-vsctl set Open_vSwitch . other_config:ct-zone-limits='"default=7 zone=5,limit=1"'"#,
    );
    assert_eq!(limits(), "default limit=7\nzone=5,limit=1,count=0\nzone=9,limit=90,count=0");
    switch.sh("ovs-vsctl remove Open_vSwitch . other_config ct-zone-limits");
    assert_eq!(limits(), "default limit=0\nzone=9,limit=90,count=0");
}
