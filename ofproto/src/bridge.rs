//! One bridge's state.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use vswitch_openflow::message::{FragmentHandling, TableFeatures};
use vswitch_openflow::{GroupId, MeterId, TableId};

use crate::counters::Counters;
use crate::flow_tables::{DEFAULT_FLOW_LIMIT, FlowTable, FlowTables};
use crate::groups::GroupEntry;
use crate::listeners::Listeners;
use crate::mac_table::MacTable;
use crate::meters::MeterEntry;
use crate::ports::{Port, Ports};
use crate::{BridgeSpec, Controllers, FailMode, MirrorOutput};

/// Never used again, so what outlives a bridge cannot take another of the same name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct BridgeId(pub u32);

/// Whether a bridge's flows can be trusted while `flow-restore-wait` is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    /// It has been held back ever since it was emptied, so its flows may be incomplete.
    Awaited,
    Begun,
    /// It forwarded with these flows before a restart, and need not wait for any others.
    Resumed,
}

pub(crate) struct Bridge {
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
    pub service: Service,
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
            service: Service::Awaited,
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
}
