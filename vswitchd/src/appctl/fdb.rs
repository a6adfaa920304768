//! Commands about the addresses that NORMAL has learned.

use vswitch_ofproto::Switch;
use vswitch_openflow::OfPort;
use vswitch_packet::Mac;
use vswitch_pipeline::model::{Location, Station, Turnover};

use super::{Command, Reply, no_such_bridge, parse, say, silence, switch_command};

const MAX_VLAN: u16 = 4095;

pub const COMMANDS: &[Command] = &[
    switch_command("fdb/add", "bridge port vlan mac", 4..=4, add),
    switch_command("fdb/del", "bridge vlan mac", 3..=3, delete),
    switch_command("fdb/flush", "[bridge]", 0..=1, flush),
    switch_command("fdb/show", "bridge", 1..=1, show),
    switch_command("fdb/stats-clear", "[bridge]", 0..=1, |switch, arguments| {
        let tables = switch.mac_tables(arguments.first().copied()).map_err(no_such_bridge)?;
        tables.iter().for_each(|(table, _)| table.clear_turnover());
        Ok("statistics successfully cleared".to_owned())
    }),
    switch_command("fdb/stats-show", "bridge", 1..=1, show_statistics),
];

fn parse_station(vlan: &str, mac: &str) -> Result<(u16, Mac), String> {
    match (parse(vlan, "VLAN")?, parse::<Mac>(mac, "MAC address")?) {
        (vlan, _) if vlan > MAX_VLAN => Err(format!("invalid VLAN {vlan}: the last is {MAX_VLAN}")),
        (_, mac) if mac.is_multicast() => Err(format!("{mac} is a multicast address")),
        station => Ok(station),
    }
}

fn port_name(port: OfPort) -> String {
    if port == OfPort::LOCAL { "LOCAL".to_owned() } else { port.0.to_string() }
}

fn add(switch: &Switch, arguments: &[&str]) -> Reply {
    let station = parse_station(arguments[2], arguments[3])?;
    let locate = || switch.mac_tables(Some(arguments[0])).ok()?.first()?.0.locate(station).0;
    let before = locate();
    if !switch.add_static_station(arguments[0], arguments[1], station).map_err(no_such_bridge)? {
        return Err("could not add static mac entry: no such port".to_owned());
    }
    let is_replaced = |before: &Location| {
        !before.is_static || locate().is_some_and(|now| now.port != before.port)
    };
    Ok(before.filter(is_replaced).map_or(String::new(), |Location { port, is_static, .. }| {
        let kind = if is_static { "static" } else { "dynamic" };
        format!("Overriding already existing {kind} entry on {}", port_name(port))
    }))
}

fn delete(switch: &Switch, arguments: &[&str]) -> Reply {
    let station = parse_station(arguments[1], arguments[2])?;
    if !switch.remove_station(arguments[0], station).map_err(no_such_bridge)? {
        return Err("could not find static mac entry".to_owned());
    }
    silence()
}

fn flush(switch: &Switch, arguments: &[&str]) -> Reply {
    switch.flush_stations(arguments.first().copied()).map_err(no_such_bridge)?;
    Ok("table successfully flushed".to_owned())
}

fn show(switch: &Switch, arguments: &[&str]) -> Reply {
    let stations = switch.stations(arguments[0]).map_err(no_such_bridge)?;
    let mut out = " port  VLAN  MAC                Age\n".to_owned();
    for Station { port, vlan, mac, age } in stations {
        let port = port_name(port);
        let age = age.map_or("static".to_owned(), |age| age.as_secs().to_string());
        say!(out, "{port:>5}  {vlan:>4}  {mac}  {age:>3}");
    }
    Ok(out)
}

fn show_statistics(switch: &Switch, arguments: &[&str]) -> Reply {
    let mut out = format!("Statistics for bridge {:?}:\n", arguments[0]);
    for (table, limit) in switch.mac_tables(Some(arguments[0])).map_err(no_such_bridge)? {
        let Turnover { learned, expired, evicted, moved } = table.turnover();
        say!(out, "  Current/maximum MAC entries in the table: {}/{limit}", table.count());
        say!(out, "  Current static MAC entries in the table : {}", table.static_count());
        for (what, count) in [
            ("learned", learned),
            ("expired", expired),
            ("evicted", evicted),
            ("port moved", moved),
        ] {
            say!(out, "  {:<40}: {count}", format!("Total number of {what} MAC entries"));
        }
    }
    Ok(out)
}
