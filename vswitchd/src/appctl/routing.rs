//! Commands about the routes and neighbours by which tunnels reach their peers.

use std::net::IpAddr;

use ipnet::IpNet;
use vswitch_ofproto::Switch;
use vswitch_pipeline::model::Route;

use super::{Command, Context, Reply, command, ok, parse, reconcile, say, switch_command};

pub const COMMANDS: &[Command] = &[
    command("ovs/route/add", "ip_addr/prefix_len out_br_name [gw]", 2..=3, add_route),
    command("ovs/route/del", "ip_addr/prefix_len", 1..=1, delete_route),
    command("ovs/route/show", "", 0..=0, show_routes),
    switch_command("tnl/arp/flush", "", 0..=0, flush_neighbours),
    switch_command("tnl/arp/set", "BRIDGE IP MAC", 3..=3, set_neighbour),
    switch_command("tnl/arp/show", "", 0..=0, show_neighbours),
    switch_command("tnl/neigh/flush", "", 0..=0, flush_neighbours),
    switch_command("tnl/neigh/set", "BRIDGE IP MAC", 3..=3, set_neighbour),
    switch_command("tnl/neigh/show", "", 0..=0, show_neighbours),
];

/// A bare address is a network of one.
pub fn parse_network(text: &str) -> Result<IpNet, String> {
    text.parse::<IpAddr>().map(IpNet::from).or_else(|_| parse(text, "address or prefix"))
}

fn add_route(context: &mut Context, arguments: &[&str]) -> Reply {
    let (destination, device) = (parse_network(arguments[0])?.trunc(), arguments[1].to_owned());
    let gateway = arguments.get(2).map(|text| parse::<IpAddr>(text, "gateway")).transpose()?;
    if gateway.is_some_and(|gateway| gateway.is_ipv4() != destination.addr().is_ipv4()) {
        return Err("the gateway must be of the prefix's address family".to_owned());
    }
    let route = Route { destination, device, gateway, source: None, metric: 0 };
    if source(context, &route).is_none() {
        let device = &route.device;
        return Err(format!("Error while inserting route: {device:?} has no address to send from"));
    }
    context.host.edit_user_routing(|routing| {
        routing.routes.retain(|old| old.destination != destination);
        routing.routes.push(route);
    });
    reconcile(context)
}

fn delete_route(context: &mut Context, arguments: &[&str]) -> Reply {
    let destination = parse_network(arguments[0])?.trunc();
    let mut routes = context.host.user_routing().routes.iter();
    let index = routes.position(|route| route.destination == destination).ok_or("Not found")?;
    context.host.edit_user_routing(|routing| drop(routing.routes.remove(index)));
    reconcile(context)
}

fn source(context: &Context, route: &Route) -> Option<IpAddr> {
    context.host.routes().source(route, route.gateway.unwrap_or(route.destination.addr()))
}

fn show_routes(context: &mut Context, _: &[&str]) -> Reply {
    let mut out = "Route Table:\n".to_owned();
    for (index, route) in context.host.routes().routes.iter().enumerate() {
        let origin =
            if index < context.host.user_routing().routes.len() { "User" } else { "Cached" };
        let gateway = route.gateway.map(|ip| format!(" GW {ip}")).unwrap_or_default();
        let source = source(context, route).map(|ip| format!(" SRC {ip}")).unwrap_or_default();
        let (destination, device) = (route.destination, route.device.escape_debug());
        say!(out, "{origin}: {destination} dev {device}{gateway}{source}");
    }
    Ok(out)
}

fn set_neighbour(switch: &Switch, arguments: &[&str]) -> Reply {
    let (ip, mac) = (parse(arguments[1], "IP address")?, parse(arguments[2], "MAC address")?);
    if !switch.set_neighbour(arguments[0], ip, mac) {
        return Err("no such bridge".to_owned());
    }
    ok()
}

fn flush_neighbours(switch: &Switch, _: &[&str]) -> Reply {
    switch.flush_neighbours();
    ok()
}

fn show_neighbours(switch: &Switch, _: &[&str]) -> Reply {
    let mut neighbours = switch.neighbours();
    neighbours.sort();
    let mut out = format!("{:<46}{:<20}Bridge\n{}\n", "IP", "MAC", "=".repeat(74));
    neighbours
        .iter()
        .for_each(|(ip, mac, bridge)| say!(out, "{ip:<46}{mac}   {}", bridge.escape_debug()));
    Ok(out)
}
