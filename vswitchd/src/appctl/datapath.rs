//! Commands that show the data plane: its ports, counters and features.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering;

use vswitch_config::InterfaceType;
use vswitch_dataplane::{Assignment, CacheStats, DpPort, Tally};
use vswitch_ofproto::Switch;
use vswitch_pipeline::{InterfaceKind, InterfaceSpec};

use super::{Command, Context, Reply, command, say, silence, switch_command};
use crate::features::FEATURES;
use crate::reconcile::interfaces;

pub const COMMANDS: &[Command] = &[
    command("dpctl/show", "[-s] [dp]", 0..=2, show_ports),
    switch_command("dpctl/show-drops", "[dp]", 0..=1, show_drops),
    command("dpif-netdev/pmd-stats-show", "[dp]", 0..=1, show_threads),
    command("dpif/show", "", 0..=0, show_bridges),
    command("dpif/show-dp-features", "bridge", 1..=1, show_features),
    command("ofproto/list", "", 0..=0, list_bridges),
    command("dpctl/dump-dps", "", 0..=0, |context, _| Ok(datapath_name(context))),
    command("dpif/dump-dps", "", 0..=0, |context, _| {
        let (name, bridges) = (datapath_name(context), list_bridges(context, &[])?);
        let (kind, _) = name.split_once('@').expect("the name begins with the type");
        Ok(bridges.lines().map(|bridge| format!("{kind}@{bridge}\n")).collect())
    }),
    command("dpif-netdev/pmd-rxq-show", "[dp]", 0..=1, show_queues),
    command("tnl/ports/show", "", 0..=0, show_tunnel_ports),
    switch_command("dpctl/del-flows", "[dp]", 0..=1, purge),
    switch_command("revalidator/purge", "", 0..=0, purge),
    // The cache is never behind, so this has only the counters to bring up to date.
    switch_command("revalidator/wait", "", 0..=0, sync),
];

/// Skips the name of the datapath. There is one, and it answers to all the names that OVS's have.
pub fn without_datapath<'a>(arguments: &'a [&'a str]) -> &'a [&'a str] {
    let names = |text: &str| {
        let name = text.split_once('@').map_or(text, |(_, name)| name);
        matches!(name, "ovs-system" | "ovs-netdev" | "ovs-dummy")
    };
    match arguments {
        [first, rest @ ..] if names(first) => rest,
        _ => arguments,
    }
}

pub fn no_more(arguments: &[&str]) -> Result<(), String> {
    match arguments {
        [] => Ok(()),
        [extra, ..] => Err(format!("datapath not found, or unexpected argument: {extra:?}")),
    }
}

pub fn datapath_name(context: &Context) -> String {
    let mut kinds = context.reconciler.wanted().config.bridges.iter().map(|it| &*it.datapath_type);
    let kind = kinds.next().filter(|kind| !kind.is_empty()).unwrap_or("system");
    format!("{kind}@ovs-{kind}")
}

fn sync(switch: &Switch, _: &[&str]) -> Reply {
    switch.dataplane().sync();
    silence()
}

fn purge(switch: &Switch, arguments: &[&str]) -> Reply {
    no_more(without_datapath(arguments))?;
    switch.purge_cache();
    silence()
}

fn cache_total(context: &Context, count: fn(&CacheStats) -> u64) -> u64 {
    context.switch.dataplane().cache_stats().iter().map(count).sum()
}

fn data_plane_port(interface: &InterfaceSpec) -> Option<DpPort> {
    match &interface.kind {
        InterfaceKind::Device(port) | InterfaceKind::Internal(port) => Some(*port),
        InterfaceKind::Tunnel(tunnel) => Some(tunnel.port),
        InterfaceKind::Patch { .. } => None,
    }
}

/// The type of each interface that has a valid one, and its options as the database has them.
fn interface_types<'a>(context: &'a Context) -> HashMap<&'a str, (InterfaceType, String)> {
    let server = context.database.read();
    let db = server.database();
    let all = context.reconciler.wanted().config.bridges.iter().flat_map(interfaces);
    let described = all.filter_map(|interface| {
        let row = db.row("Interface", interface.uuid);
        let options = row.into_iter().flat_map(|row| row.get("options").string_pairs());
        let options: Vec<_> = options.map(|(key, value)| format!("{key}={value}")).collect();
        let kind = interface.kind.as_ref().ok()?.interface_type();
        Some((interface.name.as_str(), (kind, options.join(", "))))
    });
    described.collect()
}

fn list_bridges(context: &mut Context, _: &[&str]) -> Reply {
    let mut out = String::new();
    context.reconciler.spec().bridges.iter().for_each(|it| say!(out, "{}", it.name.escape_debug()));
    Ok(out)
}

fn show_bridges(context: &mut Context, _: &[&str]) -> Reply {
    let (hits, misses) = (cache_total(context, |it| it.hits), cache_total(context, |it| it.misses));
    let mut out = format!("{}: hit:{hits} missed:{misses}\n", datapath_name(context));
    let types = interface_types(context);
    for bridge in &context.reconciler.spec().bridges {
        say!(out, "  {}:", bridge.name.escape_debug());
        let mut members: Vec<_> = bridge.ports.iter().flat_map(|port| &port.interfaces).collect();
        members.sort_by_key(|member| &member.name);
        for member in members {
            let port = data_plane_port(member).map_or("none".to_owned(), |port| port.0.to_string());
            let (kind, options) = &types[member.name.as_str()];
            let (name, number) = (member.name.escape_debug(), member.number.to_u16());
            let colon = if options.is_empty() { "" } else { ": " };
            say!(out, "    {name} {number}/{port}: ({kind}{colon}{})", options.escape_debug());
        }
    }
    Ok(out)
}

fn show_ports(context: &mut Context, arguments: &[&str]) -> Reply {
    let (flags, rest): (Vec<&str>, Vec<&str>) =
        arguments.iter().partition(|it| matches!(**it, "-s" | "--statistics"));
    no_more(without_datapath(&rest))?;
    context.switch.dataplane().sync();
    let (hits, misses) = (cache_total(context, |it| it.hits), cache_total(context, |it| it.misses));
    let mut out = format!("{}:\n", datapath_name(context));
    // A miss is translated where it happens, so there is no queue in which to lose it.
    say!(out, "  lookups: hit:{hits} missed:{misses} lost:0");
    say!(out, "  flows: {}", cache_total(context, |it| it.entries as u64));

    let types = interface_types(context);
    let ports = context.reconciler.spec().bridges.iter().flat_map(|bridge| &bridge.ports);
    let members = ports.flat_map(|port| &port.interfaces);
    let kinds: HashMap<_, _> =
        members.filter_map(|it| Some((data_plane_port(it)?, types[it.name.as_str()].0))).collect();
    for port in context.switch.dataplane().ports() {
        let kind = match kinds.get(&port.number) {
            None => continue,
            Some(InterfaceType::System) => String::new(),
            Some(kind) => format!(" ({kind})"),
        };
        say!(out, "  port {}: {}{kind}", port.number.0, port.name.escape_debug());
        if !flags.is_empty() {
            for (way, Tally { packets, bytes }) in
                [("RX", port.received.get()), ("TX", port.sent.get())]
            {
                say!(out, "    {way} packets:{packets} bytes:{bytes}");
            }
        }
    }
    Ok(out)
}

fn show_drops(switch: &Switch, arguments: &[&str]) -> Reply {
    no_more(without_datapath(arguments))?;
    switch.dataplane().sync();
    let mut out = String::new();
    for port in switch.dataplane().ports() {
        let name = port.name.escape_debug().to_string();
        port.drops.iter().for_each(|(reason, count)| say!(out, "{name} {} {count}", reason.name()));
        match port.malformed.load(Ordering::Relaxed) {
            0 => {}
            count => say!(out, "{name} malformed_but_switched {count}"),
        }
    }
    Ok(out)
}

fn show_threads(context: &mut Context, arguments: &[&str]) -> Reply {
    no_more(without_datapath(arguments))?;
    let mut out = String::new();
    for thread in context.switch.dataplane().thread_stats() {
        let CacheStats { hits, misses, entries, masks, tables } = thread.cache;
        say!(out, "pmd thread {}:", thread_place(thread.cpu));
        say!(out, "  megaflow hits: {hits}\n  miss with success upcall: {misses}");
        say!(out, "  megaflows: {entries}\n  masks: {masks}\n  tables: {tables}");
    }
    Ok(out)
}

fn show_queues(context: &mut Context, arguments: &[&str]) -> Reply {
    no_more(without_datapath(arguments))?;
    let mut out = String::new();
    for Assignment { cpu, is_isolated, mut queues } in context.switch.dataplane().assignments() {
        say!(out, "pmd thread {}:\n  isolated : {is_isolated}", thread_place(cpu));
        queues.sort_by(|one, other| one.0.name.cmp(&other.0.name));
        for (port, queue, load) in queues {
            let (name, usage) = (port.name.escape_debug().to_string(), 100.0 * load);
            say!(
                out,
                "  port: {name:<16}  queue-id: {queue:2} (enabled)   pmd usage: {usage:2.0} %"
            );
        }
    }
    Ok(out)
}

fn thread_place(cpu: Option<usize>) -> String {
    cpu.map_or("unpinned".to_owned(), |cpu| format!("core_id {cpu}"))
}

fn show_tunnel_ports(context: &mut Context, _: &[&str]) -> Reply {
    let mut users = BTreeMap::<_, usize>::new();
    for interface in context
        .reconciler
        .spec()
        .bridges
        .iter()
        .flat_map(|it| &it.ports)
        .flat_map(|it| &it.interfaces)
    {
        if let InterfaceKind::Tunnel(tunnel) = &interface.kind {
            *users.entry(tunnel.port.0).or_default() += 1;
        }
    }
    let mut out = "Listening ports:\n".to_owned();
    for (number, count) in users {
        let port = context.switch.dataplane().port(DpPort(number));
        port.into_iter().for_each(|port| say!(out, "{} ({number}) ref_cnt={count}", port.name));
    }
    Ok(out)
}

fn show_features(context: &mut Context, arguments: &[&str]) -> Reply {
    super::bridge(context, arguments[0])?;
    let mut out = String::new();
    FEATURES.iter().for_each(|it| say!(out, "{}: {}", it.title, it.support.in_appctl()));
    say!(out, "Max VLAN headers: {}", context.reconciler.wanted().config.vlan_limit);
    Ok(out)
}
