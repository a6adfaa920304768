//! A daemon that is killed, and a disk that is full.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use vswitch_tests::{
    Connection, Host, Switch, TcpServer, Udp, assert_connected, noise, require, rounds, wait_until,
};

use crate::two_pods;

pub const SERVICE: &str = "10.0.0.100:80";
/// Only a SYN opens a connection, and only one whose mark and label are right gets an answer.
/// A repeated SYN is still new, but comes to table 1 translated, so it has a flow of its own.
pub const LOAD_BALANCER: &str = "
    priority=0,actions=drop
    priority=1,ipv6,actions=normal
    arp,actions=normal
    tcp,actions=ct(zone=1,nat,table=1)
    table=1,ct_state=+trk+new,tcp,tcp_flags=+syn-ack,nw_dst=10.0.0.100,tp_dst=80,\
        actions=ct(commit,zone=1,nat(dst=10.0.0.2:8080),\
        exec(set_field:7->ct_mark,set_field:0x90000000000000008->ct_label)),pod-b
    table=1,ct_state=+trk+new+dnat,ct_mark=7,ct_label=0x90000000000000008,tcp,tcp_flags=+syn-ack,\
        actions=pod-b
    table=1,ct_state=+trk+est,ct_mark=7,ct_label=0x90000000000000008,actions=normal";

pub fn route_to_service(client: &Host, backend: &Host) {
    let mac = backend.attribute("eth0", "address");
    client.sh(&format!("ip neighbour add 10.0.0.100 lladdr {mac} dev eth0"));
}

const BUNDLE_FLOWS: usize = 100;
/// Each part of the pipeline holds one number. These change it to `$n`, and print what it is.
const PARTS: [(&str, &str); 3] = [
    (
        "(echo flow delete table=9; echo group add_or_mod group_id=1,type=all,bucket=set_tunnel:$n
          seq -f \"flow add table=9,metadata=%g,actions=set_tunnel:$n\" 100) | ovs-ofctl -O OpenFlow15 bundle br0 -",
        "(ovs-ofctl dump-flows br0 table=9; ovs-ofctl dump-groups br0) | grep -oP 'load:\\K\\w+'",
    ),
    (
        "ovs-ofctl -O OpenFlow15 mod-meter br0 meter=1,pktps,band=type=drop,rate=$n",
        "printf %#x $(ovs-ofctl -O OpenFlow15 dump-meters br0 | grep -oP 'rate=\\K\\d+')",
    ),
    (
        "ovs-ofctl del-tlv-map br0 '{class=1,type=1,len=4}->tun_metadata'$((n % 2))
         ovs-ofctl add-tlv-map br0 \"{class=$n,type=1,len=4}->tun_metadata$((n % 2))\"",
        "ovs-ofctl dump-tlv-map br0 | awk '/tun_metadata/ { print $1 }' | sort --general-numeric-sort | tail -n 1",
    ),
];

/// Changes the parts in turn until the daemon dies, and notes the last number that it has acknowledged.
fn churn(host: &Host, numbers: &mut [u32; 3]) {
    for part in (0..PARTS.len()).cycle() {
        if host.try_sh(&format!("n={}; {}", numbers[part] + 1, PARTS[part].0)).is_err() {
            return;
        }
        numbers[part] += 1;
    }
}

/// `scripts/crash` runs more rounds.
#[test]
fn sigkill_loses_no_flow_that_was_acknowledged_and_no_connection() {
    require!();
    let (mut switch, a, b) = two_pods("");
    switch.add_flows("br0", LOAD_BALANCER);
    switch.sh("ovs-ofctl -O OpenFlow15 add-meter br0 meter=1,pktps,band=type=drop,rate=1");
    PARTS.iter().for_each(|(change, _)| drop(switch.sh(&format!("n=1; {change}"))));
    route_to_service(&a, &b);
    let _server = TcpServer::start(&b, 8080);
    let (mut busy, mut idle) = (Connection::open(&a, SERVICE), VecDeque::new());
    let (mut numbers, rounds, mut checked) = ([1; 3], rounds(5), 0);
    for round in 0..rounds {
        let moment = Duration::from_millis(noise(round as u64, 1)[0].into());
        busy.busy_during(|| {
            thread::scope(|scope| {
                let opener = scope.spawn(|| {
                    for _ in 0..8 {
                        thread::sleep(moment / 6);
                        idle.push_back(Connection::open(&a, SERVICE));
                    }
                });
                thread::scope(|scope| {
                    scope.spawn(|| churn(&switch, &mut numbers));
                    thread::sleep(moment);
                    switch.sh(&format!("kill -KILL {}", switch.daemon().id()));
                });
                switch.await_death();
                if round % 4 == 3 {
                    switch
                        .try_sh(&format!(
                            "timeout --foreground -s KILL {} vswitchd",
                            moment.as_secs_f32() + 0.001
                        ))
                        .unwrap_err();
                }
                switch.resume("vswitchd");
                opener.join().unwrap();
            });
        });
        for (part, acknowledged) in numbers.iter_mut().enumerate() {
            let output = switch.sh(PARTS[part].1);
            let found =
                Vec::from_iter(output.lines().map(|it| u32::from_str_radix(&it[2..], 16).unwrap()));
            let count = if part == 0 { BUNDLE_FLOWS + 1 } else { 1 };
            assert_eq!(found, vec![found[0]; count], "round {round}: a bundle is half there");
            assert!(
                [*acknowledged, *acknowledged + 1].contains(&found[0]),
                "round {round}, part {part}: {found:?} for {acknowledged}"
            );
            *acknowledged = found[0];
        }
        idle.iter_mut().for_each(|connection| connection.echo(100));
        checked += idle.len();
        idle.drain(..idle.len().saturating_sub(8));
    }
    let changes: u32 = numbers.iter().sum();
    println!(
        "{rounds} rounds: none of {changes} changes was lost, nor a connection in {checked} checks"
    );
}

#[test]
fn a_connection_whose_syn_was_committed_and_lost_opens_after_a_crash() {
    require!();
    let (mut switch, a, b) = two_pods("");
    switch.add_flows("br0", LOAD_BALANCER);
    route_to_service(&a, &b);
    let _server = TcpServer::start(&b, 8080);
    switch.sh("ovs-ofctl mod-port br0 pod-b no-forward");
    thread::scope(|scope| {
        let opener = scope.spawn(|| Connection::open(&a, SERVICE));
        wait_until("the SYN to be committed", || {
            switch.sh("ovs-appctl dpctl/dump-conntrack").contains("mark=7")
        });
        switch.kill();
        switch.resume("vswitchd");
        switch.daemon().await_log("restored 1 connection");
        switch.sh("ovs-ofctl mod-port br0 pod-b forward");
        opener.join().unwrap().echo(100);
    });
}

#[test]
fn a_full_run_directory_is_reported_and_never_brings_back_old_flows() {
    require!();
    const COMMAND: &str = "vswitchd --rundir small --db conf.db";
    let host = Host::new();
    host.sh("mkdir small; mount -t tmpfs -o size=4m none small");
    let sh = |command: &str| host.sh(&format!("export OVS_RUNDIR=$PWD/small; {command}"));
    let start = |flags: &str| {
        let daemon = host.spawn(&format!("{COMMAND} {flags}"));
        daemon.await_log("is serving");
        daemon
    };
    let count = || sh("ovs-ofctl --no-stats dump-flows br0 | wc -l");
    let overflow = || {
        host.try_sh("cat /dev/zero >small/filler").expect_err("the directory is small");
        sh("seq -f metadata=%g,actions=drop 3000 | ovs-ofctl --bundle add-flows br0 -");
    };
    let daemon = start("");
    sh("ovs-vsctl add-br br0; ovs-ofctl add-flow br0 arp,actions=drop");
    overflow();
    daemon.await_log("a crash would now lose all flows");
    assert_eq!(count(), "3002");
    drop(daemon);
    let _daemon = start("");
    assert_eq!(count(), "1");

    sh("rm small/filler");
    overflow();
    let daemon = start("--take-over");
    assert_eq!(count(), "3001");
    sh("rm small/filler");
    overflow();
    daemon.await_log("a crash would now lose all flows");
    sh("rm small/filler");
    daemon.await_log("has every flow again");
    drop(daemon);
    let _daemon = start("");
    assert_eq!(count(), "3001");
}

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
    assert_eq!(switch.sh("ls small"), "conf.db\nconf.db.boot\nfiller");
}
