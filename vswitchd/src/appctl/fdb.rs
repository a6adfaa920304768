//! Commands about the addresses that NORMAL has learned.

use vswitch_openflow::OfPort;
use vswitch_packet::Mac;
use vswitch_pipeline::model::Station;

use super::{Command, Context, Reply, bridge, command, parse, say, silence};

const MAX_VLAN: u16 = 4095;

pub const COMMANDS: &[Command] = &[
    command("fdb/add", "bridge port vlan mac", 4..=4, add),
    command("fdb/del", "bridge vlan mac", 3..=3, delete),
    command("fdb/flush", "[bridge]", 0..=1, flush),
    command("fdb/show", "bridge", 1..=1, show),
];

fn parse_station(vlan: &str, mac: &str) -> Result<(u16, Mac), String> {
    match (parse(vlan, "VLAN")?, parse::<Mac>(mac, "MAC address")?) {
        (vlan, _) if vlan > MAX_VLAN => Err(format!("invalid VLAN {vlan}: the last is {MAX_VLAN}")),
        (_, mac) if mac.is_multicast() => Err(format!("{mac} is a multicast address")),
        station => Ok(station),
    }
}

fn add(context: &mut Context, arguments: &[&str]) -> Reply {
    let (bridge, port) = (&bridge(context, arguments[0])?.name, arguments[1]);
    let (vlan, mac) = parse_station(arguments[2], arguments[3])?;
    if !context.switch.add_static_station(bridge, port, vlan, mac) {
        return Err("could not add static mac entry: no such port".to_owned());
    }
    silence()
}

fn delete(context: &mut Context, arguments: &[&str]) -> Reply {
    let bridge = &bridge(context, arguments[0])?.name;
    let (vlan, mac) = parse_station(arguments[1], arguments[2])?;
    if !context.switch.remove_station(bridge, vlan, mac) {
        return Err("could not find static mac entry".to_owned());
    }
    silence()
}

fn flush(context: &mut Context, arguments: &[&str]) -> Reply {
    let bridge = arguments.first().map(|name| bridge(context, name)).transpose()?;
    let flushed = context.switch.flush_stations(bridge.map(|bridge| bridge.name.as_str()));
    flushed.map_err(|error| error.to_string())?;
    Ok("table successfully flushed".to_owned())
}

fn show(context: &mut Context, arguments: &[&str]) -> Reply {
    let bridge = &bridge(context, arguments[0])?.name;
    let stations = context.switch.stations(bridge).map_err(|error| error.to_string())?;
    let mut out = " port  VLAN  MAC                Age\n".to_owned();
    for Station { port, vlan, mac, age } in stations {
        let port = if port == OfPort::LOCAL { "LOCAL".to_owned() } else { port.0.to_string() };
        let age = age.map_or("static".to_owned(), |age| age.as_secs().to_string());
        say!(out, "{port:>5}  {vlan:>4}  {mac}  {age:>3}");
    }
    Ok(out)
}
