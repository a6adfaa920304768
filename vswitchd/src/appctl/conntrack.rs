//! Commands about tracked connections.

use vswitch_conntrack::{Conntrack, Detail, Filter, Zone, ZoneLimit};

use super::datapath::{no_more, without_datapath};
use super::{Command, Context, MANY, Reply, command, parse, say, silence};

pub const COMMANDS: &[Command] = &[
    command("dpctl/ct-del-limits", "[dp] zone=N1[,N2]...", 1..=2, delete_limits),
    command("dpctl/ct-disable-tcp-seq-chk", "[dp]", 0..=1, |context, arguments| {
        conntrack_alone(context, arguments)?.set_tcp_sequence_check(false);
        Ok("disabling TCP sequence checking successful".to_owned())
    }),
    command("dpctl/ct-enable-tcp-seq-chk", "[dp]", 0..=1, |context, arguments| {
        conntrack_alone(context, arguments)?.set_tcp_sequence_check(true);
        Ok("enabling TCP sequence checking successful".to_owned())
    }),
    command("dpctl/ct-get-limits", "[dp] [zone=N1[,N2]...]", 0..=2, get_limits),
    command("dpctl/ct-get-maxconns", "[dp]", 0..=1, |context, arguments| {
        Ok(conntrack_alone(context, arguments)?.max_connections().to_string())
    }),
    command("dpctl/ct-get-nconns", "[dp]", 0..=1, |context, arguments| {
        Ok(conntrack_alone(context, arguments)?.len(context.switch.now()).to_string())
    }),
    command("dpctl/ct-get-tcp-seq-chk", "[dp]", 0..=1, |context, arguments| {
        let checking = conntrack_alone(context, arguments)?.tcp_sequence_check();
        Ok(format!("TCP sequence checking: {}", if checking { "enabled" } else { "disabled" }))
    }),
    command("dpctl/ct-set-limits", "[dp] [default=L] [zone=N,limit=L]...", 1..=MANY, set_limits),
    command("dpctl/ct-set-maxconns", "[dp] maxconns", 1..=2, set_max_connections),
    command("dpctl/dump-conntrack", "[-m] [-s] [dp] [zone=N]", 0..=4, dump),
    command(
        "dpctl/flush-conntrack",
        "[dp] [zone=N] [ct-orig-tuple] [ct-reply-tuple]",
        0..=4,
        flush,
    ),
];

fn conntrack<'a>(context: &'a Context) -> &'a Conntrack {
    &context.switch.dataplane().conntrack
}

/// For commands that take nothing but the datapath's name.
fn conntrack_alone<'a>(context: &'a Context, arguments: &[&str]) -> Result<&'a Conntrack, String> {
    no_more(without_datapath(arguments)).map(|()| conntrack(context))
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

fn dump(context: &mut Context, arguments: &[&str]) -> Reply {
    let (mut detail, mut rest) = (Detail { more: false, statistics: false }, Vec::new());
    for &argument in arguments {
        match argument {
            "-m" | "--more" => detail.more = true,
            "-s" | "--statistics" => detail.statistics = true,
            _ => rest.push(argument),
        }
    }
    let (zone, rest) = split_zone(without_datapath(&rest))?;
    no_more(rest)?;
    let mut out = String::new();
    for connection in conntrack(context).dump(zone, context.switch.now()) {
        say!(out, "{}", connection.display(detail));
    }
    Ok(out)
}

fn flush(context: &mut Context, arguments: &[&str]) -> Reply {
    let (zone, tuples) = split_zone(without_datapath(arguments))?;
    no_more(tuples.get(2..).unwrap_or_default())?;
    let tuple = |index: usize| tuples.get(index).copied().unwrap_or_default();
    let filter = Filter::parse(zone, tuple(0), tuple(1)).map_err(|error| error.to_string())?;
    conntrack(context).flush(&filter);
    silence()
}

fn get_limits(context: &mut Context, arguments: &[&str]) -> Reply {
    let (conntrack, now) = (conntrack(context), context.switch.now());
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

fn set_limits(context: &mut Context, arguments: &[&str]) -> Reply {
    let limits: Result<Vec<_>, _> =
        without_datapath(arguments).iter().map(|it| parse_limit(it)).collect();
    for (zone, limit) in limits? {
        match zone {
            Some(zone) => conntrack(context).set_zone_limit(zone, limit),
            None => conntrack(context).set_default_zone_limit(limit),
        }
    }
    silence()
}

/// `default=L` has no zone.
fn parse_limit(text: &str) -> Result<(Option<Zone>, u32), String> {
    let mut pairs: Vec<_> = text.split(',').map(|pair| pair.trim().split_once('=')).collect();
    pairs.sort();
    match pairs[..] {
        [Some(("default", limit))] => Ok((None, parse(limit, "limit")?)),
        [Some(("limit", limit)), Some(("zone", zone))] => {
            Ok((Some(parse_zone(zone)?), parse(limit, "limit")?))
        }
        _ => Err(format!(
            "failed to parse zone limit {text:?}: expected default=L or zone=N,limit=L"
        )),
    }
}

fn delete_limits(context: &mut Context, arguments: &[&str]) -> Reply {
    let zones = parse_zones(without_datapath(arguments))?;
    zones.into_iter().for_each(|zone| conntrack(context).delete_zone_limit(zone));
    silence()
}

fn set_max_connections(context: &mut Context, arguments: &[&str]) -> Reply {
    let (max, rest) = arguments.split_last().expect("the table requires an argument");
    let conntrack = conntrack_alone(context, rest)?;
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
