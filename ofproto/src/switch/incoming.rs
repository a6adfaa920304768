//! Going over from restored tables to those that controllers fill during `flow-restore-wait`.
//!
//! A controller that starts with the flag set expects an empty switch, and may number its tables
//! differently than before. So it gets empty tables, and packets meet only the restored ones. When the
//! flag is cleared, one of two things happens at once:
//!
//! - If all that it has installed is among what was restored, the pipeline is taken to be the same, and
//!   the restored tables stay. That matters because some controllers clear the flag early: Antrea 1.x does so
//!   before it has installed its Services, routes and policies. What is not installed again in time is deleted.
//! - Otherwise the new tables take the place of the restored ones.

use std::sync::Arc;

use tracing::info;
use vswitch_openflow::Error;
use vswitch_openflow::message::FlowFilter;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::{Incoming, Listeners, Part};
use vswitch_tables::TablesId;
use vswitch_tables::flow_tables::FlowTables;

use super::{Switch, Target};

impl Switch {
    /// Gives controllers empty tables, if `flow-restore-wait` is set.
    pub(crate) fn expect_incoming(&self, id: BridgeId) {
        let tables = self.read(|state| {
            let bridge = state.bridges.get(&id).filter(|_| state.restore_wait)?;
            Some(self.first_tables(&bridge.spec, FlowTables::default()))
        });
        self.edit(id, |it| {
            it.incoming =
                tables.map(|tables| Incoming { tables, is_touched: false, deletes_restored: false })
        });
    }

    /// A bridge that is between restored tables and new ones, if any is.
    pub fn bridge_in_transition(&self) -> Option<String> {
        self.read(|state| {
            let mut bridges = state.bridges.values();
            let found = bridges.find(|it| it.incoming.is_some() || it.leftovers.is_some());
            found.map(|bridge| bridge.spec.name.clone())
        })
    }

    pub(super) fn take_up_incoming(&self, id: BridgeId) {
        let Some((incoming, writer)) = self.read(|state| {
            let tables = &state.bridges.get(&id)?.incoming.as_ref()?.tables;
            Some((tables.id, Arc::clone(&tables.writer)))
        }) else {
            return;
        };
        let _writer = self.lock(&writer);
        let difference = self.merge_incoming(id, incoming).err();

        let control = self.lock(&self.control);
        let unused = self.write(|state| {
            let bridge = state.bridges.get_mut(&id)?;
            let mut tables = bridge.incoming.take()?.tables;
            if difference.is_some() {
                std::mem::swap(&mut bridge.tables, &mut tables);
            } else {
                bridge.listeners.close_watchers();
            }
            Some((bridge.spec.name.clone(), tables))
        });
        self.changed(difference.is_some().then_some(Part::Bridge(id)));
        self.recorder.note_new_settings();
        drop(control);
        let Some((name, tables)) = unused else { return };
        match difference {
            Some(why) => {
                self.note_flush(
                    &name,
                    &tables,
                    "those added during flow-restore-wait replace them",
                );
                info!("bridge {name:?}: the new flows replace the restored ones: {}", why.detail)
            }
            None => {
                info!("bridge {name:?}: keeping the restored flows, which the new ones agree with")
            }
        }
        self.discard(tables, Listeners::default());
    }

    /// Fails, and changes nothing, if the incoming tables are not a part of the restored ones.
    fn merge_incoming(&self, id: BridgeId, incoming: TablesId) -> Result<(), Error> {
        if !self.bridge(id)?.incoming.as_ref().is_some_and(|it| it.is_touched) {
            return Ok(());
        }
        let rules = self.select(id, Target::Tables(incoming), &FlowFilter::default())?;
        self.transact(id, Target::Live, |transaction| transaction.merge_incoming(&rules))
    }
}
