//! Learning from IGMP and MLD where multicast is wanted.

use std::sync::Arc;
use std::time::Duration;

use vswitch_packet::{Packet, Time};
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::{Attendance, Audience, MulticastTable, NoSuchBridge, Part, PortRef};
use vswitch_protocols::multicast::{self, Notice};

use super::Switch;

impl Switch {
    /// Each with its age. `None` if the bridge does not snoop.
    pub fn multicast_listeners(
        &self,
        bridge: &str,
    ) -> Result<Option<Vec<(Attendance, Duration)>>, NoSuchBridge> {
        let table = self
            .state
            .read()
            .named(bridge)
            .map(|it| it.spec.snooping.map(|_| Arc::clone(&it.multicast)))?;
        let with_age = |it: Attendance| (it, self.now() - it.heard);
        Ok(table.map(|table| table.attendances().into_iter().map(with_age).collect()))
    }

    pub fn flush_multicast_listeners(&self, bridge: &str) -> Result<(), NoSuchBridge> {
        let id = self.state.read().named(bridge)?.id;
        self.edit_multicast(id, |table| table.forget(|_, _| true));
        Ok(())
    }

    pub(super) fn snoop(&self, (id, port): PortRef, vlan: u16, packet: &Packet, now: Time) {
        // The port may have gone since the packet was translated.
        let bridge = self.bridge(id).ok().filter(|it| it.ports.port_of(port).is_some());
        let Some(spec) = bridge.and_then(|bridge| bridge.spec.snooping) else { return };
        self.edit_multicast(id, |table| {
            let join = |group| {
                table.join(Attendance { audience: (vlan, group), port, heard: now }, spec.limit)
            };
            let follow = |notice| match notice {
                Notice::Router => join(None),
                Notice::Joins(group) => join(Some(group)),
                Notice::Leaves(group) => table.leave((vlan, Some(group)), port),
            };
            multicast::read(packet).into_iter().flat_map(follow).collect()
        });
    }

    /// Forgets those who have been silent too long, and any that the settings leave no room for.
    pub(super) fn age_multicast_listeners(&self, id: BridgeId, now: Time) {
        let Ok(spec) = self.bridge(id).map(|bridge| bridge.spec.snooping) else { return };
        self.edit_multicast(id, |table| {
            let aged = table.forget(|_, heard| spec.is_none_or(|spec| now - heard >= spec.ageing));
            [aged, table.shrink_to(spec.map_or(0, |spec| spec.limit))].concat()
        });
    }

    /// Changes a bridge's table without holding the state's lock.
    pub(crate) fn edit_multicast(
        &self,
        id: BridgeId,
        edit: impl FnOnce(&MulticastTable) -> Vec<Audience>,
    ) {
        let Ok(table) = self.bridge(id).map(|bridge| Arc::clone(&bridge.multicast)) else { return };
        self.changed(edit(&table).into_iter().map(|audience| Part::Audience(id, audience)));
    }
}
