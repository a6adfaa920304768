//! Our `ovs-ctl`, called as ovn-kubernetes and Kube-OVN call it, and their probes and collectors.

use vswitch_tests::{Host, Process, assert_connected, require, workspace};

/// A container, whose daemons all end with it.
struct Container {
    init: String,
    _process: Process,
    host: Host,
}

impl Container {
    fn start() -> Self {
        let host = Host::new();
        // Its first process must reap the daemons that detach.
        let init = "bash -c 'echo ready; while sleep 1; do :; done'";
        let process = host.spawn(&format!("unshare --pid --fork --kill-child {init}"));
        process.await_log("ready");
        let init = host.sh(&format!("cat /proc/{0}/task/{0}/children", process.id()));
        Self { init, _process: process, host }
    }

    fn try_sh(&self, script: &str) -> Result<String, String> {
        let folder = workspace().join("packaging/ovs-ctl");
        self.host.write("script", &format!("PATH={}:$PATH\n{script}", folder.display()));
        self.host.try_sh(&format!(
            "nsenter --target {} --pid unshare --mount-proc sh -e script",
            self.init
        ))
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.try_sh(script).unwrap_or_else(|complaint| panic!("`{script}` failed: {complaint}"))
    }

    fn add_pods(&self) -> [Host; 2] {
        let pods = [1, 2].map(|n| self.host.pod(&format!("pod{n}"), "", &format!("10.0.0.{n}/24")));
        self.sh("ovs-vsctl add-br br-int -- add-port br-int pod1 -- add-port br-int pod2");
        pods
    }
}

#[test]
fn it_starts_in_two_halves_and_passes_the_probes_as_for_ovn_kubernetes() {
    require!("unshare");
    let container = Container::start();
    container.try_sh("ovs-ctl status").expect_err("nothing runs yet");
    container.sh("ovs-ctl start --no-ovs-vswitchd --system-id=random
                  ovs-ctl start --no-ovsdb-server --system-id=random
                  ovs-ctl status
                  test -s ovs-vswitchd.log -a -s ovsdb-server.log
                  ovs-appctl -t ovsdb-server ovsdb-server/list-dbs
                  ovs-appctl -t ovs-vswitchd ofproto/list");
    let id = container.sh("ovs-vsctl get Open_vSwitch . external_ids:system-id");
    assert_eq!(id.trim_matches('"'), container.sh("cat openvswitch/system-id.conf"));

    let [a, b] = container.add_pods();
    assert_connected(&a, &b, "10.0.0.2");
    // One collector asks with the datapath's type, and the other without.
    for name in ["$(ovs-appctl dpctl/dump-dps)", "$(ovs-appctl dpctl/dump-dps | cut -d @ -f 2)"] {
        let shown = container.sh(&format!("ovs-appctl dpctl/show {name}"));
        let starts = ["lookups: hit:", "flows: ", "port "];
        let counts =
            starts.map(|it| shown.lines().filter(|line| line.trim().starts_with(it)).count());
        assert_eq!(counts, [1, 1, 3], "{shown}");
    }
    container.sh("ovs-appctl coverage/show | grep 'total: [1-9]'
                  ovs-appctl memory/show | grep 'handlers:[0-9]'
                  ovs-appctl dpif/show-dp-features br-int | grep 'Check pkt length action: Yes'
                  ovs-ctl stop
                  test -s conf.db.state");
    container.try_sh("ovs-ctl status").expect_err("it has stopped");
}

#[test]
fn it_restarts_in_two_halves_and_keeps_forwarding_as_for_kube_ovn() {
    require!("unshare", "iptables");
    let container = Container::start();
    let start = r#"
        ovs-ctl restart --no-ovs-vswitchd --system-id=random --ovsdb-server-wrapper=
        ovs-vsctl --no-wait set Open_vSwitch . other_config:hw-offload=false
        ovs-appctl -t $PWD/ovsdb-server.$(cat ovsdb-server.pid).ctl vlog/set jsonrpc:file:err
        ovs-appctl -t $PWD/ovsdb-server.$(cat ovsdb-server.pid).ctl vlog/set reconnect:file:err
        ovs-ctl restart --no-ovsdb-server --system-id=random --no-mlockall --ovs-vswitchd-wrapper=
        ovs-ctl --protocol=udp --dport=6081 enable-protocol
        ovs-ctl status | awk '/ovs-vswitchd/ { print $NF }'"#;
    container.sh(start);
    let [a, b] = container.add_pods();
    container.sh("ovs-ofctl add-flow br-int tcp,tp_dst=23,actions=drop");
    let second = container.sh(start);
    assert_eq!(second.lines().last().unwrap(), container.sh("cat ovs-vswitchd.pid"));
    assert_connected(&a, &b, "10.0.0.2");
    assert!(container.sh("ovs-ofctl dump-flows br-int").contains("tp_dst=23"));
    assert_eq!(container.sh("iptables -S INPUT | grep -c 6081"), "1");
    assert_eq!(container.sh("grep -c 'exiting, since .* has taken over' ovs-vswitchd.log"), "3");

    container.sh("ovs-ctl --no-ovs-vswitchd stop; ovs-ctl status; ovs-ctl --no-ovsdb-server stop");
    container.try_sh("ovs-ctl status").expect_err("it has stopped");
}

#[test]
fn what_cannot_work_is_refused() {
    require!("unshare");
    let container = Container::start();
    for (command, cause) in [
        ("ovs-ctl start --ovs-user=openvswitch", "does not support --ovs-user"),
        ("ovs-ctl start-ovs-ipsec", "the commands are"),
        ("VSWITCHD_OPTIONS='--config absent.toml' ovs-ctl start", "absent.toml"),
        ("ip link add ovs-system type veth; ovs-ctl start", "drain and reboot"),
    ] {
        let complaint = container.try_sh(command).unwrap_err();
        assert!(complaint.contains(cause), "{complaint}");
    }
}
