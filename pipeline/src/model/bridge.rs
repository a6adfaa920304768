//! One bridge's state.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use vswitch_openflow::message::{Event, FragmentHandling, TableFeatures};
use vswitch_openflow::{GroupId, MeterId, OfPort, TableId};
use vswitch_tables::counters::Counters;
use vswitch_tables::flow_tables::{DEFAULT_FLOW_LIMIT, FlowTable, FlowTables};
use vswitch_tables::groups::GroupEntry;
use vswitch_tables::meters::MeterEntry;

use super::mac_table::MacTable;
use super::{Listeners, Port, Ports};
use crate::{BridgeId, BridgeSpec, Controllers, FailMode, MirrorOutput, MirrorSpec};

/// Whether a bridge's flows can be trusted while `flow-restore-wait` is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// It has been held back ever since it was emptied, so its flows may be incomplete.
    AwaitingFlows,
    Forwarding,
    /// It forwarded with these flows before a restart, and need not wait for any others.
    Resumed,
}

pub struct Bridge {
    pub id: BridgeId,
    pub spec: BridgeSpec,
    pub ports: Ports,
    pub flows: FlowTables,
    pub groups: BTreeMap<GroupId, Arc<GroupEntry>>,
    pub meters: BTreeMap<MeterId, MeterEntry>,
    /// Under a lock of its own, since traffic changes it.
    pub macs: RwLock<MacTable>,
    /// One for each of the specified mirrors.
    pub mirrored: Vec<Arc<Counters>>,
    pub fragments: FragmentHandling,
    pub listeners: Arc<Listeners>,
    pub readiness: Readiness,
}

impl Bridge {
    /// A bridge that has yet to be given its ports and mirrors.
    pub fn new(id: BridgeId, spec: BridgeSpec) -> Self {
        Self {
            id,
            spec: BridgeSpec { ports: Vec::new(), mirrors: Vec::new(), ..spec },
            ports: Ports::default(),
            flows: FlowTables::default(),
            groups: BTreeMap::new(),
            meters: BTreeMap::new(),
            macs: RwLock::default(),
            mirrored: Vec::new(),
            fragments: FragmentHandling::default(),
            listeners: Arc::default(),
            readiness: Readiness::AwaitingFlows,
        }
    }

    /// Whether it has given up on its controllers, and acts as a learning switch.
    pub fn has_failed_open(&self) -> bool {
        (self.spec.fail_mode, self.spec.controllers) == (FailMode::Standalone, Controllers::Lost)
    }

    pub fn is_mirror_output(&self, port: &Port) -> bool {
        let is_output =
            |output: &_| matches!(output, MirrorOutput::Port(name) if *name == port.spec.name);
        self.spec.mirrors.iter().any(|mirror| is_output(&mirror.output))
    }

    pub fn flow_limit(&self, table: TableId) -> u32 {
        self.spec.tables.get(&table).and_then(|spec| spec.flow_limit).unwrap_or(DEFAULT_FLOW_LIMIT)
    }

    /// Whether a full table makes room for a new flow.
    pub fn evicts(&self, table: TableId) -> bool {
        self.spec.tables.get(&table).is_some_and(|spec| spec.evict)
            || self.flows.get(table).is_some_and(|table| table.config.eviction)
    }

    /// The name that the database gives a table, which controllers cannot change.
    pub fn fixed_table_name(&self, table: TableId) -> Option<&String> {
        self.spec.tables.get(&table)?.name.as_ref()
    }

    pub fn table_features(&self, id: TableId, table: &FlowTable) -> TableFeatures {
        let name = self.fixed_table_name(id).unwrap_or(&table.name).clone();
        TableFeatures { table: id, name, max_entries: self.flow_limit(id) }
    }

    /// Takes on all of `spec` but its ports.
    pub fn respecify(&mut self, spec: &BridgeSpec) {
        let counters = |new: &MirrorSpec| {
            let old = self.spec.mirrors.iter().position(|old| old.name == new.name);
            old.map(|index| Arc::clone(&self.mirrored[index])).unwrap_or_default()
        };
        self.mirrored = spec.mirrors.iter().take(MirrorSpec::MAX).map(counters).collect();
        // Controllers learn these when they connect, so they must connect again.
        if self.spec.datapath_id != spec.datapath_id || self.spec.versions != spec.versions {
            self.listeners.close_all();
        }
        self.spec = spec.clone();
        self.spec.mirrors.truncate(MirrorSpec::MAX);
    }

    /// Tells controllers of the differences, and returns the members to which bonds have moved.
    /// The caller invalidates the topology, which covers the addresses that this forgets.
    pub fn replace_ports(&mut self, ports: Ports) -> Vec<OfPort> {
        let old = std::mem::replace(&mut self.ports, ports);
        for status in self.ports.changes_from(&old) {
            self.listeners.post(Event::PortStatus(status));
        }
        self.macs.write().forget(|(vlan, _), location| {
            let (before, now) = (old.port_of(location.port), self.ports.port_of(location.port));
            let stays = before.zip(now).is_some_and(|(before, now)| {
                before.spec.name == now.spec.name && before.spec.vlans == now.spec.vlans
            });
            !stays || self.spec.flood_vlans.contains(&vlan)
        });
        let bonds = self.ports.ports().filter(|port| port.is_bond());
        let moved =
            bonds.filter(|new| old.port_of(new.id()).is_some_and(|o| o.active != new.active));
        moved.filter_map(|bond| bond.active).collect()
    }
}
