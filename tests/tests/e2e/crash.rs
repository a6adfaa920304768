//! A daemon that is killed, and a disk that is full.

use vswitch_tests::{Host, Switch, Udp, assert_connected, require};

use crate::two_pods;

on_both_port_types!(nothing_reaches_the_host_or_blocks_the_next_start);

fn nothing_reaches_the_host_or_blocks_the_next_start(port_type: &str) {
    let (mut switch, a, b) = two_pods(port_type);
    switch.add_port("br0", "gw0", "type=internal");
    switch.configure("gw0", "10.0.0.254/24");
    switch.add_port("br0", "tun0", "type=geneve options:remote_ip=192.0.2.1");
    // Linux takes a packet for any of its addresses on any device that the frame is addressed to.
    let mac = switch.attribute("pod-a", "address");
    let (sender, receiver) = (Udp::bind(&a, 0), Udp::bind(&switch, 7));
    for (round, end) in [Switch::kill, Switch::stop, Switch::kill].into_iter().enumerate() {
        end(&mut switch);
        assert!(!switch.sh("ip link show").contains("xdp"), "a program outlived the daemon");
        a.sh(&format!("ip neighbour replace 10.0.0.254 lladdr {mac} dev eth0"));
        sender.send("10.0.0.254:7", b"leaked");
        sender.send("[ff02::1]:7", b"leaked");
        a.sh("ip neighbour delete 10.0.0.254 dev eth0");

        switch.resume("vswitchd");
        let errors = switch.sh("ovs-vsctl --bare --columns=error list Interface");
        assert_eq!(errors.trim(), "", "round {round}");
        a.await_ping("10.0.0.254");
        sender.send("10.0.0.254:7", b"switched");
        assert_eq!(receiver.receive(), b"switched");
    }
    assert_connected(&a, &b, "10.0.0.2");
}

/// The switch's end of an internal port is a device of the host too, and must not answer for it.
#[test]
fn an_internal_port_leads_nowhere_while_the_switch_is_down() {
    require!();
    let mut switch = Switch::start();
    switch.add_bridge("br0", "");
    switch.add_port("br0", "gw0", "type=internal");
    switch.sh("ip address add 10.0.0.254/32 dev lo");
    let (pod, receiver) = (Host::new(), Udp::bind(&switch, 7));
    switch.sh(&format!("ip link set gw0 netns {}", pod.netns()));
    pod.configure("gw0", "10.0.0.1/24");
    let mac = switch.sh("cat /sys/class/net/vsw*/address | sort -u");
    switch.kill();
    for mac in mac.lines().chain(["ff:ff:ff:ff:ff:ff"]) {
        pod.sh(&format!("ip neighbour replace 10.0.0.254 lladdr {mac} dev gw0"));
        Udp::bind(&pod, 0).send("10.0.0.254:7", b"leaked");
    }
    Udp::bind(&switch, 0).send("127.0.0.1:7", b"the first");
    assert_eq!(receiver.receive(), b"the first");
}

const ON_SMALL_DISK: &str = "vswitchd --db small/conf.db";

fn on_small_disk() -> Switch {
    let host = Host::new();
    host.sh("mkdir small; mount -t tmpfs -o size=256k none small");
    let switch = Switch::run(host, ON_SMALL_DISK);
    switch.add_bridge("br0", "");
    switch
}

fn fill_disk(host: &Host) {
    host.try_sh("cat /dev/zero >small/filler").expect_err("the disk is small");
}

/// Sets a key whose value needs more than what is left of the file's last page.
fn set_large(switch: &Switch, key: &str) -> Result<String, String> {
    switch.try_sh(&format!("ovs-vsctl set Bridge br0 external_ids:{key}={}", "x".repeat(9000)))
}

#[test]
fn a_full_disk_fails_the_transaction_and_loses_nothing() {
    require!("ovsdb-tool");
    let mut switch = on_small_disk();
    let keys = |switch: &Switch| switch.sh("ovs-vsctl br-get-external-id br0 | cut -d= -f1");
    set_large(&switch, "before").unwrap();
    fill_disk(&switch);
    let complaint = set_large(&switch, "refused").unwrap_err();
    assert!(complaint.contains("No space left on device"), "{complaint}");
    switch.try_sh("ovs-appctl ovsdb-server/compact").expect_err("there is no room for a copy");
    assert_eq!(keys(&switch), "before");

    // As if the daemon had been killed before it could take back the part that fitted.
    switch.kill();
    switch.try_sh("(echo OVSDB JSON 9000; cat /dev/zero) >>small/conf.db").unwrap_err();
    switch.resume(ON_SMALL_DISK);
    switch.daemon().await_log("cut off an incomplete last record");
    assert_eq!(keys(&switch), "before");

    switch.sh("rm small/filler");
    set_large(&switch, "later").unwrap();
    switch.kill();
    switch.sh("ovsdb-tool show-log small/conf.db");
    switch.resume(ON_SMALL_DISK);
    assert_eq!(keys(&switch), "before\nlater");
}

#[test]
fn a_failure_to_save_the_state_is_loud_and_leaves_no_file() {
    require!();
    let mut switch = on_small_disk();
    switch.stop();
    let mut daemon = switch.spawn(ON_SMALL_DISK);
    daemon.await_log("is serving");
    fill_disk(&switch);
    assert_eq!(daemon.terminate().code(), Some(1));
    daemon.await_log("conf.db.state cannot be saved: No space left on device");
    assert_eq!(switch.sh("ls small"), "conf.db\nfiller");
}
