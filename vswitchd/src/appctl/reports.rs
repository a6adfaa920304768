//! The commands that answer `vswitchctl` in JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;
use vswitch_conntrack::{Connection, Flow, Helper, Transport, Zone};
use vswitch_ofproto::Switch;
use vswitch_ofproto::inspect::{self};
use vswitch_report::{self as report, Tuple, command as name};

use super::{Command, Reply, check, command, parse, switch_command};

pub const COMMANDS: &[Command] = &[
    command(name::CHECK, "", 0..=0, |context, _| json(&check::findings(context))),
    switch_command(name::CONNECTIONS, "[zone]", 0..=1, connections),
    switch_command(name::DROPS, "", 0..=0, |switch, _| json(&inspect::drops(switch))),
    switch_command(name::HISTORY, "number", 1..=1, |switch, arguments| {
        json(&inspect::history(switch, parse(arguments[0], "number")?))
    }),
    command(name::REMARKS, "", 0..=0, |context, _| json(&context.reconciler.remarks())),
    switch_command(name::SHORTCUT, "", 0..=0, |switch, _| json(&inspect::shortcut(switch))),
    switch_command(name::TRACE, "json", 1..=1, |switch, arguments| {
        json(
            &inspect::trace_packet(switch, &request(arguments[0])?)
                .map_err(|error| error.to_string())?,
        )
    }),
];

pub fn json(report: &impl Serialize) -> Reply {
    Ok(serde_json::to_string(report).expect("a report is plain data"))
}

pub fn request<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| format!("bad request: {error}"))
}

fn connections(switch: &Switch, arguments: &[&str]) -> Reply {
    let zone = arguments.first().map(|zone| parse(zone, "zone").map(Zone)).transpose()?;
    // Packets that took the shortcut have prolonged their connections.
    switch.dataplane().sync();
    let all = switch.dataplane().conntrack.dump(zone, switch.now());
    let mut all: Vec<_> = all.into_iter().map(connection).collect();
    all.sort_unstable();
    json(&all)
}

fn connection(connection: Connection) -> report::Connection {
    report::Connection {
        zone: connection.zone.0,
        protocol: connection.protocol,
        original: tuple(connection.original),
        reply: tuple(connection.reply),
        mark: connection.mark,
        label: format!("{:#x}", connection.label),
        timeout_seconds: connection.timeout.as_secs(),
        tcp_states: connection.tcp.map(|ends| ends.map(|end| end.state.to_string())),
        helper: connection.helper.map(|helper| match helper {
            Helper::Ftp => "ftp".into(),
            Helper::Tftp => "tftp".into(),
        }),
    }
}

fn tuple(Flow { src, dst, transport }: Flow) -> Tuple {
    match transport {
        Transport::Ports { src: src_port, dst: dst_port } => {
            Tuple::Ports { src, dst, src_port, dst_port }
        }
        Transport::Icmp { id, kind, code } => {
            Tuple::Icmp { src, dst, icmp_id: id, icmp_type: kind, icmp_code: code }
        }
    }
}
