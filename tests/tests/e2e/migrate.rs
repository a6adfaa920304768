//! `vswitchctl migrate`, with Open vSwitch's userspace datapath and a script in the place of systemd.
//! The guest's tests have the real ones.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use vswitch_tests::{Host, Process, Udp, firewall, require};

/// Starts what it is asked to, so that the daemons end with the test.
const MANAGER: &str = r#"
mkfifo requests; exec 3<>requests
while read -r command <&3; do setpriv --pdeathsig KILL $command & done"#;

const SYSTEMCTL: &str = r#"#!/bin/sh
await() { for _ in $(seq 600); do "$@" >/dev/null 2>&1 && return; sleep 0.05; done; exit 1; }
gone() { ! test -e "$1"; }
case "$1 $2 ${3-}" in
"start vswitch ")
    [ ! -e broken ] || { echo the unit failed >&2; exit 1; }
    [ ! -e vanishing ] || ip link del spare
    echo "vswitchd --db /var/lib/vswitch/conf.db" >requests
    await ovs-appctl version
    [ ! -e unplugged ] || ip link set eth0 down
    ;;
"start openvswitch-switch ")
    ip link set eth0 up
    echo "ovsdb-server /var/lib/openvswitch/conf.db --remote=punix:db.sock --pidfile -vsyslog:off" >requests
    await ovs-vsctl --no-wait init
    echo "ovs-vswitchd --disable-system --pidfile -vsyslog:off" >requests
    await ovs-appctl version ;;
stop*ovsdb-server) ovs-appctl -t ovsdb-server exit 2>/dev/null; await gone ovsdb-server.pid ;;
enable*) touch "enabled.$2" ;;
disable*) rm -f "enabled.$2" ;;
esac"#;

struct Site {
    host: Host,
    gateway: Host,
    pod: Host,
    _manager: Process,
}

impl Site {
    fn under_ovs() -> Self {
        let host = Host::new();
        host.make_private("/var");
        let (gateway, pod) =
            (host.pod("eth0", "", "10.0.0.254/24"), host.pod("pod", "", "10.0.0.2/24"));
        // That datapath cannot finish checksums.
        gateway.sh("ethtool -K eth0 tx off");
        host.write("manager", MANAGER);
        host.write("systemctl", SYSTEMCTL);
        let manager = host.spawn("sh manager");
        host.sh("chmod +x systemctl; until [ -p requests ]; do sleep 0.01; done
                 sysctl -q net.ipv4.conf.eth0.arp_ignore=8 net.ipv4.conf.pod.arp_ignore=8
                 rm -rf /var/lib/*vswitch; mkdir /var/lib/openvswitch; ovsdb-tool create /var/lib/openvswitch/conf.db
                 ./systemctl enable openvswitch-switch; ./systemctl start openvswitch-switch
                 ovs-vsctl add-br br0 -- set bridge br0 datapath_type=netdev -- add-port br0 eth0 -- add-port br0 pod");
        host.sh(firewall::SET_UP);
        host.await_ping("10.0.0.254");
        Self { host, gateway, pod, _manager: manager }
    }

    /// Its report, and its complaint. Forbidden packets are sent all the while, and none may pass.
    fn migrate(&self, flags: &str) -> (Value, String) {
        self.gateway.await_ping("10.0.0.2");
        self.gateway.sh("ip neighbour change 10.0.0.2 dev eth0 nud permanent");
        let (sender, target, is_done) =
            (Udp::bind(&self.gateway, 0), Udp::bind(&self.pod, 7), AtomicBool::new(false));
        let complaint = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    sender.send("10.0.0.2:7", b"forbidden");
                    thread::sleep(Duration::from_millis(1));
                }
            });
            let outcome = self
                .host
                .try_sh(&format!("PATH=$PWD:$PATH vswitchctl migrate --json {flags} >report"));
            is_done.store(true, Relaxed);
            outcome.err().unwrap_or_default()
        });
        assert_eq!(target.try_receive(), None);
        (self.host.sh("cat report").parse().unwrap_or_default(), complaint)
    }

    #[track_caller]
    fn assert_runs(&self, unit: &str, state: &str) {
        assert_eq!(self.host.sh("echo enabled.*"), format!("enabled.{unit}"));
        assert_eq!(self.host.try_sh("ovs-appctl report/remarks").is_ok(), unit == "vswitch");
        self.gateway.await_ping("10.0.0.1");
        assert_eq!(self.host.sh(firewall::STATE), state);
    }
}

#[test]
fn a_host_moves_and_moves_back_with_all_that_it_has() {
    require!("ovs-vswitchd");
    let site = Site::under_ovs();
    let state = site.host.sh(firewall::STATE);
    assert!(site.host.sh("vswitchctl check || true").contains("vswitchctl migrate"));
    let (report, complaint) = site.migrate("--dry-run");
    assert_eq!((&report["moved"], &*complaint), (&json!(false), ""));
    assert_eq!(
        report["bridges"][0],
        json!({"name": "br0", "ports": 3, "flows": 5, "groups": 1, "meters": 1, "tlv_maps": 1})
    );
    site.assert_runs("openvswitch-switch", &state);

    // The second time, vswitch has a state of its own from the first.
    for (flags, unit) in [("", "vswitch"), ("--back", "openvswitch-switch"), ("", "vswitch")] {
        let state = site.host.sh(&format!(
            "ovs-ofctl add-flow br1 priority=$(($$ % 9999)),actions=drop; {}",
            firewall::STATE.trim()
        ));
        let (report, complaint) = site.migrate(flags);
        assert_eq!((&report["moved"], &*complaint), (&json!(true), ""));
        site.assert_runs(unit, &state);
    }
    assert!(site.migrate("").1.contains("the host runs vswitch already"));
}

#[test]
fn a_move_that_fails_goes_back_by_itself() {
    require!("ovs-vswitchd");
    let site = Site::under_ovs();
    let state = site.host.sh(firewall::STATE);
    for (fault, cause) in [("broken", "the unit failed"), ("unplugged", "have not answered")] {
        site.host.sh(&format!("rm -f broken; touch {fault}; ping -c 1 10.0.0.254"));
        let (_, complaint) = site.migrate("--gateway-timeout 1");
        assert!(
            complaint.contains(cause) && complaint.contains("gone back to Open vSwitch"),
            "{complaint}"
        );
        site.assert_runs("openvswitch-switch", &state);
    }

    // A port that goes meanwhile is missing for both switches.
    site.host.sh(
        "mv unplugged vanishing; ip link add name spare type veth; ovs-vsctl add-port br1 spare",
    );
    let (_, complaint) = site.migrate("");
    assert!(
        complaint.contains("gone back to Open vSwitch") && complaint.contains("but could not open"),
        "{complaint}"
    );
    site.assert_runs("openvswitch-switch", &state);
}

#[test]
fn what_would_not_carry_over_is_said_first_and_stops_the_move() {
    require!("ovs-vswitchd");
    let site = Site::under_ovs();
    site.host.sh("ovs-vsctl set interface pod lldp:enable=true; ip link add name over link inner type macvlan
                  ovs-ofctl -O OpenFlow15 add-flow br1 priority=3,actions='encap(nsh),encap(ethernet),local'");
    let (report, complaint) = site.migrate("--force");
    assert!(
        complaint.contains("remove the obstacles")
            && report["obstacles"][0].to_string().contains("br1: "),
        "{report}"
    );

    site.host.sh("ovs-ofctl --strict del-flows br1 priority=3");
    let state = site.host.sh(firewall::STATE);
    let (report, complaint) = site.migrate("");
    let losses = report["losses"].to_string();
    assert!(
        complaint.contains("--force")
            && losses.contains("lldp")
            && losses.contains("over stands on inner"),
        "{report}"
    );
    site.assert_runs("openvswitch-switch", &state);
    assert_eq!(site.migrate("--force").1, "");
    site.assert_runs("vswitch", &state);
}
