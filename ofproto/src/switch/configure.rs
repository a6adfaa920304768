//! Making the bridges what a specification says, by changing only the difference.

use std::net::IpAddr;
use std::sync::Arc;

use vswitch_openflow::message::{FlowCommand, FlowMod, GroupMod, MeterMod};
use vswitch_openflow::{Action, Error, OfPort};
use vswitch_packet::Mac;
use vswitch_pipeline::model::{Bridge, Part, Readiness, RoutingTable};
use vswitch_pipeline::{BridgeId, BridgeSpec, Controllers, FailMode, SwitchSpec};

use crate::Switch;

impl Switch {
    /// Once this returns, no packet uses a data plane port that `spec` does not name.
    pub fn configure(&self, spec: &SwitchSpec) {
        let writer = self.writer.lock();
        let mut state = self.state.write();
        let unwanted =
            |_: &_, old: &mut Bridge| spec.bridges.iter().all(|b| b.name != old.spec.name);
        let deleted: Vec<_> = state.bridges.extract_if(.., unwanted).collect();
        let mut changed = !deleted.is_empty() || state.restore_wait != spec.restore_wait;
        let wait_ends = state.restore_wait && !spec.restore_wait;
        state.restore_wait = spec.restore_wait;

        let (mut to_reset, mut failovers) = (Vec::new(), Vec::new());
        for wanted in &spec.bridges {
            let id = state.named(&wanted.name).map(|bridge| bridge.id).unwrap_or_else(|_| {
                state.bridges_made += 1;
                let id = BridgeId(state.bridges_made);
                state.bridges.insert(id, Bridge::new(id, wanted.clone()));
                to_reset.push(id);
                id
            });
            let bridge = state.bridges.get_mut(&id).expect("it was found or made");
            if bridge.spec != *wanted {
                changed = true;
                if Mode::of(&bridge.spec) != Mode::of(wanted) {
                    bridge.readiness = Readiness::AwaitingFlows;
                    to_reset.push(id);
                }
                let ports = bridge.ports.respecified(&wanted.ports, self.now());
                bridge.respecify(wanted);
                failovers.extend(bridge.replace_ports(ports).into_iter().map(|port| (id, port)));
            }
            if wait_ends || !spec.restore_wait && bridge.readiness == Readiness::AwaitingFlows {
                bridge.readiness = Readiness::Forwarding;
            }
        }
        if changed {
            state.rebuild_directory();
            self.changed([Part::Topology]);
        }
        drop((state, writer));

        deleted.iter().for_each(|(_, bridge)| bridge.listeners.close_all());
        for id in to_reset {
            self.reset(id).unwrap_or_else(|error| tracing::warn!("cannot reset flows: {error}"));
        }
        failovers.into_iter().for_each(|place| self.announce_stations(place));
    }

    pub fn set_routing(&self, routing: &RoutingTable) {
        if *self.state.read().routing != **routing {
            self.state.write().routing = routing.clone();
            self.changed([Part::Routing]);
        }
    }

    /// Notes a neighbour that the host or an operator knows on `device`. Returns whether that is
    /// an interface of the switch.
    pub fn set_neighbour(&self, device: &str, address: IpAddr, mac: Mac) -> bool {
        let place = self.state.read().directory.by_name.get(device).copied();
        place.inspect(|&(bridge, _)| self.learn_neighbour(bridge, address, mac)).is_some()
    }

    /// Empties the tables, but for the flow that makes a lone standalone bridge a learning switch.
    pub(crate) fn reset(&self, bridge: BridgeId) -> Result<(), Error> {
        self.transact(bridge, |transaction| {
            transaction.flow_mod(FlowMod::new(FlowCommand::Delete))?;
            transaction.group_mod(GroupMod::Delete(None))?;
            transaction.meter_mod(MeterMod::Delete(None))?;
            if transaction.read(|it| Mode::of(&it.spec)) != Mode::Alone(FailMode::Standalone) {
                return Ok(());
            }
            let actions = Arc::new([Action::output(OfPort::NORMAL)]);
            transaction.flow_mod(FlowMod { priority: 0, actions, ..FlowMod::new(FlowCommand::Add) })
        })
    }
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
