//! What would become of a packet, and what the caches hold.

use vswitch_ofproto::Switch;
use vswitch_ofproto::inspect::{self, MegaflowQuery, Payload, TraceRequest, TracedPacket};

use super::datapath::{no_more, without_datapath};
use super::{Command, MANY, Reply, parse, say, switch_command};

const USAGE: &str = "{[dp] odp_flow | bridge br_flow} [--names] [--ct-next flags]... [--generate | --l7 hex | --l7-len n | packet]";
const PACKET_OUT_USAGE: &str =
    "{[dp] odp_flow | bridge br_flow} [OPTIONS...] [--generate | packet] actions";
const DUMP_USAGE: &str = "[-m] [--names] [dp] [filter=flow] [type=type] [pmd=cpu]";
const MAX_PAYLOAD: usize = 64_000;

pub(super) const COMMANDS: &[Command] = &[
    switch_command("bridge/dump-flows", "bridge", 1..=1, |switch, arguments| {
        inspect::bridge_flows(switch, arguments[0]).map_err(|error| error.to_string())
    }),
    switch_command("ofproto/trace", USAGE, 1..=MANY, |switch, arguments| {
        trace(switch, arguments, None)
    }),
    switch_command("ofproto/trace-packet-out", PACKET_OUT_USAGE, 2..=MANY, |switch, arguments| {
        let (actions, rest) = arguments.split_last().expect("the table requires an argument");
        trace(switch, rest, Some(actions))
    }),
    switch_command("dpctl/dump-flows", DUMP_USAGE, 0..=MANY, dump_megaflows),
    switch_command("dpif/dump-flows", "[-m] [--names] bridge", 1..=MANY, dump_bridge_megaflows),
];

fn trace(switch: &Switch, arguments: &[&str], actions: Option<&str>) -> Reply {
    let (mut words, mut request) =
        (Vec::new(), TraceRequest { actions, ..TraceRequest::default() });
    let (mut arguments, mut payload) = (arguments.iter().copied(), None);
    while let Some(argument) = arguments.next() {
        match argument {
            "--ct-next" => request.ct_next.push(arguments.next().ok_or("--ct-next needs flags")?),
            "-generate" | "--generate" => request.packet = TracedPacket::Generated(Payload::Usual),
            "--l7" | "--l7-len" => payload = Some(parse_payload(argument, arguments.next())?),
            "--names" | "--no-names" => request.by_name = argument == "--names",
            option if option.starts_with('-') => return Err(format!("unknown option {option:?}")),
            word => words.push(word),
        }
    }
    let frame;
    (request.bridge, request.flow, frame) = match *without_datapath(&words) {
        [flow] => (None, flow, None),
        [flow, frame] if flow.contains('(') => (None, flow, Some(frame)),
        [bridge, flow] => (Some(bridge), flow, None),
        [bridge, flow, frame] => (Some(bridge), flow, Some(frame)),
        _ => return Err(format!("usage: ofproto/trace {USAGE}")),
    };
    let frame = frame.map(|it| hex::decode(String::from_iter(it.split_whitespace())));
    let frame = frame.transpose().map_err(|error| format!("bad packet: {error}"))?;
    let carrying = payload.as_deref().map(|bytes| TracedPacket::Generated(Payload::Given(bytes)));
    request.packet =
        frame.as_deref().map(TracedPacket::Given).or(carrying).unwrap_or(request.packet);
    inspect::trace(switch, &request).map_err(|error| error.to_string())
}

fn parse_payload(option: &str, value: Option<&str>) -> Result<Vec<u8>, String> {
    let value = value.ok_or_else(|| format!("{option} needs a value"))?;
    let payload = match option {
        "--l7" => hex::decode(value).map_err(|error| format!("bad payload: {error}"))?,
        _ => vec![0; parse::<u16>(value, "length")?.into()],
    };
    if payload.len() > MAX_PAYLOAD {
        return Err(format!("a payload may have at most {MAX_PAYLOAD} bytes"));
    }
    Ok(payload)
}

/// Takes out the options. As in OVS, `-m` implies names.
fn split_options<'a>(arguments: &[&'a str]) -> (MegaflowQuery<'a>, Vec<&'a str>) {
    let is_option = |it: &&str| matches!(*it, "-m" | "--more" | "--names" | "--no-names");
    let (options, rest): (Vec<_>, _) = arguments.iter().copied().partition(is_option);
    let by_name = !options.is_empty() && !options.contains(&"--no-names");
    (MegaflowQuery { by_name, ..MegaflowQuery::default() }, rest)
}

fn dump_bridge_megaflows(switch: &Switch, arguments: &[&str]) -> Reply {
    let (query, rest) = split_options(arguments);
    let [bridge] = rest[..] else { return Err("expected a bridge".to_owned()) };
    let lines = inspect::megaflows(switch, &MegaflowQuery { bridge: Some(bridge), ..query });
    Ok(lines
        .map_err(|error| error.to_string())?
        .into_iter()
        .flatten()
        .map(|line| line + "\n")
        .collect())
}

fn dump_megaflows(switch: &Switch, arguments: &[&str]) -> Reply {
    let ((mut query, words), mut rest) = (split_options(arguments), Vec::new());
    let (mut is_wanted, mut only_cpu) = (true, None);
    for word in words {
        match word.split_once('=') {
            Some(("filter", filter)) => query.filter = filter,
            Some(("type", types)) => is_wanted = includes_software(types)?,
            Some(("pmd", cpu)) => {
                only_cpu = Some(usize::try_from(parse::<i32>(cpu, "processor")?).ok())
            }
            _ => rest.push(word),
        }
    }
    no_more(without_datapath(&rest))?;
    let threads = inspect::megaflows(switch, &query).map_err(|error| error.to_string())?;
    let (cpus, mut out) =
        (switch.dataplane().thread_stats().into_iter().map(|it| it.cpu), String::new());
    for (lines, cpu) in threads.iter().zip(cpus) {
        if is_wanted && !lines.is_empty() && only_cpu.is_none_or(|only| only == cpu) {
            cpu.into_iter().for_each(|cpu| say!(out, "flow-dump from pmd on cpu core: {cpu}"));
            say!(out, "{}", lines.join("\n"));
        }
    }
    Ok(out)
}

/// No megaflow is offloaded to hardware.
fn includes_software(types: &str) -> Result<bool, String> {
    types.split(',').try_fold(false, |includes, name| match name {
        "all" | "ovs" | "non-offloaded" => Ok(true),
        "tc" | "dpdk" | "offloaded" | "partially-offloaded" => Ok(includes),
        _ => Err(format!("Invalid type specified: {name:?}")),
    })
}
