//! What the journal is told of a transaction.

use std::sync::Arc;

use vswitch_tables::tlv::TlvTable;

use super::Transaction;
use crate::records::{encode, format};
use crate::switch::journal::Commit;

impl Transaction<'_> {
    /// Call just before the commit. `None` if it changes no pipeline, or if nobody follows.
    pub(super) fn record(&mut self) -> Option<Commit> {
        let has_flows = !self.changed_tables.is_empty();
        if !self.switch.recorder.is_on() || !has_flows && self.stale.is_empty() {
            return None;
        }
        let tlv: TlvTable = self.read(|_, tables| tables.flows.tlv.clone());
        let meter = |id| (id, self.meters.get(&id).map(encode::meter));
        let group = |id| (id, self.groups.get(&id).map(|entry| encode::group(entry, &tlv)));
        let record = format::Change {
            tlv_table: self.is_edited.then(|| encode::tlv_table(&tlv)),
            meters: self
                .changed_meters
                .iter()
                .copied()
                .map(meter)
                .map(|(id, it)| (id.0, it))
                .collect(),
            groups: self
                .changed_groups
                .iter()
                .copied()
                .map(group)
                .map(|(id, it)| (id.0, it))
                .collect(),
            removed_flows: self.removed.iter().map(|rule| rule.serial).collect(),
            ..format::Change::new(self.tables.0, self.now.0)
        };
        let rules = self.added.iter().filter(|rule| rule.is_current()).map(Arc::clone).collect();
        Some(Commit { record, rules, tlv })
    }
}
