//! Making the bridges what a specification says, by changing only the difference.
//!
//! The difference is worked out while packets go on, and is then swapped in at once.

use std::net::IpAddr;
use std::sync::Arc;

use vswitch_dataplane::Dependency;
use vswitch_openflow::message::{Event, FlowCommand, FlowFlags, FlowMod, RemovalReason};
use vswitch_openflow::{Action, OfPort};
use vswitch_packet::Mac;
use vswitch_pipeline::model::{
    Bridge, Directory, Listeners, Part, PortChanges, Ports, Readiness, RoutingTable, State,
};
use vswitch_pipeline::{BridgeId, BridgeSpec, Controllers, FailMode, SwitchSpec};
use vswitch_tables::Tables;
use vswitch_tables::flow_tables::FlowTables;

use super::{Switch, Target};
use crate::history::{Batch, Subject, Verb};

/// What one bridge is to get. Once that is swapped in, it holds what the bridge had.
struct Update {
    id: BridgeId,
    spec: BridgeSpec,
    ports: Ports,
    /// If it loses its flows.
    tables: Option<Tables>,
    port_changes: PortChanges,
}

impl Switch {
    /// Once this returns, no packet uses a data plane port that `spec` does not name.
    pub fn configure(&self, spec: &SwitchSpec) {
        let control = self.lock(&self.control);
        spec.bridges.iter().for_each(|wanted| self.add_bridge_if_missing(wanted));
        let state = self.state.read();
        let mut updates: Vec<_> =
            spec.bridges.iter().filter_map(|it| self.plan(&state, it)).collect();
        let is_wanted = |old: &Bridge| spec.bridges.iter().any(|it| it.name == old.spec.name);
        let mut directory =
            Directory::of(state.bridges.values().filter(|it| is_wanted(it)).map(|old| {
                (
                    old.id,
                    updates.iter().find(|it| it.id == old.id).map_or(&old.ports, |it| &it.ports),
                )
            }));
        let mut stale = stale_settings(&state, spec, &directory);
        let wait_ends = state.restore_wait && !spec.restore_wait;
        drop(state);

        let (deleted, incoming): (Vec<_>, Vec<_>) = self.write(|state| {
            state.restore_wait = spec.restore_wait;
            std::mem::swap(&mut state.directory, &mut directory);
            let incoming = updates.iter_mut().filter_map(|update| update.swap(state)).collect();
            for bridge in state.bridges.values_mut().filter(|_| !spec.restore_wait) {
                if wait_ends || bridge.readiness == Readiness::AwaitingFlows {
                    bridge.readiness = Readiness::Forwarding;
                }
            }
            (state.bridges.extract_if(.., |_, old| !is_wanted(old)).collect(), incoming)
        });
        let gone = |(id, bridge): &(_, Bridge)| {
            PortChanges::between(*id, &bridge.ports, &Ports::default())
        };
        stale.extend(deleted.iter().flat_map(|bridge| gone(bridge).stale));
        self.changed(stale);
        self.recorder.note_new_settings();
        updates.iter().for_each(|update| self.publish_ports(&update.port_changes));
        drop(control);

        deleted.iter().for_each(|(_, bridge)| bridge.listeners.close_all());
        if !deleted.is_empty() || !incoming.is_empty() {
            let unused = deleted.iter().map(|(_, bridge)| &bridge.tables).chain(&incoming);
            unused.for_each(|tables| self.recorder.note_discarded(tables));
            self.spawn(move |_| drop((deleted, incoming)));
        }
        updates.into_iter().for_each(|update| self.follow_update(update));
        if wait_ends {
            let bridges: Vec<_> = self.state.read().bridges.keys().copied().collect();
            bridges.into_iter().for_each(|id| self.take_up_incoming(id));
        }
    }

    pub fn set_routing(&self, routing: &RoutingTable) {
        let _control = self.lock(&self.control);
        if *self.state.read().routing != **routing {
            let routing = routing.clone();
            let _old = self.write(|state| std::mem::replace(&mut state.routing, routing));
            self.changed([Part::Routing]);
        }
    }

    /// Notes a neighbour that the host or an operator knows on `device`. Returns whether that is
    /// an interface of the switch.
    pub fn set_neighbour(&self, device: &str, address: IpAddr, mac: Mac) -> bool {
        let place = self.state.read().directory.by_name.get(device).copied();
        place.inspect(|&(bridge, _)| self.learn_neighbour(bridge, address, mac)).is_some()
    }

    /// Tables as a bridge starts with: empty, but for the flow that makes a lone standalone bridge a
    /// learning switch. `flows` must have no rules.
    pub(crate) fn first_tables(&self, spec: &BridgeSpec, flows: FlowTables) -> Tables {
        let normal = (Mode::of(spec) == Mode::Alone(FailMode::Standalone)).then(|| FlowMod {
            priority: 0,
            actions: Arc::new([Action::output(OfPort::NORMAL)]),
            ..FlowMod::new(FlowCommand::Add)
        });
        let tables = Tables::new(flows, normal, self.now());
        self.recorder.note_new_tables(&tables, self.now());
        tables
    }

    pub(super) fn note_flush(&self, bridge: &str, tables: &Tables, cause: &str) {
        let flows: usize = tables.flows.iter().map(|(_, table)| table.active as usize).sum();
        let (groups, meters) = (tables.groups.size(), tables.meters.size());
        let mut batch = Batch::of_switch();
        let all = [(Subject::Flow, flows), (Subject::Group, groups), (Subject::Meter, meters)];
        for (subject, count) in all.into_iter().filter(|&(_, count)| count > 0) {
            batch.describe(Verb::Deleted, subject, || format!("all {count}, since {cause}"));
        }
        self.note_changes(batch, Some(bridge));
    }

    /// Frees tables that have been replaced, in the background. `listeners` hear of their flows.
    pub(super) fn discard(&self, tables: Tables, listeners: Listeners) {
        self.recorder.note_discarded(&tables);
        self.spawn(move |switch| {
            switch.dataplane.sync();
            for rule in tables.rules() {
                rule.hide_from(Some(tables.version));
                if rule.flags.contains(FlowFlags::SEND_FLOW_REM) {
                    listeners.post(Event::FlowRemoved(
                        rule.removed(RemovalReason::Delete, switch.now()),
                    ));
                }
            }
        });
    }

    fn add_bridge_if_missing(&self, spec: &BridgeSpec) {
        if self.state.read().named(&spec.name).is_err() {
            let id = BridgeId(self.state.read().bridges_made + 1);
            let bridge =
                Bridge::new(id, spec.clone(), self.first_tables(spec, FlowTables::default()));
            self.write(|state| {
                state.bridges_made = id.0;
                state.bridges.insert(id, bridge);
            });
        }
    }

    fn plan(&self, state: &State, wanted: &BridgeSpec) -> Option<Update> {
        let bridge = state.named(&wanted.name).ok().filter(|bridge| bridge.spec != *wanted)?;
        let ports = bridge.ports.respecified(&wanted.ports, self.now());
        let tables = (Mode::of(&bridge.spec) != Mode::of(wanted))
            .then(|| self.first_tables(wanted, bridge.programmed().flows.emptied()));
        let port_changes = PortChanges::between(bridge.id, &bridge.ports, &ports);
        Some(Update { id: bridge.id, spec: wanted.clone(), ports, tables, port_changes })
    }

    /// Does what an update leaves to be done without the locks.
    fn follow_update(&self, Update { id, spec: old, tables, port_changes, .. }: Update) {
        let Ok(bridge) = self.bridge(id) else { return };
        let (flood_vlans, mac_limit) = (bridge.spec.flood_vlans.clone(), bridge.spec.mac_limit);
        let (has_new_limits, listeners) =
            (bridge.spec.tables != old.tables, bridge.listeners.snapshot());
        drop(bridge);
        if let Some(tables) = tables {
            self.note_flush(&old.name, &tables, "the bridge's controllers or fail_mode changed");
            self.discard(tables, listeners);
        }
        self.follow_ports(&port_changes);
        if flood_vlans != old.flood_vlans {
            self.edit_stations(Some(id), |macs| {
                macs.forget(|(vlan, _), _| flood_vlans.contains(&vlan))
            });
        }
        self.edit_stations(Some(id), |macs| macs.shrink_to(mac_limit));
        self.age_multicast_listeners(id, self.now());
        if has_new_limits {
            // The only failure is that the bridge has gone since.
            let _ = self.transact(id, Target::Programmed, |transaction| transaction.evict_excess());
        }
    }
}

impl Update {
    /// Returns the tables that controllers were filling, if they are now of no use.
    fn swap(&mut self, state: &mut State) -> Option<Tables> {
        let bridge = state.bridges.get_mut(&self.id)?;
        let placeholder = BridgeSpec::new("", 0);
        self.spec = bridge.respecify(std::mem::replace(&mut self.spec, placeholder));
        std::mem::swap(&mut bridge.ports, &mut self.ports);
        std::mem::swap(&mut bridge.tables, self.tables.as_mut()?);
        (bridge.readiness, bridge.leftovers) = (Readiness::AwaitingFlows, None);
        bridge.listeners.close_watchers();
        bridge.incoming.take().map(|incoming| incoming.tables)
    }
}

/// What translations can no longer rely on, ports apart.
fn stale_settings(state: &State, spec: &SwitchSpec, new: &Directory) -> Vec<Dependency> {
    let is_stale = |bridge: &&Bridge| {
        let wanted = spec.bridges.iter().find(|it| it.name == bridge.spec.name);
        state.restore_wait != spec.restore_wait
            || wanted.is_none_or(|wanted| !wanted.forwards_like(&bridge.spec))
    };
    let bridges = state.bridges.values().filter(is_stale).map(|bridge| Part::Bridge(bridge.id));
    let underlay_ports =
        (state.directory.underlay_ports != new.underlay_ports).then_some(Part::UnderlayPorts);
    bridges.chain(underlay_ports).map(Into::into).collect()
}

/// As in OVS, a bridge loses its flows when this changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Controlled,
    Alone(FailMode),
}

impl Mode {
    pub fn new(has_controllers: bool, fail_mode: FailMode) -> Self {
        if has_controllers { Self::Controlled } else { Self::Alone(fail_mode) }
    }

    pub fn of(spec: &BridgeSpec) -> Self {
        Self::new(spec.controllers != Controllers::None, spec.fail_mode)
    }
}
