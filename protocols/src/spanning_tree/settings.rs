//! What an operator sets of a spanning tree, and reads back.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vswitch_packet::{Mac, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub bridge: BridgeSpec,
    pub ports: Vec<PortSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BridgeSpec {
    pub version: Version,
    pub id: BridgeId,
    /// Those that it gives the others while it is the root. Their age is 0.
    pub times: Times,
    /// How many frames a port may send at once. After that it sends one a second.
    pub hold_count: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    /// That of 802.1D-1998.
    Stp,
    Rstp,
    /// RSTP's rules, with only the frames of STP.
    RstpAsStp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortSpec {
    pub link: String,
    pub has_carrier: bool,
    /// Its priority, and then its number.
    pub id: u16,
    pub cost: u32,
    /// An edge port leads to no bridge, so it forwards at once. It stops being one at its first BPDU.
    pub is_edge: bool,
    /// Whether it becomes an edge port after three seconds of silence.
    pub may_become_edge: bool,
    /// When this is turned on, the port tries RSTP again on a neighbour that spoke STP.
    pub checks_protocol: bool,
}

/// A priority and an address. The lowest is the root.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BridgeId(pub u64);

impl BridgeId {
    pub fn new(priority: u16, address: Mac) -> Self {
        Self(u64::from(priority) << 48 | address.to_bits() as u64)
    }

    pub fn priority(self) -> u16 {
        (self.0 >> 48) as u16
    }

    pub fn address(self) -> Mac {
        Mac::from_bits(self.0.into())
    }
}

/// A way to the root, as a port offers it to its link. The lowest is the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Vector {
    pub root: BridgeId,
    pub cost: u32,
    pub bridge: BridgeId,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Times {
    /// A second for each bridge on the way from the root.
    pub age: Duration,
    pub max_age: Duration,
    pub hello: Duration,
    pub forward_delay: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Disabled,
    Root,
    Designated,
    /// Another bridge serves its link better.
    Alternate,
    /// Another port of this bridge does.
    Backup,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Discarding,
    Learning,
    Forwarding,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub bridge: BridgeSpec,
    /// The best way to the root, with the root port's cost added, and the root's times.
    pub root: Vector,
    pub root_times: Times,
    pub topology_changes: u64,
    pub ports: Vec<PortStatus>,
}

impl Status {
    /// `None` if this bridge is the root.
    pub fn root_port(&self) -> Option<&PortStatus> {
        self.ports.iter().find(|port| port.role == Role::Root)
    }

    /// A port's role and state, as OVS words them for this version of the protocol.
    pub fn words_for(&self, port: &PortStatus) -> (&'static str, &'static str) {
        let roles = match port.role {
            Role::Disabled => ["disabled", "Disabled"],
            Role::Root => ["root", "Root"],
            Role::Designated => ["designated", "Designated"],
            Role::Alternate => ["alternate", "Alternate"],
            Role::Backup => ["alternate", "Backup"],
        };
        let states = match (port.state, port.role) {
            (State::Discarding, Role::Disabled) => ["disabled", "Discarding"],
            (State::Discarding, Role::Alternate | Role::Backup) => ["blocking", "Discarding"],
            (State::Discarding, Role::Root | Role::Designated) => ["listening", "Discarding"],
            (State::Learning, _) => ["learning", "Learning"],
            (State::Forwarding, _) => ["forwarding", "Forwarding"],
        };
        let version = usize::from(self.bridge.version != Version::Stp);
        (roles[version], states[version])
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortStatus {
    pub spec: PortSpec,
    pub role: Role,
    pub state: State,
    /// What the port that serves its link offers.
    pub designated: Vector,
    pub history: History,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub added: Time,
    /// When its state last changed.
    pub changed: Time,
    pub sent: u64,
    pub received: u64,
    pub bad: u64,
}
