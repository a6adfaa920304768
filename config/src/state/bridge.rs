//! Bridges, with their flow tables and mirrors.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use vswitch_ovsdb::{Atom, Database, Row, Uuid};

use super::{
    Claimed, Controller, FlowExport, InterfaceKind, Port, PortCache, Reader, SpanningTree,
};
use crate::keyword::{FailMode, OverflowPolicy, Protocol};
use crate::value::{self, Mac};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bridge {
    pub uuid: Uuid,
    pub name: String,
    pub datapath_type: String,
    pub fail_mode: FailMode,
    /// Oldest first; empty if every version is allowed.
    pub protocols: Vec<Protocol>,
    pub datapath_id: Option<u64>,
    pub hwaddr: Option<Mac>,
    /// `dp-desc`, for the OpenFlow description.
    pub description: Option<String>,
    pub mac_aging_time: Duration,
    pub mac_table_size: usize,
    pub forward_bpdu: bool,
    /// The VLANs in which no address is learned.
    pub flood_vlans: Vec<u16>,
    pub spanning_tree: Option<SpanningTree>,
    pub snooping: Option<Snooping>,
    pub export: FlowExport,
    pub flow_tables: BTreeMap<u8, FlowTable>,
    pub controllers: Vec<Controller>,
    pub mirrors: Vec<Mirror>,
    /// In order of name. The local port is the one that has the bridge's name.
    pub ports: Vec<Port>,
    pub unsupported: Vec<String>,
}

impl Bridge {
    pub(super) fn read(
        db: &Database,
        bridge: &Row,
        claimed: &mut Claimed,
        cache: &mut PortCache,
    ) -> Self {
        let mut row = Reader::new(db, bridge);
        let positive = |text: &str| value::number(text, 1, u32::MAX);
        let aging_secs = row.other("mac-aging-time", positive).unwrap_or(300).clamp(15, 3600);
        let table_size = row.other("mac-table-size", positive).unwrap_or(8192).clamp(10, 1_000_000);
        let flow_tables = row.children("flow_tables").map(|it| FlowTable::read(db, it));
        let ports = claimed.take(&mut row, "ports");
        let mut own = Self {
            uuid: bridge.uuid(),
            name: row.text("name"),
            datapath_type: row.text("datapath_type"),
            fail_mode: row.keyword("fail_mode").unwrap_or(FailMode::Standalone),
            protocols: row.keywords("protocols"),
            datapath_id: row.other("datapath-id", value::datapath_id),
            hwaddr: row.other("hwaddr", value::mac),
            description: row.other_text("dp-desc"),
            mac_aging_time: Duration::from_secs(aging_secs.into()),
            mac_table_size: table_size as usize,
            forward_bpdu: row.other_flag("forward-bpdu"),
            flood_vlans: row.numbers("flood_vlans"),
            spanning_tree: SpanningTree::read(&mut row),
            snooping: Snooping::read(&mut row),
            export: FlowExport::read(db, bridge, &mut row),
            flow_tables: row.numbers("flow_tables").into_iter().zip(flow_tables).collect(),
            controllers: row.children("controller").map(|it| Controller::read(db, it)).collect(),
            mirrors: row.children("mirrors").map(|it| Mirror::read(db, it)).collect(),
            ports: ports.into_iter().map(|it| cache.read(db, it, claimed)).collect(),
            unsupported: row.finish(),
        };
        own.mirrors.iter_mut().for_each(|mirror| mirror.check_ports(db, &own.ports));
        own.spanning_tree.into_iter().for_each(|tree| admit_tree_ports(tree, &mut own));
        own
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Snooping {
    pub aging_time: Duration,
    pub table_size: usize,
    pub floods_unregistered: bool,
}

impl Snooping {
    fn read(row: &mut Reader) -> Option<Self> {
        let mut positive = |key| row.other_number(key, 1..=u32::MAX);
        let aging_secs = positive("mcast-snooping-aging-time").unwrap_or(300).clamp(15, 3600);
        let table_size = positive("mcast-snooping-table-size").unwrap_or(2048).clamp(10, 1_000_000);
        let snooping = Self {
            aging_time: Duration::from_secs(aging_secs.into()),
            table_size: table_size as usize,
            floods_unregistered: !row.other_flag("mcast-snooping-disable-flood-unregistered"),
        };
        row.flag("mcast_snooping_enable").then_some(snooping)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlowTable {
    pub uuid: Uuid,
    pub name: Option<String>,
    pub flow_limit: Option<usize>,
    pub overflow_policy: OverflowPolicy,
    /// The subfields, as text, that divide flows into groups for eviction.
    pub groups: Vec<String>,
    pub unsupported: Vec<String>,
}

impl FlowTable {
    fn read(db: &Database, table: &Row) -> Self {
        let mut row = Reader::new(db, table);
        Self {
            uuid: table.uuid(),
            name: row.get("name").as_str().map(str::to_owned),
            flow_limit: row.number("flow_limit"),
            overflow_policy: row.keyword("overflow_policy").unwrap_or(OverflowPolicy::Refuse),
            groups: row.get("groups").keys().filter_map(Atom::as_str).map(str::to_owned).collect(),
            unsupported: row.finish(),
        }
    }
}

/// Ports are named by their [`Port::uuid`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mirror {
    pub uuid: Uuid,
    pub name: String,
    pub select_all: bool,
    pub select_src_ports: Vec<Uuid>,
    pub select_dst_ports: Vec<Uuid>,
    /// Empty selects every VLAN.
    pub select_vlans: Vec<u16>,
    /// At most one of the two outputs is set. A mirror with neither does nothing.
    pub output_port: Option<Uuid>,
    pub output_vlan: Option<u16>,
    pub snaplen: Option<u16>,
    pub unsupported: Vec<String>,
}

impl Mirror {
    fn read(db: &Database, mirror: &Row) -> Self {
        let mut row = Reader::new(db, mirror);
        let (output_port, output_vlan) =
            (row.get("output_port").as_uuid(), row.number("output_vlan"));
        if output_port.is_some() == output_vlan.is_some() {
            row.report("a mirror needs one of output_port and output_vlan".to_owned());
        }
        Self {
            uuid: mirror.uuid(),
            name: row.text("name"),
            select_all: row.flag("select_all"),
            select_src_ports: row.get("select_src_port").uuids().collect(),
            select_dst_ports: row.get("select_dst_port").uuids().collect(),
            select_vlans: row.numbers("select_vlan"),
            output_port,
            output_vlan: output_vlan.filter(|_| output_port.is_none()),
            snaplen: row.number("snaplen"),
            unsupported: row.finish(),
        }
    }

    fn check_ports(&mut self, db: &Database, own: &[Port]) {
        let named =
            self.select_src_ports.iter().chain(&self.select_dst_ports).chain(&self.output_port);
        let foreign = named.filter(|&&uuid| own.iter().all(|port| port.uuid != uuid));
        let names: BTreeSet<_> =
            foreign.filter_map(|&uuid| db.row("Port", uuid)).map(Row::name).collect();
        self.unsupported
            .extend(names.iter().map(|name| format!("port {name:?} is on another bridge")));
    }
}

/// Takes out of a spanning tree the ports that cannot have a part, and any number that another port has.
fn admit_tree_ports(tree: SpanningTree, bridge: &mut Bridge) {
    let (name, mut numbers, mut room) = (tree.name(), HashSet::new(), tree.max_port_number());
    for Port { uuid, name: port, interfaces, stp, rstp, unsupported, .. } in &mut bridge.ports {
        let own = if tree.is_rapid { rstp } else { stp };
        let is_mirror = bridge.mirrors.iter().any(|it| it.output_port == Some(*uuid));
        let is_internal = matches!(interfaces[..], [ref only] if matches!(only.kind, Ok(InterfaceKind::Internal { .. })));
        own.takes_part &= !is_mirror && !is_internal && *port != bridge.name;
        let obstacle = match interfaces.len() {
            _ if !own.takes_part => continue,
            2.. => Some("does not run on bonds"),
            _ => (room == 0).then_some("has no port number left"),
        };
        if let Some(obstacle) = obstacle {
            own.takes_part = false;
            unsupported
                .push(format!("{name} {obstacle}, so it cannot see a loop through this port"));
            continue;
        }
        room -= 1;
        if let Some(number) = own.number.take_if(|number| !numbers.insert(*number)) {
            unsupported.push(format!("other_config:{name}-port-num={number} is another port's"));
        }
    }
}
