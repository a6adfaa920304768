//! The ports at one moment.

use std::sync::Arc;

use vswitch_packet::VlanLimit;

use super::{DpPort, Port};

/// What a poll thread copies when the epoch moves, so that it need not lock to read it.
#[derive(Clone)]
pub(crate) struct Snapshot {
    /// Indexed by [`DpPort`].
    pub ports: Vec<Option<Arc<Port>>>,
    pub vlan_limit: VlanLimit,
}

impl Snapshot {
    pub fn port(&self, number: DpPort) -> Option<&Arc<Port>> {
        self.ports.get(number.index())?.as_ref()
    }
}
