//! Saving and restoring what lies around a bridge's pipeline: ports, tables and learned addresses.

use std::collections::HashMap;

use vswitch_openflow::message::{FragmentHandling, PortConfig, TABLE_COUNT};
use vswitch_openflow::{OfPort, TableId};
use vswitch_packet::{Mac, Time};
use vswitch_pipeline::model::{
    Bridge, Interface, Neighbour, NeighbourKey, Ports, Readiness, State, Station,
};
use vswitch_pipeline::{BridgeId, FailMode, PortSpec};

use super::{RestoreError, format, tally, traffic};
use crate::Switch;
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

pub fn record(switch: &Switch, state: &State, bridge: &Bridge, now: Time) -> format::Details {
    let tables = bridge.tables.flows.iter().map(|(id, table)| format::Table {
        id: id.0,
        name: table.name.clone(),
        evicts: table.config.eviction,
        matched: traffic(table.matched.tally()),
        missed: traffic(table.missed.tally()),
    });
    let is_touched = |it: &format::Table| {
        !it.name.is_empty() || it.evicts || [it.matched, it.missed] != [(0, 0); 2]
    };
    let mirrors = bridge.spec.mirrors.iter().zip(&bridge.mirrored);
    let station = |Station { port, vlan, mac, age }| {
        let heard = age.map(|age| now.0 - age.as_nanos() as u64);
        format::Station { vlan, mac: mac.0, port: port.to_u16(), heard }
    };
    let neighbour = |((owner, address), known): (NeighbourKey, Neighbour)| {
        let (Mac(mac), Time(heard)) = (known.mac, known.last_heard());
        (owner == bridge.id).then_some(format::Neighbour { address, mac, heard })
    };
    format::Details {
        is_secure: bridge.spec.fail_mode == FailMode::Secure,
        has_controllers: Mode::of(&bridge.spec) == Mode::Controlled,
        has_forwarded: bridge.readiness != Readiness::AwaitingFlows,
        fragments: bridge.fragments as u8,
        interfaces: bridge
            .ports
            .interfaces()
            .map(|it| record_interface(switch, bridge, it))
            .collect(),
        tables: tables.filter(is_touched).collect(),
        mirrors: mirrors.map(|(it, copied)| (it.name.clone(), traffic(copied.tally()))).collect(),
        stations: bridge.macs.stations(now).into_iter().map(station).collect(),
        neighbours: state.neighbours.all().into_iter().filter_map(neighbour).collect(),
    }
}

/// What names a port or mirror that has gone is passed over.
pub fn restore(switch: &Switch, id: BridgeId, details: format::Details) {
    let now = switch.now();
    switch.read(|state| {
        for &format::Neighbour { address, mac, heard } in &details.neighbours {
            if state.neighbours.get(id, address).is_none() {
                state.neighbours.learn((id, address), Mac(mac), Time(heard), false);
            }
        }
    });
    switch.edit_ports(id, |bridge| restored_ports(switch, bridge, &details.interfaces, now));
    switch.edit(id, |bridge| {
        if details.has_forwarded {
            bridge.readiness = Readiness::Resumed;
        }
        bridge.fragments = fragment_handling(&details).expect("it was checked");
        for saved in &details.tables {
            let table = bridge.tables.flows.get_mut(TableId(saved.id)).expect("it was checked");
            (table.name, table.config.eviction) = (saved.name.clone(), saved.evicts);
            table.matched.credit(tally(saved.matched), now);
            table.missed.credit(tally(saved.missed), now);
        }
        for (mirror, counters) in bridge.spec.mirrors.iter().zip(&bridge.mirrored) {
            let saved = details.mirrors.iter().find(|(name, _)| *name == mirror.name);
            counters.credit(saved.map(|&(_, copied)| tally(copied)).unwrap_or_default(), now);
        }
        details.stations.iter().for_each(|station| restore_station(bridge, station, now));
    });
    if details.has_forwarded {
        switch.expect_incoming(id);
    }
}

fn record_interface(switch: &Switch, bridge: &Bridge, interface: &Interface) -> format::Interface {
    let number = interface.spec.number;
    let [received, sent] = match interface.device().and_then(|it| switch.dataplane().port(it)) {
        Some(port) => [port.received.get(), port.sent.get()],
        None => [interface.received.tally(), interface.sent.tally()],
    };
    format::Interface {
        name: interface.spec.name.clone(),
        number: number.to_u16(),
        config: interface.config.bits(),
        is_active: bridge.ports.port_of(number).is_some_and(|it| it.active == Some(number)),
        added: interface.added.0,
        received: traffic(received),
        sent: traffic(sent),
    }
}

fn restored_ports(
    switch: &Switch,
    bridge: &Bridge,
    saved: &[format::Interface],
    now: Time,
) -> Ports {
    let saved: HashMap<_, _> = saved.iter().map(|it| (&it.name, it)).collect();
    let ports = bridge.ports.changed(|interface| {
        let Some(saved) = saved.get(&interface.spec.name) else { return };
        let (received, sent) = (tally(saved.received), tally(saved.sent));
        let mut config = PortConfig::from_bits_truncate(saved.config);
        if let Some(port) = interface.device().and_then(|it| switch.dataplane().port(it)) {
            // A device remembers whether it is up, and knows if that has changed since.
            config.set(PortConfig::PORT_DOWN, !interface.spec.admin_up);
            port.received.add(received);
            port.sent.add(sent);
        } else {
            interface.received.credit(received, now);
            interface.sent.credit(sent, now);
        }
        (interface.config, interface.added) = (config, Time(saved.added));
    });
    // A bond stays on the member that was its primary for a moment, unless it has a real one.
    let prefer_active = |port: &PortSpec| {
        let mut members = port.interfaces.iter().map(|member| &member.name);
        let active = members.find(|name| saved.get(name).is_some_and(|it| it.is_active));
        PortSpec { primary: active.cloned(), ..port.clone() }
    };
    let steered: Vec<_> = bridge.spec.ports.iter().map(prefer_active).collect();
    ports.respecified(&steered, now).respecified(&bridge.spec.ports, now)
}

fn restore_station(bridge: &Bridge, saved: &format::Station, now: Time) {
    let (number, vlan) = (OfPort::from_u16(saved.port), saved.vlan);
    let Some(port) = bridge.ports.port_of(number) else { return };
    let could_learn = port.spec.vlans.carries(vlan) && !bridge.spec.flood_vlans.contains(&vlan);
    let is_static = saved.heard.is_none();
    if is_static || could_learn {
        let (key, heard) = ((vlan, Mac(saved.mac)), saved.heard.map_or(now, Time));
        bridge.macs.learn(key, port.id(), is_static, bridge.spec.mac_limit, heard);
    }
}

fn fragment_handling(details: &format::Details) -> Option<FragmentHandling> {
    FRAGMENT_HANDLINGS.into_iter().find(|&handling| handling as u8 == details.fragments)
}
