//! A dual-stack cluster of two nodes, without kubelets: the tests make the objects, and the CNI
//! calls, that kubelets and Kubernetes's controllers would.
//!
//! | Host | On the LAN | Pods |
//! |---|---|---|
//! | control plane | 192.168.77.1 | |
//! | node `n` | 192.168.77.1`n`, fd77::1`n` | 10.10.`n`.0/24, fd10:`n`::/64 |
//! | outside | 192.168.77.100, fd77::100 | |

mod control;
mod node;
mod service;

use vswitch_tests::{Host, can_run};

pub use self::control::ControlPlane;
pub use self::node::{Node, Pod};
pub use self::service::{NODE_PORT, PORT};
use crate::release;

pub const OUTSIDE: &str = "192.168.77.100";
pub const OUTSIDE_V6: &str = "fd77::100";

pub struct Cluster {
    pub nodes: [Node; 2],
    /// Has no route to pods or Services.
    pub outside: Host,
    pub control: ControlPlane,
}

/// What differs from Antrea's defaults.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    /// Lines for the configuration of the agents.
    pub agent: &'static str,
    /// Such as `Egress: true`, for the controller and the agents.
    pub feature_gates: &'static str,
    /// Antrea v1.2 sends all tunnels to one of a node's addresses; 2.x uses both.
    pub prefer_ipv6_tunnels: bool,
}

impl Cluster {
    pub fn start(settings: Settings) -> Self {
        for name in ["antrea-agent", "antrea-controller", "antrea-cni", "antrea.yml"] {
            release::file(name);
        }
        let tools = ["curl", "etcd", "ipset", "iptables", "openssl", "unshare"];
        assert!(can_run(&tools), "a cluster cannot run here");

        let control = ControlPlane::start(settings);
        let outside = Host::new();
        control.plug_in(&outside, "outside", &format!("{OUTSIDE}/24 {OUTSIDE_V6}/64"));
        let nodes = [1, 2].map(|number| Node::start(&control, number, settings));
        control.await_controller();
        nodes[0].await_peer(&nodes[1]);
        nodes[1].await_peer(&nodes[0]);
        Self { nodes, outside, control }
    }

    /// A pod on `self.nodes[node]`, with the label `app: NAME`.
    pub fn add_pod(&self, node: usize, name: &str) -> Pod {
        self.nodes[node].add_pod(&self.control, name)
    }
}

/// Hides the folders in which Antrea and Kubernetes would change the machine: its logs, its state
/// and its kernel modules.
fn shield(host: &Host) {
    host.sh("for folder in /var/log /var/lib /lib/modules; do
                 [ ! -d $folder ] || mount -t tmpfs tmpfs $folder
             done");
}
