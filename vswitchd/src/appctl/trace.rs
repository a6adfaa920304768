//! What would become of a packet, and what the caches hold.

use vswitch_ofproto::Switch;
use vswitch_ofproto::inspect::{self, TraceRequest};

use super::datapath::{no_more, without_datapath};
use super::{Command, MANY, Reply, no_such_bridge, say, switch_command};

const USAGE: &str = "bridge flow [--ct-next flags]... [--generate | packet]";

pub(super) const COMMANDS: &[Command] = &[
    switch_command("ofproto/trace", USAGE, 2..=MANY, trace),
    switch_command("dpctl/dump-flows", "[-m] [dp]", 0..=3, dump_megaflows),
    switch_command("dpif/dump-flows", "[-m] bridge", 1..=3, dump_bridge_megaflows),
];

fn trace(switch: &Switch, arguments: &[&str]) -> Reply {
    let (mut words, mut ct_next) = (Vec::new(), Vec::new());
    let mut arguments = arguments.iter().copied();
    while let Some(argument) = arguments.next() {
        match argument {
            "--ct-next" => ct_next.push(arguments.next().ok_or("--ct-next needs flags")?),
            // A trace never changes the switch, so a made-up packet would add nothing.
            "-generate" | "--generate" => {}
            option if option.starts_with('-') => return Err(format!("unknown option {option:?}")),
            word => words.push(word),
        }
    }
    let (bridge, flow, packet) = match words[..] {
        [bridge, flow] => (bridge, flow, None),
        [bridge, flow, packet] => (bridge, flow, Some(hex::decode(packet))),
        _ => return Err(format!("usage: ofproto/trace {USAGE}")),
    };
    let packet = packet.transpose().map_err(|error| format!("bad packet: {error}"))?;
    let request = TraceRequest { bridge, flow, packet: packet.as_deref(), ct_next };
    inspect::trace(switch, &request).map_err(|error| error.to_string())
}

/// Entries are always shown in full, and by number.
fn without_options<'a>(arguments: &[&'a str]) -> Vec<&'a str> {
    arguments.iter().copied().filter(|it| !["-m", "--more", "--no-names"].contains(it)).collect()
}

fn dump_bridge_megaflows(switch: &Switch, arguments: &[&str]) -> Reply {
    let [name] = without_options(arguments)[..] else { return Err("expected a bridge".to_owned()) };
    let lines = inspect::megaflows(switch, Some(name)).map_err(no_such_bridge)?.concat();
    Ok(lines.into_iter().map(|line| line + "\n").collect())
}

fn dump_megaflows(switch: &Switch, arguments: &[&str]) -> Reply {
    no_more(without_datapath(&without_options(arguments)))?;
    let mut out = String::new();
    for (thread, lines) in
        inspect::megaflows(switch, None).map_err(no_such_bridge)?.iter().enumerate()
    {
        if !lines.is_empty() {
            say!(out, "flow-dump from poll thread {thread}:\n{}", lines.join("\n"));
        }
    }
    Ok(out)
}
