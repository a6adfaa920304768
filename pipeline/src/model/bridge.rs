//! One bridge's state.

use std::sync::Arc;

use vswitch_export::Exporters;
use vswitch_openflow::TableId;
use vswitch_openflow::message::{FragmentHandling, TableDesc, TableFeatures};
use vswitch_packet::Time;
use vswitch_tables::counters::Counters;
use vswitch_tables::flow_tables::{DEFAULT_FLOW_LIMIT, FlowTable};
use vswitch_tables::groups::Groups;
use vswitch_tables::meters::Meters;
use vswitch_tables::rule::Rule;
use vswitch_tables::{Tables, TablesId};

use super::mac_table::MacTable;
use super::{Listeners, MulticastTable, Port, Ports};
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

/// The tables that controllers fill during `flow-restore-wait`, while packets meet restored ones.
pub struct Incoming {
    pub tables: Tables,
    /// Whether a controller has changed them at all.
    pub is_touched: bool,
    /// Whether a controller has asked to delete any of the restored flows.
    pub deletes_restored: bool,
}

pub struct Leftovers {
    /// When they are deleted.
    pub until: Time,
    pub rules: Vec<Arc<Rule>>,
    pub groups: Groups,
    pub meters: Meters,
}

pub struct Bridge {
    pub id: BridgeId,
    pub spec: BridgeSpec,
    pub ports: Ports,
    /// What packets meet.
    pub tables: Tables,
    pub incoming: Option<Incoming>,
    /// What was restored, and has not been installed again since.
    pub leftovers: Option<Leftovers>,
    /// Under a lock of its own, since traffic changes it.
    pub macs: Arc<MacTable>,
    pub multicast: Arc<MulticastTable>,
    pub exporters: Exporters,
    /// One for each of the specified mirrors.
    pub mirrored: Vec<Arc<Counters>>,
    pub fragments: FragmentHandling,
    pub listeners: Arc<Listeners>,
    pub readiness: Readiness,
}

impl Bridge {
    /// A bridge that has yet to be given its ports and mirrors.
    pub fn new(id: BridgeId, spec: BridgeSpec, tables: Tables) -> Self {
        Self {
            id,
            exporters: Exporters::default().respecified(&spec.export),
            spec: BridgeSpec { ports: Vec::new(), mirrors: Vec::new(), ..spec },
            ports: Ports::default(),
            tables,
            incoming: None,
            leftovers: None,
            macs: Arc::default(),
            multicast: Arc::default(),
            mirrored: Vec::new(),
            fragments: FragmentHandling::default(),
            listeners: Arc::default(),
            readiness: Readiness::AwaitingFlows,
        }
    }

    /// What controllers see and change.
    pub fn programmed(&self) -> &Tables {
        self.incoming.as_ref().map_or(&self.tables, |incoming| &incoming.tables)
    }

    /// The tables with `id`, unless others have taken their place.
    pub fn tables_with(&self, id: TablesId) -> Option<&Tables> {
        [&self.tables, self.programmed()].into_iter().find(|tables| tables.id == id)
    }

    pub fn tables_with_mut(&mut self, id: TablesId) -> Option<&mut Tables> {
        let incoming = self.incoming.as_mut().map(|incoming| &mut incoming.tables);
        incoming.into_iter().chain([&mut self.tables]).find(|tables| tables.id == id)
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
    pub fn evicts(&self, id: TableId, table: &FlowTable) -> bool {
        table.config.eviction || self.spec.tables.get(&id).is_some_and(|spec| spec.evict)
    }

    /// The name that the database gives a table, which controllers cannot change.
    pub fn fixed_table_name(&self, table: TableId) -> Option<&String> {
        self.spec.tables.get(&table)?.name.as_ref()
    }

    pub fn table_features(&self, id: TableId, table: &FlowTable) -> TableFeatures {
        let name = self.fixed_table_name(id).unwrap_or(&table.name).clone();
        TableFeatures { table: id, name, max_entries: self.flow_limit(id) }
    }

    pub fn table_desc(&self, id: TableId, table: &FlowTable) -> TableDesc {
        let limit = u64::from(self.flow_limit(id));
        let percent_free =
            (limit.saturating_sub(table.active.into()) * 100).checked_div(limit).unwrap_or(100);
        TableDesc { table: id, config: table.config, percent_free: percent_free as u8 }
    }

    /// Takes on all of `spec` but its ports, and returns the one before.
    pub fn respecify(&mut self, mut spec: BridgeSpec) -> BridgeSpec {
        spec.mirrors.truncate(MirrorSpec::MAX);
        let counters = |new: &MirrorSpec| {
            let old = self.spec.mirrors.iter().position(|old| old.name == new.name);
            old.map(|index| Arc::clone(&self.mirrored[index])).unwrap_or_default()
        };
        self.mirrored = spec.mirrors.iter().map(counters).collect();
        self.exporters = self.exporters.respecified(&spec.export);
        // Controllers learn these when they connect, so they must connect again.
        if self.spec.datapath_id != spec.datapath_id {
            self.listeners.close_all();
        } else if self.spec.versions != spec.versions {
            self.listeners.close_outdated(&spec.versions);
        }
        std::mem::replace(&mut self.spec, spec)
    }
}
