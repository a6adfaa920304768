//! What has to be done when a bridge's ports change.

use std::collections::HashSet;
use std::sync::Arc;

use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::{Bridge, Fact, MacTable, Part, PortChanges, Ports, State};

use super::Switch;

impl Switch {
    /// Gives a bridge the ports that `change` makes of its own, which must have the same names and
    /// kinds. The caller must hold `control`, and [follow](Self::follow_ports) the result without it.
    pub(super) fn change_ports(
        &self,
        id: BridgeId,
        change: impl FnOnce(&Bridge) -> Ports,
        at_once: impl FnOnce(&mut State),
    ) -> Option<PortChanges> {
        let (ports, changes) = self.bridge(id).ok().map(|bridge| {
            let ports = change(&bridge);
            let changes = PortChanges::between(id, &bridge.ports, &ports);
            (ports, changes)
        })?;
        let _old = self.write(|state| {
            at_once(state);
            state.bridges.get_mut(&id).map(|bridge| std::mem::replace(&mut bridge.ports, ports))
        });
        self.publish_ports(&changes);
        self.recorder.note_new_settings();
        Some(changes)
    }

    /// [`Self::change_ports`], for a caller that holds no lock.
    pub(crate) fn edit_ports(&self, id: BridgeId, change: impl FnOnce(&Bridge) -> Ports) {
        let control = self.lock(&self.control);
        let changes = self.change_ports(id, change, |_| {});
        drop(control);
        changes.into_iter().for_each(|changes| self.follow_ports(&changes));
    }

    /// Call under `control`, so that controllers hear of changes in their order.
    pub(super) fn publish_ports(&self, changes: &PortChanges) {
        self.changed(changes.stale.iter().copied());
        let Ok(listeners) = self.bridge(changes.bridge).map(|it| Arc::clone(&it.listeners)) else {
            return;
        };
        for (status, before) in &changes.statuses {
            listeners.post_port_status(status.clone(), before.as_ref());
        }
    }

    /// Forgets the addresses that no longer hold, and tells other switches where bonds have moved.
    pub(super) fn follow_ports(&self, changes: &PortChanges) {
        // As in OVS, the hosts behind a deleted port are forgotten by every bridge. They may come back
        // elsewhere, and other bridges would go on sending this way.
        let mut departed = HashSet::new();
        if !changes.unlearned.is_empty() {
            self.edit_stations(Some(changes.bridge), |macs| {
                macs.forget(|station, at| {
                    departed.extend(changes.deleted.contains(&at.port).then_some(station));
                    changes.unlearned.contains(&at.port)
                })
            });
            let is_unlearned = |port, _| changes.unlearned.contains(&port);
            self.edit_multicast(changes.bridge, |table| table.forget(is_unlearned));
        }
        if !departed.is_empty() {
            self.edit_stations(None, |macs| {
                macs.forget(|it, at| !at.is_static && departed.contains(&it))
            });
        }
        changes
            .failovers
            .iter()
            .for_each(|&member| self.announce_stations((changes.bridge, member)));
    }

    /// Changes the MAC table of one bridge, or of each, without holding the state's lock.
    pub(super) fn edit_stations(
        &self,
        only: Option<BridgeId>,
        mut edit: impl FnMut(&MacTable) -> Vec<Fact>,
    ) {
        let state = self.state.read();
        let bridges = state.bridges.values().filter(|it| only.is_none_or(|id| id == it.id));
        let tables: Vec<_> = bridges.map(|it| (it.id, Arc::clone(&it.macs))).collect();
        drop(state);
        for (id, macs) in tables {
            self.changed(edit(&macs).into_iter().map(|fact| Part::Station(id, fact)));
        }
    }
}
