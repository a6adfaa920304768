//! What the switch should be. The daemon describes all of it, and the switch finds the difference.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use vswitch_dataplane::{Band, DpPort, MeterUnit};
use vswitch_openflow::message::Link;
use vswitch_openflow::{OfPort, Subfield, TableId, Version};
use vswitch_packet::Mac;
use vswitch_packet::tunnel::Kind;

use crate::port_gate::PortGate;

/// A number that no later bridge gets, so that none is mistaken for a deleted one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BridgeId(pub u32);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SwitchSpec {
    pub bridges: Vec<BridgeSpec>,
    /// Drop all packets, because a controller has yet to restore the flows.
    pub restore_wait: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BridgeSpec {
    pub name: String,
    pub datapath_id: u64,
    pub description: Option<String>,
    pub fail_mode: FailMode,
    pub controllers: Controllers,
    pub versions: Vec<Version>,
    pub ports: Vec<PortSpec>,
    /// At most [`MirrorSpec::MAX`].
    pub mirrors: Vec<MirrorSpec>,
    pub tables: BTreeMap<TableId, TableSpec>,
    pub mac_ageing: Duration,
    pub mac_limit: usize,
    pub forward_bpdu: bool,
    /// VLANs in which no address is learned.
    pub flood_vlans: BTreeSet<u16>,
    pub snooping: Option<SnoopingSpec>,
    pub export: vswitch_export::Spec,
}

impl BridgeSpec {
    /// A bridge with no ports, and OVS's defaults.
    pub fn new(name: &str, datapath_id: u64) -> Self {
        Self {
            name: name.into(),
            datapath_id,
            description: None,
            fail_mode: FailMode::Standalone,
            controllers: Controllers::None,
            versions: Version::ALL.into(),
            ports: Vec::new(),
            mirrors: Vec::new(),
            tables: BTreeMap::new(),
            mac_ageing: Duration::from_secs(300),
            mac_limit: 8192,
            forward_bpdu: false,
            flood_vlans: BTreeSet::new(),
            snooping: None,
            export: vswitch_export::Spec::default(),
        }
    }

    /// Whether the two treat packets alike, if they have the same ports.
    pub fn forwards_like(&self, other: &Self) -> bool {
        // Every field is named, so that a new one cannot be forgotten.
        let Self {
            name: _,
            datapath_id: _,
            description: _,
            versions: _,
            ports: _,
            mac_ageing: _,
            mac_limit: _,
            fail_mode,
            controllers,
            mirrors,
            tables,
            forward_bpdu,
            flood_vlans,
            snooping,
            export,
        } = self;
        (fail_mode, controllers, forward_bpdu, snooping)
            == (&other.fail_mode, &other.controllers, &other.forward_bpdu, &other.snooping)
            && (mirrors, tables, flood_vlans) == (&other.mirrors, &other.tables, &other.flood_vlans)
            && *export == other.export
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailMode {
    /// Without a controller, be a learning switch.
    Standalone,
    Secure,
}

/// The bridge's primary controllers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controllers {
    None,
    /// Connected, or not yet given up on.
    Expected,
    /// None has been connected for three probe intervals.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SnoopingSpec {
    pub ageing: Duration,
    /// How many groups it keeps.
    pub limit: usize,
    /// Whether a group without listeners is flooded, rather than sent only to routers.
    pub floods_unregistered: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableSpec {
    pub name: Option<String>,
    pub flow_limit: Option<u32>,
    /// At the limit, evict a flow that has a timeout instead of refusing the new one.
    pub evict: bool,
    /// Evict from the largest set of flows that agree on these.
    pub eviction_groups: Vec<Subfield>,
}

/// A port as NORMAL sees it: one interface, or several in a bond.
#[derive(Clone, Debug, PartialEq)]
pub struct PortSpec {
    pub name: String,
    pub vlans: Vlans,
    /// Nothing is forwarded from one protected port to another.
    pub protected: bool,
    /// Not empty.
    pub interfaces: Vec<InterfaceSpec>,
    pub bond: BondSpec,
    pub multicast: MulticastFlooding,
}

impl From<InterfaceSpec> for PortSpec {
    /// A trunk of every VLAN.
    fn from(interface: InterfaceSpec) -> Self {
        let (name, (vlans, protected, bond, multicast)) =
            (interface.name.clone(), Default::default());
        Self { name, vlans, protected, interfaces: vec![interface], bond, multicast }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BondSpec {
    pub mode: BondMode,
    /// With LACP, it balances only once that has aggregated its members.
    pub has_lacp: bool,
    /// The member that is active whenever it is enabled.
    pub primary: Option<String>,
    pub basis: u32,
    pub rebalance_interval: Option<Duration>,
    /// Whether an SLB bond takes multicast from members other than the active one.
    pub all_members_active: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BondMode {
    #[default]
    ActiveBackup,
    /// By source address and VLAN.
    BalanceSlb,
    /// By connection. The other end must know that the links are one, so this takes LACP.
    BalanceTcp,
}

/// What a port gets of a snooping bridge, whether or not it has asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MulticastFlooding {
    pub data: bool,
    pub reports: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vlans {
    pub mode: VlanMode,
    /// The access, native or service VLAN.
    pub tag: u16,
    /// The VLANs that a trunk carries, or the customer VLANs that a tunnel admits. Empty means all.
    pub allowed: BTreeSet<u16>,
    pub priority_tags: PriorityTags,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VlanMode {
    #[default]
    Trunk,
    Access,
    NativeTagged,
    NativeUntagged,
    /// 802.1ad: frames keep their tags, and elsewhere gain an outer one of this Ethernet type.
    Dot1qTunnel(u16),
}

/// Whether a frame that leaves without a VLAN keeps a tag for its priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PriorityTags {
    #[default]
    Never,
    IfNonzero,
    Always,
}

/// A port as OpenFlow sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct InterfaceSpec {
    pub name: String,
    pub number: OfPort,
    pub kind: InterfaceKind,
    pub mac: Mac,
    pub admin_up: bool,
    pub carrier: bool,
    pub link: Link,
    /// What holds until its link protocols have started.
    pub first_gate: PortGate,
    /// The host's number for its device, or 0.
    pub ifindex: u32,
    pub qos: QosSpec,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QosSpec {
    /// On what the bridge receives from the interface, and on what it sends there.
    pub input_limits: Vec<PolicerSpec>,
    pub output_limits: Vec<PolicerSpec>,
    /// Whether its device has the queues.
    pub is_shaped: bool,
    /// What the packets of a queue are marked with.
    pub queue_dscps: BTreeMap<u32, u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PolicerSpec {
    pub unit: MeterUnit,
    pub band: Band,
}

impl InterfaceSpec {
    /// An interface that is up.
    pub fn new(name: &str, number: OfPort, kind: InterfaceKind, mac: Mac) -> Self {
        let (name, (link, ifindex, qos)) = (name.into(), Default::default());
        Self {
            name,
            number,
            kind,
            mac,
            admin_up: true,
            carrier: true,
            link,
            first_gate: PortGate::OPEN,
            ifindex,
            qos,
        }
    }

    /// What collectors are told of it.
    pub fn as_link(&self) -> vswitch_export::Link {
        let tunnel =
            if let InterfaceKind::Tunnel(tunnel) = &self.kind { Some(tunnel.kind) } else { None };
        vswitch_export::Link {
            port: self.number.to_u16(),
            ifindex: self.ifindex,
            name: self.name.clone(),
            tunnel,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum InterfaceKind {
    Device(DpPort),
    /// A device of the host, through which tunnels may be routed.
    Internal(DpPort),
    Patch {
        peer: String,
    },
    Tunnel(TunnelSpec),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TunnelSpec {
    pub kind: Kind,
    /// 0 for GRE.
    pub udp_port: u16,
    /// Shared by all tunnels of this kind and UDP port. Its device, if open, is the host's stack.
    pub port: DpPort,
    pub remote: FromFlow<IpAddr>,
    /// `None` lets the route choose, and receives on any address.
    pub local: Option<FromFlow<IpAddr>>,
    pub in_key: FromFlow<u64>,
    /// With `None` a GRE header has no key, and any other has 0.
    pub out_key: Option<FromFlow<u64>>,
    /// Whether VXLAN carries a group policy.
    pub has_policy: bool,
    /// From the flow means inherited from the inner packet.
    pub tos: FromFlow<u8>,
    pub ttl: FromFlow<u8>,
    /// `None` has one only for UDP over IPv6.
    pub checksum: Option<bool>,
    /// `None` keeps the inner packet's.
    pub mark: Option<u32>,
    pub dont_fragment: bool,
}

/// A setting that is fixed, or left to each packet's flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FromFlow<T> {
    Fixed(T),
    Flow,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MirrorSpec {
    pub name: String,
    pub select_all: bool,
    /// Names of ports whose arriving, and whose departing, packets are mirrored.
    pub select_from: BTreeSet<String>,
    pub select_to: BTreeSet<String>,
    /// Empty means all.
    pub select_vlans: BTreeSet<u16>,
    pub output: MirrorOutput,
    pub snap_len: Option<u32>,
}

impl MirrorSpec {
    pub const MAX: usize = 32;
}

#[derive(Clone, Debug, PartialEq)]
pub enum MirrorOutput {
    /// The port is then used for nothing else by NORMAL.
    Port(String),
    Vlan(u16),
}
