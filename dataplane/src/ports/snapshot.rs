//! The ports at one moment.

use std::sync::Arc;

use vswitch_packet::VlanLimit;

use super::{DpPort, Port};
use crate::shortcut::Table;

/// What a poll thread copies when the epoch moves, so that it need not lock to read it.
#[derive(Clone)]
pub(crate) struct Snapshot {
    /// Indexed by [`DpPort`].
    pub ports: Vec<Option<Arc<Port>>>,
    pub vlan_limit: VlanLimit,
    pub shortcut: Option<Arc<Table>>,
}

impl Snapshot {
    pub fn port(&self, number: DpPort) -> Option<&Arc<Port>> {
        self.ports.get(number.index())?.as_ref()
    }
}
