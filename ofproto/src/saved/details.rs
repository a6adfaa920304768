//! Restoring what lies around a bridge's pipeline: ports, tables and learned addresses.

use std::collections::HashMap;

use vswitch_dataplane::Tally;
use vswitch_openflow::message::{FragmentHandling, PortConfig, TABLE_COUNT, TableMiss, Vacancy};
use vswitch_openflow::{OfPort, TableId};
use vswitch_packet::{Mac, Time};
use vswitch_pipeline::model::{Attendance, Bridge, Ports, Readiness};
use vswitch_pipeline::{BondSpec, BridgeId, FailMode, PortSpec};

use super::invalid::RestoreError;
use crate::Switch;
use crate::records::format;
use crate::switch::Mode;

/// The kinds that can be set, with their numbers in OpenFlow.
const FRAGMENT_HANDLINGS: [FragmentHandling; 3] =
    [FragmentHandling::Normal, FragmentHandling::Drop, FragmentHandling::NxMatch];

pub fn check(details: &format::Details) -> Result<(), &'static str> {
    fragment_handling(details).ok_or("fragments are handled in an unknown way")?;
    let tables_exist = details.tables.iter().all(|table| table.id < TABLE_COUNT);
    tables_exist.then_some(()).ok_or("a table's number is too high")
}

/// Whether flows that were written for the saved bridge mean the same on `bridge`.
pub fn check_fit(details: &format::Details, bridge: &Bridge) -> Result<(), RestoreError> {
    let fail_mode = if details.is_secure { FailMode::Secure } else { FailMode::Standalone };
    if Mode::new(details.has_controllers, fail_mode) != Mode::of(&bridge.spec) {
        return Err(RestoreError::OtherMode);
    }
    for &format::Interface { ref name, number, .. } in &details.interfaces {
        if let Some(own) = bridge.ports.interface(OfPort::from_u16(number))
            && own.spec.name != *name
        {
            return Err(RestoreError::OtherPort {
                number,
                was: name.clone(),
                is: own.spec.name.clone(),
            });
        }
    }
    Ok(())
}

/// What names a port or mirror that has gone is passed over, here and below.
pub fn restore(switch: &Switch, id: BridgeId, details: &format::Details) {
    switch.edit_ports(id, |bridge| restored_ports(bridge, &details.interfaces, switch.now()));
    switch.edit(id, |bridge| {
        if details.has_forwarded {
            bridge.readiness = Readiness::Resumed;
        }
        bridge.fragments = fragment_handling(details).expect("it was checked");
        for id in 0..TABLE_COUNT {
            let saved = details.tables.iter().find(|it| it.id == id);
            let table = bridge.tables.flows.get_mut(TableId(id)).expect("it is below the count");
            (table.name, table.config.eviction) =
                saved.map(|it| (it.name.clone(), it.evicts)).unwrap_or_default();
        }
    });
}

pub fn restore_table_modes(switch: &Switch, id: BridgeId, modes: &format::TableModes) {
    switch.edit(id, |bridge| {
        for id in 0..TABLE_COUNT {
            let saved = modes.tables.iter().find(|it| it.id == id);
            let table = bridge.tables.flows.get_mut(TableId(id)).expect("it is below the count");
            table.miss = TableMiss::from_wire(saved.map_or(0, |it| it.miss.into()));
            table.config.vacancy =
                saved.and_then(|it| it.vacancy).map(|(down, up)| Vacancy { down, up });
            table.is_running_out = saved.is_some_and(|it| it.is_running_out);
        }
    });
}

/// Adds the counters of the ports, tables and mirrors.
pub fn credit(switch: &Switch, id: BridgeId, details: &format::Details) {
    let now = switch.now();
    let interfaces: HashMap<_, _> = details.interfaces.iter().map(|it| (&it.name, it)).collect();
    switch.read(|state| {
        let Ok(bridge) = state.bridge(id) else { return };
        for interface in bridge.ports.interfaces() {
            let Some(saved) = interfaces.get(&interface.spec.name) else { continue };
            let (received, sent) = (tally(saved.received), tally(saved.sent));
            if let Some(port) = interface.device().and_then(|it| switch.dataplane().port(it)) {
                port.received.add(received);
                port.sent.add(sent);
            } else {
                interface.received.credit(received, now);
                interface.sent.credit(sent, now);
            }
        }
        for saved in &details.tables {
            let table = bridge.tables.flows.get(TableId(saved.id)).expect("it was checked");
            table.matched.credit(tally(saved.matched), now);
            table.missed.credit(tally(saved.missed), now);
        }
        for (mirror, counters) in bridge.spec.mirrors.iter().zip(&bridge.mirrored) {
            let saved = details.mirrors.iter().find(|(name, _)| *name == mirror.name);
            counters.credit(saved.map(|&(_, copied)| tally(copied)).unwrap_or_default(), now);
        }
    });
}

/// No packet may have been translated yet.
pub fn restore_addresses(switch: &Switch, id: BridgeId, addresses: &format::Addresses) {
    switch.read(|state| {
        for &format::Neighbour { address, mac, heard } in &addresses.neighbours {
            let known = state.neighbours.get(id, address);
            if known.is_none_or(|known| known.last_heard() < Time(heard)) {
                state.neighbours.learn((id, address), Mac(mac), Time(heard), false);
            }
        }
        let Ok(bridge) = state.bridge(id) else { return };
        addresses.stations.iter().for_each(|it| restore_station(bridge, it, switch.now()));
    });
}

pub fn restore_balances(switch: &Switch, id: BridgeId, balances: &format::Balances) {
    for saved in &balances.bonds {
        let members = saved.iter().copied().map(OfPort::from_u16);
        let Some(any) = members.clone().next() else { continue };
        switch.edit_bond((id, any), |bond| bond.assign((0..=u8::MAX).zip(members)));
    }
}

/// They take the place of those that the bridge has.
pub fn restore_multicast(switch: &Switch, id: BridgeId, multicast: &format::Multicast) {
    let admitted = switch.read(|state| {
        let bridge = state.bridge(id).ok()?;
        let listener = |&(vlan, group, port, heard)| {
            let port = bridge.ports.port_of(OfPort::from_u16(port))?;
            let listener =
                Attendance { audience: (vlan, group), port: port.id(), heard: Time(heard) };
            port.spec.vlans.carries(vlan).then_some(listener)
        };
        Some((
            bridge.spec.snooping?.limit,
            Vec::from_iter(multicast.listeners.iter().filter_map(listener)),
        ))
    });
    let Some((limit, listeners)) = admitted else { return };
    switch.edit_multicast(id, |table| {
        let gone = table.forget(|_, _| true).into_iter();
        gone.chain(listeners.into_iter().flat_map(|it| table.join(it, limit))).collect()
    });
}

/// Notes when each station was last heard.
pub fn credit_addresses(switch: &Switch, id: BridgeId, addresses: &format::Addresses) {
    let Ok(macs) = switch.read(|state| state.bridge(id).map(|it| it.macs.clone())) else { return };
    for &format::Station { vlan, mac, heard, .. } in &addresses.stations {
        if let Some((at, heard)) = macs.locate((vlan, Mac(mac))).0.zip(heard) {
            at.activity.used.advance(Time(heard));
        }
    }
}

pub fn tally((packets, bytes): format::Traffic) -> Tally {
    Tally { packets, bytes }
}

fn restored_ports(bridge: &Bridge, saved: &[format::Interface], now: Time) -> Ports {
    let saved: HashMap<_, _> = saved.iter().map(|it| (&it.name, it)).collect();
    let ports = bridge.ports.changed(|interface| {
        let Some(saved) = saved.get(&interface.spec.name) else { return };
        let mut config = PortConfig::from_bits_truncate(saved.config);
        if interface.device().is_some() {
            // A device remembers whether it is up, and knows if that has changed since.
            config.set(PortConfig::PORT_DOWN, !interface.spec.admin_up);
        }
        (interface.config, interface.added) = (config, Time(saved.added));
    });
    // A bond stays on the member that was its primary for a moment, unless it has a real one.
    let prefer_active = |port: &PortSpec| {
        let mut members = port.interfaces.iter().map(|member| &member.name);
        let active = members.find(|name| saved.get(name).is_some_and(|it| it.is_active));
        PortSpec {
            bond: BondSpec { primary: active.cloned(), ..port.bond.clone() },
            ..port.clone()
        }
    };
    let steered: Vec<_> = bridge.spec.ports.iter().map(prefer_active).collect();
    ports.respecified(&steered, now).respecified(&bridge.spec.ports, now)
}

fn restore_station(bridge: &Bridge, saved: &format::Station, now: Time) {
    let (number, vlan) = (OfPort::from_u16(saved.port), saved.vlan);
    let Some(port) = bridge.ports.port_of(number) else { return };
    let could_learn = port.spec.vlans.carries(vlan) && !bridge.spec.flood_vlans.contains(&vlan);
    let is_static = saved.heard.is_none();
    let (key, heard) = ((vlan, Mac(saved.mac)), saved.heard.map_or(now, Time));
    let known = bridge.macs.locate(key).0.map(|at| (at.port, at.is_static));
    if (is_static || could_learn) && known != Some((port.id(), is_static)) {
        bridge.macs.learn(key, port.id(), is_static, bridge.spec.mac_limit, heard);
    }
}

fn fragment_handling(details: &format::Details) -> Option<FragmentHandling> {
    FRAGMENT_HANDLINGS.into_iter().find(|&handling| handling as u8 == details.fragments)
}
