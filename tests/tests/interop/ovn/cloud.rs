//! Three chassis under one OVN, and the logical network that every test starts from.
//!
//! ```text
//! net1 10.0.1.0/24 fd00:1::/64 --+
//!                                +-- router -- public 203.0.113.0/24 -- the outside, at .1
//! net2 10.0.2.0/24 fd00:2::/64 --+
//! ```

use std::thread;

use vswitch_tests::{Host, Process, Switch, wait_until};

use crate::{assert_no_complaints, assert_not_logged, confine};

/// The router's address on the public network.
pub const PUBLIC_ADDRESS: &str = "203.0.113.2";

/// What `ovn-controller` warns of with any switch.
const HARMLESS: [&str; 5] = [
    "representor VIF plug provider",
    // The gateway port moves, and has no interface.
    "release unknown interface cr-to-public",
    // The machine is busy.
    "|timeval|",
    // The bridge is yet to be made, or the switch is restarting.
    "connection failed",
    "connection dropped",
];

pub struct Chassis {
    pub controller: Process,
    pub switch: Switch,
}

impl Chassis {
    /// Starts `hvN`. Its tunnels use `eth0`, which is the peer of `hvN` on the underlay's bridge.
    fn start(n: usize, central: &Host) -> Self {
        let switch = Switch::start();
        central.connect(&format!("hv{n}"), &switch, "eth0", "");
        central.sh(&format!("ip link set hv{n} master underlay"));
        switch.configure("eth0", &format!("192.0.2.{n}/24"));
        switch.sh(&format!(
            "ovs-vsctl set Open_vSwitch . external_ids:system-id=hv{n} \
                 external_ids:ovn-remote=unix:{}/sb.sock \
                 external_ids:ovn-encap-type=geneve external_ids:ovn-encap-ip=192.0.2.{n}",
            central.folder().display()
        ));
        Self { controller: start_daemon(&switch, "ovn-controller"), switch }
    }

    pub fn restart_controller(&mut self) {
        self.switch.sh("ovs-appctl --target=$PWD/ovn-controller.1.ctl exit --restart");
        assert!(self.controller.await_exit().success());
        self.controller = start_daemon(&self.switch, "ovn-controller");
    }
}

/// Dropping it checks the logs.
pub struct Cloud {
    /// `hv1`, `hv2` and `hv3`.
    pub chassis: [Chassis; 3],
    _daemons: [Process; 3],
    /// Has OVN's databases, and the Linux bridge `underlay`.
    pub central: Host,
}

impl Cloud {
    pub fn start() -> Self {
        let central = Host::new();
        central.sh("ip link add underlay up type bridge");
        let [north, south] = ["nb", "sb"].map(|db| start_database(&central, db));
        let northd =
            start_daemon(&central, "ovn-northd --ovnnb-db=unix:nb.sock --ovnsb-db=unix:sb.sock");
        let chassis = [1, 2, 3].map(|n| Chassis::start(n, &central));
        let cloud = Self { chassis, _daemons: [north, south, northd], central };
        wait_until("every chassis to register", || {
            cloud.southbound("--columns=name list Chassis").split_whitespace().count() == 3
        });

        cloud.configure("lr-add router");
        for net in [1, 2] {
            let addresses = format!("10.0.{net}.254/24 fd00:{net}::254/64");
            cloud.add_network(&format!("net{net}"), &format!("02:00:00:00:0{net}:fe {addresses}"));
        }
        cloud
    }

    /// Runs `ovn-nbctl` commands, one a line, and waits until every switch has their flows.
    #[track_caller]
    pub fn configure(&self, commands: &str) {
        let commands = commands.replace('\n', " -- ");
        self.central.sh(&format!("ovn-nbctl --db=unix:nb.sock --wait=hv {commands}"));
    }

    /// Runs `ovn-sbctl`.
    #[track_caller]
    pub fn southbound(&self, command: &str) -> String {
        self.central.sh(&format!("ovn-sbctl --db=unix:sb.sock --bare {command}"))
    }

    /// The switch of `hvN`.
    pub fn hv(&self, n: usize) -> &Switch {
        &self.chassis[n - 1].switch
    }

    /// Adds a logical switch, on which the router has a MAC and IP `addresses`.
    fn add_network(&self, name: &str, addresses: &str) {
        self.configure(&format!(
            "ls-add {name}
             lrp-add router to-{name} {addresses}
             lsp-add {name} {name}-router
             lsp-set-type {name}-router router
             lsp-set-addresses {name}-router router
             lsp-set-options {name}-router router-port=to-{name}"
        ));
    }

    /// Plugs the logical port `vmNET-N` into `hvN`. Its addresses are 10.0.NET.N and fd00:NET::N,
    /// but the machine does not know them yet.
    pub fn plug(&self, net: u8, n: usize) -> Host {
        let (port, mac) = (format!("vm{net}-{n}"), format!("02:00:00:00:0{net}:0{n}"));
        let addresses = format!("'{mac} 10.0.{net}.{n} fd00:{net}::{n}'");
        self.configure(&format!(
            "lsp-add net{net} {port}
             lsp-set-addresses {port} {addresses}
             lsp-set-port-security {port} {addresses}"
        ));
        let switch = self.hv(n);
        let vm = switch.add_pod("br-int", &port, &format!("external_ids:iface-id={port}"), "");
        vm.sh(&format!("ip link set eth0 address {mac}"));
        switch
            .sh(&format!("ovs-vsctl wait-until Interface {port} external_ids:ovn-installed=true"));
        wait_until("the port to be up", || {
            self.central.sh(&format!("ovn-nbctl --db=unix:nb.sock lsp-get-up {port}")) == "up"
        });
        self.configure("sync");
        vm
    }

    /// [Plugs](Self::plug) a machine in, and gives it its addresses and routes.
    pub fn boot(&self, net: u8, n: usize) -> Host {
        let vm = self.plug(net, n);
        vm.configure("eth0", &format!("10.0.{net}.{n}/24 fd00:{net}::{n}/64"));
        vm.sh(&format!(
            "ip link set eth0 mtu 1400
             ip route add default via 10.0.{net}.254
             ip route add default via fd00:{net}::254"
        ));
        vm
    }

    /// Joins the router, with SNAT, to a new host that has no route to the logical networks.
    /// Each of the `gateways` gets an uplink, and the first is preferred.
    pub fn connect_outside(&self, gateways: &[usize]) -> Host {
        let outside = Host::new();
        outside.sh("ip link add lan type bridge");
        outside.configure("lan", "203.0.113.1/24");
        self.add_network("public", &format!("02:00:00:00:ff:fe {PUBLIC_ADDRESS}/24"));
        for (rank, &n) in gateways.iter().enumerate() {
            outside.connect(&format!("hv{n}"), self.hv(n), "eth1", "");
            outside.sh(&format!("ip link set hv{n} master lan"));
            self.hv(n).sh("ovs-vsctl add-br br-ex -- add-port br-ex eth1 \
                 -- set Open_vSwitch . external_ids:ovn-bridge-mappings=provider:br-ex");
            self.configure(&format!("lrp-set-gateway-chassis to-public hv{n} {}", 100 - rank));
        }
        self.configure(&format!(
            "lsp-add public uplink
             lsp-set-type uplink localnet
             lsp-set-addresses uplink unknown
             lsp-set-options uplink network_name=provider
             lsp-set-options public-router router-port=to-public nat-addresses=router
             lr-nat-add router snat {PUBLIC_ADDRESS} 10.0.0.0/16"
        ));
        self.await_gateway(gateways[0]);
        outside
    }

    /// Waits until `hvN` has claimed the router's public port.
    #[track_caller]
    pub fn await_gateway(&self, n: usize) {
        let chassis = self.southbound(&format!("--columns=_uuid find Chassis name=hv{n}"));
        let holder = "--columns=chassis find Port_Binding logical_port=cr-to-public";
        wait_until(&format!("hv{n} to be the gateway"), || self.southbound(holder) == chassis);
        self.configure("sync");
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        if thread::panicking() {
            return;
        }
        for Chassis { controller, switch } in &mut self.chassis {
            controller.assert_running();
            assert_not_logged(controller, &["OFPT_ERROR", "|ERR|", "|WARN|"], &HARMLESS);
            assert_no_complaints(switch);
        }
    }
}

/// One of OVN's databases, on the stock server.
fn start_database(host: &Host, db: &str) -> Process {
    host.sh(&format!("ovsdb-tool create {db}.db /usr/share/ovn/ovn-{db}.ovsschema"));
    let server = start_daemon(
        host,
        &format!("ovsdb-server {db}.db --remote=punix:{db}.sock --unixctl={db}"),
    );
    wait_until("the database", || host.folder().join(format!("{db}.sock")).exists());
    server
}

fn start_daemon(host: &Host, command_line: &str) -> Process {
    let folders = "OVN_RUNDIR=$OVS_RUNDIR OVN_SYSCONFDIR=$OVS_RUNDIR";
    confine(host, &format!("env {folders} {command_line} -vsyslog:off"))
}
