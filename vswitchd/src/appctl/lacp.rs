//! Commands about LACP.

use vswitch_ofproto::Switch;
use vswitch_protocols::bond::{End, Freshness, LacpSpec, Status};

use super::{Command, Reply, chosen, say, switch_command};

pub const COMMANDS: &[Command] = &[
    switch_command("lacp/show", "[port]", 0..=1, |switch, port| each(switch, port, describe)),
    switch_command("lacp/show-stats", "[port]", 0..=1, |switch, port| each(switch, port, count)),
];

fn each(
    switch: &Switch,
    port: &[&str],
    describe: fn(&mut String, &str, LacpSpec, &Status),
) -> Reply {
    let bonds = switch.link_protocol_status().bonds.into_iter();
    let bonds = bonds.filter_map(|(name, bond)| Some((name, (bond.lacp?, bond))));
    let mut out = String::new();
    for (name, (spec, bond)) in chosen(bonds, port, "no such lacp object")? {
        describe(&mut out, &name.escape_debug().to_string(), spec, &bond);
    }
    Ok(out)
}

fn describe(out: &mut String, name: &str, spec: LacpSpec, bond: &Status) {
    let mode = if spec.is_active { "active" } else { "passive" };
    say!(out, "---- {name} ----");
    say!(out, "  status: {mode}{}", if bond.is_negotiated { " negotiated" } else { "" });
    say!(out, "  sys_id: {}\n  sys_priority: {}", spec.system, spec.system_priority);
    say!(out, "  aggregation key: {}", spec.key);
    say!(out, "  lacp_time: {}", if spec.is_fast { "fast" } else { "slow" });
    for (member, lacp) in bond.members.iter().filter_map(|it| Some((it, it.lacp?))) {
        let freshness = match lacp.freshness {
            Freshness::Current => "current",
            Freshness::Expired => "expired",
            Freshness::Defaulted => "defaulted",
        };
        let attachment = if lacp.is_attached { "attached" } else { "detached" };
        say!(out, "\nmember: {}: {freshness} {attachment}", member.link.escape_debug());
        say!(out, "  port_id: {}\n  port_priority: {}", lacp.actor.port, lacp.actor.port_priority);
        say!(out, "  may_enable: {}", member.may_enable);
        describe_end(out, "actor", lacp.actor);
        describe_end(out, "partner", lacp.partner);
    }
}

fn describe_end(out: &mut String, role: &str, end: End) {
    say!(out, "\n  {role} sys_id: {}", end.system);
    say!(out, "  {role} sys_priority: {}", end.system_priority);
    say!(out, "  {role} port_id: {}", end.port);
    say!(out, "  {role} port_priority: {}", end.port_priority);
    say!(out, "  {role} key: {}", end.key);
    let flags: String = end.flags.iter_names().flat_map(|(name, _)| [" ", name]).collect();
    say!(out, "  {role} state:{}", flags.to_lowercase());
}

fn count(out: &mut String, name: &str, _: LacpSpec, bond: &Status) {
    say!(out, "---- {name} statistics ----");
    for (link, counters) in bond.members.iter().filter_map(|it| Some((&it.link, it.lacp?.counters)))
    {
        say!(out, "\nmember: {}:", link.escape_debug());
        say!(out, "  TX PDUs: {}", counters.sent);
        say!(out, "  RX PDUs: {}", counters.received);
        say!(out, "  RX Bad PDUs: {}", counters.bad);
        say!(out, "  RX Marker Request PDUs: {}", counters.markers);
        say!(out, "  Link Expired: {}", counters.expiries);
        say!(out, "  Link Defaulted: {}", counters.defaults);
        say!(out, "  Carrier Status Changed: {}", counters.carrier_changes);
    }
}
