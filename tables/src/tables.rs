//! All that a controller programs in one bridge.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use vswitch_openflow::message::FlowMod;
use vswitch_packet::Time;

use crate::flow_tables::FlowTables;
use crate::groups::Groups;
use crate::meters::Meters;
use crate::rule::{Rule, TablesVersion};

/// Tells tables from those that have taken their place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TablesId(pub u64);

#[derive(Debug)]
pub struct Tables {
    pub id: TablesId,
    pub version: TablesVersion,
    pub flows: FlowTables,
    pub groups: Groups,
    pub meters: Meters,
    /// A transaction holds it from its start to its end.
    pub writer: Arc<Mutex<()>>,
}

impl Tables {
    /// Tables with no group or meter. `flows` must have no rules, and get `first_flow`.
    pub fn new(mut flows: FlowTables, first_flow: Option<FlowMod>, now: Time) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (version, groups, meters, writer) = Default::default();
        if let Some(flow) = first_flow {
            let rule = Arc::new(Rule::new(&flow, flows.next_serial, version, now));
            flows.link(&rule);
            flows.table_of(&rule).active += 1;
        }
        Self { id: TablesId(MADE.fetch_add(1, Relaxed)), version, flows, groups, meters, writer }
    }

    /// Every rule that packets meet, in the order of a dump.
    pub fn rules(&self) -> Vec<Arc<Rule>> {
        self.flows.search_all(self.version).complete(&self.flows)
    }
}
