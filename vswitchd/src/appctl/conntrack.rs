//! Commands about tracked connections.

use std::collections::BTreeMap;

use vswitch_config::parse_zone_limit;
use vswitch_conntrack::{Connection, Conntrack, Detail, Filter, Zone, ZoneLimit};
use vswitch_ofproto::Switch;

use super::datapath::{no_more, without_datapath};
use super::{Command, MANY, Reply, parse, say, silence, switch_command};

pub const COMMANDS: &[Command] = &[
    switch_command("dpctl/ct-del-limits", "[dp] zone=N1[,N2]...", 1..=2, delete_limits),
    switch_command("dpctl/ct-disable-tcp-seq-chk", "[dp]", 0..=1, |switch, arguments| {
        conntrack_alone(switch, arguments)?.set_tcp_sequence_check(false);
        Ok("disabling TCP sequence checking successful".to_owned())
    }),
    switch_command("dpctl/ct-enable-tcp-seq-chk", "[dp]", 0..=1, |switch, arguments| {
        conntrack_alone(switch, arguments)?.set_tcp_sequence_check(true);
        Ok("enabling TCP sequence checking successful".to_owned())
    }),
    switch_command("dpctl/ct-get-limits", "[dp] [zone=N1[,N2]...]", 0..=2, get_limits),
    switch_command("dpctl/ct-get-maxconns", "[dp]", 0..=1, |switch, arguments| {
        Ok(conntrack_alone(switch, arguments)?.max_connections().to_string())
    }),
    switch_command("dpctl/ct-get-nconns", "[dp]", 0..=1, |switch, arguments| {
        Ok(conntrack_alone(switch, arguments)?.len(switch.now()).to_string())
    }),
    switch_command("dpctl/ct-get-tcp-seq-chk", "[dp]", 0..=1, |switch, arguments| {
        let checking = conntrack_alone(switch, arguments)?.tcp_sequence_check();
        Ok(format!("TCP sequence checking: {}", if checking { "enabled" } else { "disabled" }))
    }),
    switch_command(
        "dpctl/ct-set-limits",
        "[dp] [default=L] [zone=N,limit=L]...",
        1..=MANY,
        set_limits,
    ),
    switch_command("dpctl/ct-set-maxconns", "[dp] maxconns", 1..=2, set_max_connections),
    switch_command("dpctl/ct-stats-show", "[-m] [dp] [zone=N]", 0..=3, show_statistics),
    switch_command("dpctl/dump-conntrack", "[-m] [-s] [dp] [zone=N]", 0..=4, dump),
    switch_command(
        "dpctl/flush-conntrack",
        "[dp] [zone=N] [ct-orig-tuple] [ct-reply-tuple]",
        0..=4,
        flush,
    ),
];

fn conntrack(switch: &Switch) -> &Conntrack {
    &switch.dataplane().conntrack
}

/// For commands that take nothing but the datapath's name.
fn conntrack_alone<'a>(switch: &'a Switch, arguments: &[&str]) -> Result<&'a Conntrack, String> {
    no_more(without_datapath(arguments)).map(|()| conntrack(switch))
}

fn parse_zone(text: &str) -> Result<Zone, String> {
    parse(text, "zone").map(Zone)
}

/// Takes `zone=N` from the front, if it is there.
fn split_zone<'a>(arguments: &'a [&'a str]) -> Result<(Option<Zone>, &'a [&'a str]), String> {
    match arguments.first().and_then(|first| first.strip_prefix("zone=")) {
        Some(zone) => Ok((Some(parse_zone(zone)?), &arguments[1..])),
        None => Ok((None, arguments)),
    }
}

fn parse_zones(arguments: &[&str]) -> Result<Vec<Zone>, String> {
    match arguments {
        [list] if let Some(zones) = list.strip_prefix("zone=") => {
            zones.split(',').map(parse_zone).collect()
        }
        _ => Err("expected zone=N1[,N2]...".to_owned()),
    }
}

/// The connections that the arguments select, and how much they ask to be shown.
fn selected(switch: &Switch, arguments: &[&str]) -> Result<(Vec<Connection>, Detail), String> {
    let (mut detail, mut rest) = (Detail { more: false, statistics: false }, Vec::new());
    for &argument in arguments {
        match argument {
            "-m" | "--more" | "verbose" => detail.more = true,
            "-s" | "--statistics" => detail.statistics = true,
            _ => rest.push(argument),
        }
    }
    let (zone, rest) = split_zone(without_datapath(&rest))?;
    no_more(rest)?;
    // Packets that took the shortcut have prolonged their connections.
    switch.dataplane().sync();
    Ok((conntrack(switch).dump(zone, switch.now()), detail))
}

fn dump(switch: &Switch, arguments: &[&str]) -> Reply {
    let ((connections, detail), mut out) = (selected(switch, arguments)?, String::new());
    connections.iter().for_each(|connection| say!(out, "{}", connection.display(detail)));
    Ok(out)
}

fn show_statistics(switch: &Switch, arguments: &[&str]) -> Reply {
    const KINDS: [(&str, &[u8]); 7] = [
        ("TCP", &[6]),
        ("UDP", &[17]),
        ("UDPLITE", &[136]),
        ("SCTP", &[132]),
        ("ICMP", &[1, 58]),
        ("DCCP", &[33]),
        ("IGMP", &[2]),
    ];
    let (connections, detail) = selected(switch, arguments)?;
    let (mut counts, mut states) = ([0; KINDS.len() + 1], BTreeMap::<_, usize>::new());
    for connection in &connections {
        counts[KINDS
            .iter()
            .position(|(_, protocols)| protocols.contains(&connection.protocol))
            .unwrap_or(KINDS.len())] += 1;
        let state = connection.tcp_state().filter(|_| detail.more);
        state.into_iter().for_each(|state| *states.entry(state.to_string()).or_default() += 1);
    }
    let mut out = format!("Connections Stats:\n    Total: {}\n", connections.len());
    for (name, count) in
        KINDS.iter().map(|kind| kind.0).chain(["Other"]).zip(counts).filter(|&(_, count)| count > 0)
    {
        say!(out, "  {name}: {count}");
        if name == "TCP" && detail.more {
            say!(out, "    Conn per TCP states:");
            states.iter().for_each(|(state, count)| say!(out, "    [{state}]={count}"));
        }
    }
    Ok(out)
}

fn flush(switch: &Switch, arguments: &[&str]) -> Reply {
    let (zone, tuples) = split_zone(without_datapath(arguments))?;
    no_more(tuples.get(2..).unwrap_or_default())?;
    let tuple = |index: usize| tuples.get(index).copied().unwrap_or_default();
    let filter = Filter::parse(zone, tuple(0), tuple(1)).map_err(|error| error.to_string())?;
    conntrack(switch).flush(&filter);
    silence()
}

fn get_limits(switch: &Switch, arguments: &[&str]) -> Reply {
    let (conntrack, now) = (conntrack(switch), switch.now());
    let limits = match without_datapath(arguments) {
        [] => conntrack.zone_limits(now),
        zones => parse_zones(zones)?.into_iter().map(|it| conntrack.zone_limit(it, now)).collect(),
    };
    let mut out = format!("default limit={}\n", conntrack.default_zone_limit());
    for ZoneLimit { zone: Zone(zone), limit, count } in limits {
        say!(out, "zone={zone},limit={limit},count={count}");
    }
    Ok(out)
}

fn set_limits(switch: &Switch, arguments: &[&str]) -> Reply {
    let limits: Result<Vec<_>, _> =
        without_datapath(arguments).iter().map(|it| parse_limit(it)).collect();
    for (zone, limit) in limits? {
        match zone {
            Some(zone) => conntrack(switch).set_zone_limit(Zone(zone), limit),
            None => conntrack(switch).set_default_zone_limit(limit),
        }
    }
    silence()
}

fn parse_limit(text: &str) -> Result<(Option<u16>, u32), String> {
    parse_zone_limit(text).map_err(|why| format!("failed to parse zone limit {text:?}: {why}"))
}

fn delete_limits(switch: &Switch, arguments: &[&str]) -> Reply {
    let zones = parse_zones(without_datapath(arguments))?;
    zones.into_iter().for_each(|zone| conntrack(switch).delete_zone_limit(zone));
    silence()
}

fn set_max_connections(switch: &Switch, arguments: &[&str]) -> Reply {
    let (max, rest) = arguments.split_last().expect("the table requires an argument");
    let conntrack = conntrack_alone(switch, rest)?;
    match max.parse() {
        Ok(max) if max <= Conntrack::CAPACITY => conntrack.set_max_connections(max),
        _ => {
            return Err(format!(
                "maxconns missing or malformed: expected 0 to {}",
                Conntrack::CAPACITY
            ));
        }
    }
    Ok("setting maxconns successful".to_owned())
}
