//! A node: a switch, and the agent's two connections to it.

use serde_json::{Value, json};
use vswitch_openflow::{OfPort, Version};
use vswitch_tests::{Host, Switch};

use super::channel::Channel;
use super::rpc::Database;

/// What is left of an uplink's 1500 bytes inside a tunnel.
pub const MTU: usize = 1450;

pub struct Node {
    pub of: Channel,
    pub db: Database,
    pub switch: Switch,
}

impl Node {
    /// With a 2.x agent, and an empty `br-int`.
    pub fn start() -> Self {
        Self::on(Switch::start(), Version::V15)
    }

    /// The switch's time moves only with `ovs-appctl time/warp`.
    pub fn with_stopped_clock(version: Version) -> Self {
        let switch = Switch::run(Host::new(), "vswitchd --enable-dummy");
        switch.sh("ovs-appctl time/stop");
        Self::on(switch, version)
    }

    pub fn on(switch: Switch, version: Version) -> Self {
        let mut db = Database::connect(&switch);
        db.create_bridge(version.name());
        db.await_value("Bridge", "br-int", "datapath_id");
        Self { of: Channel::connect(&switch, version), db, switch }
    }

    /// Makes both connections anew.
    pub fn reconnect(&mut self) {
        self.db = Database::connect(&self.switch);
        let mut of = Channel::connect(&self.switch, self.of.version);
        (of.names, of.round) = (self.of.names.clone(), self.of.round);
        self.of = of;
    }

    /// Adds a port that must open, and returns its number. Flows can then use its name.
    #[track_caller]
    pub fn add_port(&mut self, name: &str, interface: Value) -> u32 {
        self.db.create_port(name, interface);
        let number = self.db.await_value("Interface", name, "ofport").as_u64();
        let number = number.unwrap_or_else(|| panic!("{}", self.db.row("Interface", name))) as u32;
        self.of.names.add_port(OfPort(number), name);
        number
    }

    #[track_caller]
    pub fn add_internal_port(&mut self, name: &str) -> u32 {
        self.add_port(name, json!({"type": "internal"}))
    }

    #[track_caller]
    pub fn add_tunnel(&mut self, number: u32) {
        let options = json!(["map", [["csum", "true"], ["key", "flow"], ["remote_ip", "flow"]]]);
        let row = json!({"type": "geneve", "options": options, "ofport_request": number});
        assert_eq!(self.add_port("antrea-tun0", row), number);
    }

    /// The host's own port, with an address in a /24.
    #[track_caller]
    pub fn add_gateway(&mut self, number: u32, mac: &str, address: &str) {
        let row =
            json!({"type": "internal", "mac": mac, "mtu_request": MTU, "ofport_request": number});
        assert_eq!(self.add_port("antrea-gw0", row), number);
        self.switch.configure("antrea-gw0", &format!("{address}/24"));
    }

    /// A pod, with its offloads on, whose gateway is the first address of its /24.
    #[track_caller]
    pub fn add_pod(&mut self, name: &str, mac: &str, address: &str) -> Host {
        let pod = self.switch.pod(name, &format!("mtu {MTU}"), &format!("{address}/24"));
        let (subnet, _) = address.rsplit_once('.').unwrap();
        pod.sh(&format!("ip link set eth0 address {mac}; ip route add default via {subnet}.1"));
        self.add_port(name, json!({}));
        pod
    }

    /// Runs the stock tool in the agent's version.
    #[track_caller]
    pub fn ofctl(&self, arguments: &str) -> String {
        self.switch.sh(&format!("ovs-ofctl -O {} {arguments}", self.of.version.name()))
    }

    /// The sorted lines of a dump, once the switch has taken all that the agent sent.
    #[track_caller]
    pub fn flows(&mut self, filter: &str) -> Vec<String> {
        self.of.settle();
        let dump = self.ofctl(&format!("--no-stats --no-names dump-flows br-int '{filter}'"));
        let mut lines: Vec<_> = dump.lines().map(|line| line.trim().to_owned()).collect();
        lines.sort();
        lines
    }

    /// The lines of `dump-groups` or `dump-meters`, without the headings.
    #[track_caller]
    pub fn dump(&mut self, what: &str) -> Vec<String> {
        self.of.settle();
        let dump = self.ofctl(&format!("dump-{what} br-int"));
        let lines = dump.lines().filter(|line| !line.is_empty() && !line.starts_with("OFPST_"));
        lines.map(|line| line.trim().to_owned()).collect()
    }
}
