//! Commands about bonds.

use vswitch_config::Port;
use vswitch_ofproto::InterfaceStatus;
use vswitch_openflow::message::PortState;

use super::{Command, Context, Reply, command, say};

pub const COMMANDS: &[Command] = &[command("bond/show", "[port]", 0..=1, show)];

fn show(context: &mut Context, arguments: &[&str]) -> Reply {
    let bridges = context.switch.status();
    let running: Vec<_> = bridges.iter().flat_map(|bridge| &bridge.interfaces).collect();
    let ports = context.reconciler.wanted().config.bridges.iter().flat_map(|bridge| &bridge.ports);
    let bonds = ports.filter(|port| port.interfaces.len() > 1);
    let mut out = String::new();
    for bond in bonds.filter(|bond| arguments.iter().all(|name| bond.name == *name)) {
        let is_member =
            |it: &&InterfaceStatus| bond.interfaces.iter().any(|m| m.name == it.desc.name);
        describe(&mut out, bond, running.iter().copied().filter(is_member).collect());
    }
    if out.is_empty() && !arguments.is_empty() {
        return Err("no such bond".to_owned());
    }
    Ok(out)
}

fn describe(out: &mut String, bond: &Port, mut members: Vec<&InterfaceStatus>) {
    members.sort_by_key(|member| &member.desc.name);
    let is_up = |member: &InterfaceStatus| !member.desc.state.contains(PortState::LINK_DOWN);
    // A bond that is down to one device is an ordinary port to the switch.
    let active = members.iter().find(|member| member.bond_active.unwrap_or(is_up(member)));

    say!(out, "---- {} ----", bond.name.escape_debug());
    say!(out, "bond_mode: active-backup\nupdelay: 0 ms\ndowndelay: 0 ms\nlacp_status: off");
    let primary = bond.bond_primary.as_deref().unwrap_or("<none>");
    say!(out, "active-backup primary: {}", primary.escape_debug());
    let (mac, name) =
        active.map_or((Default::default(), "none"), |it| (it.desc.mac, &it.desc.name));
    say!(out, "active member mac: {mac}({})\n", name.escape_debug());
    for member in &members {
        let state = if is_up(member) { "enabled" } else { "disabled" };
        say!(out, "member {}: {state}", member.desc.name.escape_debug());
        if active.is_some_and(|active| active.desc.port == member.desc.port) {
            say!(out, "  active member");
        }
        say!(out, "  may_enable: {}\n", is_up(member));
    }
}
