//! Linux in QEMU, on a vhost-user port. `scripts/guest --vhost` runs this.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use vswitch_tests::{Connection, Host, Process, Switch, require, wait_until, workspace};

const BOOT_TIME: Duration = Duration::from_secs(600);
const SERVER: &str = "10.0.0.1:8080";
/// It answers as a `TcpServer` does.
const SET_UP: &str = r"
    ip address add 10.0.0.1/24 dev ens16
    ip link set ens16 up
    printf '%s\n' '#!/bin/sh' 'echo $SOCAT_PEERADDR $SOCAT_SOCKADDR' 'exec cat' >/run/echo
    systemd-run --quiet socat -b 65536 TCP4-LISTEN:8080,fork 'EXEC:sh /run/echo,nofork'
    until ss --listening --tcp --numeric | grep -q :8080; do sleep 1; done";
const FIREWALL: &str = "
    table=0,arp,actions=normal
    table=0,ip,actions=ct(table=1)
    table=1,priority=2,ct_state=+inv,actions=drop
    table=1,priority=1,ip,actions=ct(commit),normal";

struct Machine {
    _qemu: Process,
    host: Host,
}

impl Machine {
    fn boot(socket: &str) -> Self {
        let variable = |name| env::var(name).expect("scripts/guest --vhost sets it");
        let (image, kernel) = (variable("GUEST_IMAGE"), variable("GUEST_KERNEL"));
        let (host, boot) = (Host::new(), workspace().join("tests/guest/boot"));
        host.sh("mkdir share");
        let qemu = host.spawn(&format!("{} {image} share {kernel} {socket}", boot.display()));
        Self { _qemu: qemu, host }
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.host.write("job", script);
        self.host.sh("rm -f share/status share/output; mv job share");
        let read = |name| fs::read_to_string(self.host.folder().join("share").join(name));
        let start = Instant::now();
        while read("status").is_err() {
            assert!(start.elapsed() < BOOT_TIME, "the guest is silent: {:?}", read("console"));
            thread::sleep(Duration::from_millis(200));
        }
        let output = read("output").unwrap_or_default();
        assert_eq!(read("status").unwrap().trim(), "0", "in the guest: {output}");
        output
    }
}

/// The mean length of the frames that the port has received, or of those that it has sent.
fn mean_frame(switch: &Switch, direction: &str) -> u64 {
    let count = |what| switch.interface("vm", &format!("statistics:{direction}_{what}"));
    let [bytes, packets] = ["bytes", "packets"].map(|it| count(it).parse::<u64>().unwrap_or(0));
    bytes / packets.max(1)
}

#[test]
#[ignore = "needs a guest's disk"]
fn linux_has_its_queues_and_offloads_and_outlasts_the_daemon() {
    require!("qemu-system-x86_64");
    let mut switch = Switch::start();
    let socket = switch.folder().join("vm.sock").display().to_string();
    switch.add_bridge("br0", "fail_mode=secure");
    switch.add_flows("br0", FIREWALL);
    let settings = format!("type=dpdkvhostuserclient options:vhost-server-path={socket}");
    switch.add_port("br0", "vm", &settings);
    let pod = switch.add_pod("br0", "pod", "", "10.0.0.2/24");
    let machine = Machine::boot(&socket);
    machine.sh(SET_UP);
    pod.await_ping("10.0.0.1");

    let mut connection = Connection::open(&pod, SERVER);
    connection.echo(32 << 20);
    for direction in ["rx", "tx"] {
        wait_until("large frames to show", || mean_frame(&switch, direction) > 1514);
    }
    let queues = switch.sh("ovs-appctl dpif-netdev/pmd-rxq-show");
    assert_eq!(queues.matches("port: vm ").count(), 2, "{queues}");

    connection.busy_during(|| switch.take_over("vswitchd --take-over"));
    for end in [Switch::stop, Switch::kill] {
        connection.busy_during(|| {
            end(&mut switch);
            switch.resume("vswitchd");
        });
    }

    machine.sh("ethtool --set-channels ens16 combined 1
                ethtool --offload ens16 tx off rx-gro-hw off");
    connection.echo(4 << 20);
    let counters = machine.sh("nstat --ignore --zero TcpInCsumErrors | grep -c 'Errors  *0 '");
    assert_eq!((counters.trim(), pod.checksum_errors()), ("1", 0));

    drop(machine);
    wait_until("the link to go down", || switch.interface("vm", "link_state") == "down");
}
