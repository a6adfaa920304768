//! The commands that print what a switch holds.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use vswitch_openflow::Version::{V10, V11, V12, V13, V14, V15};
use vswitch_openflow::message::text;
use vswitch_openflow::message::{
    Features, FlowEncoding, FlowFilter, FlowStats, FormatRequest, PortDesc, Reply, Request, Xid,
};
use vswitch_openflow::text::Names;
use vswitch_openflow::{OfPort, Version};

use super::connection::Connection;
use super::input::parse_argument;
use super::json;
use super::reply::{flows_in, groups_in};
use super::switch::Switch;
use crate::output::{ACCENT, BAD, FAINT, paint, print_diagnostic, print_json};

const ACTIONS: &str = "actions=";

pub fn show(switch: &Switch, out: &mut impl Write) -> Result<()> {
    let connection = &mut switch.connect()?;
    if switch.context.json {
        return show_json(connection, out);
    }
    let answer = Answer::get(connection, &Request::Features)?;
    answer.print(None, out)?;
    let lists_ports = matches!(&answer.parts[..], [Reply::Features(it)] if it.ports.len() < Features::max_ports(answer.version));
    if !lists_ports {
        Answer::get(connection, &Request::PortDescs(None))?.print(None, out)?;
    }
    Answer::get(connection, &Request::Config)?.print(None, out)
}

fn show_json(connection: &mut Connection, out: &mut impl Write) -> Result<()> {
    let mut ask = |request| json::reply(connection.ask(&request)?.1, &Names::default());
    let mut bridge = ask(Request::Features)?;
    bridge["ports"] = ask(Request::PortDescs(None))?;
    bridge["config"] = ask(Request::Config)?;
    print_json(&bridge, out)
}

pub fn flows(switch: &Switch, filter: Option<String>, out: &mut impl Write) -> Result<()> {
    let answer = ask_about_flows(switch, filter, Request::Flows)?;
    let (names, options) = (switch.names_to_print()?, &switch.context.options);
    let no_names = Names::default();
    if switch.context.json {
        let names = names.unwrap_or(&no_names);
        return json::flows(flows_in(answer.parts), names, &options.sort, !options.no_stats, out);
    }
    if names.is_none() && options.sort.is_empty() && !options.no_stats {
        return answer.print(None, out);
    }
    let mut flows = flows_in(answer.parts);
    if answer.version == V10 {
        // Such a dump is often saved, to be loaded again.
        if options.no_stats && options.protocols.is_empty() && uses_meters(switch) {
            print_diagnostic(
                "warning: OpenFlow 1.0 cannot show the flows' meters; add -O OpenFlow15",
            );
        }
        // `ovs-ofctl` prints Nicira's ages only under a heading.
        flows.iter_mut().for_each(|flow| (flow.idle_age, flow.hard_age) = (None, None));
    }
    flows.sort_by(|left, right| options.sort.compare(left, right));
    print_flows(&flows, names.unwrap_or(&no_names), !options.no_stats, out)
}

fn uses_meters(switch: &Switch) -> bool {
    let answer =
        switch.connect_in(&[V13, V14, V15]).and_then(|mut it| it.ask(&Request::MeterStats(None)));
    let has_flows =
        |part: &Reply| matches!(part, Reply::MeterStats(all) if all.iter().any(|it| it.flows > 0));
    answer.is_ok_and(|(_, parts)| parts.iter().any(has_flows))
}

pub fn aggregate(switch: &Switch, filter: Option<String>, out: &mut impl Write) -> Result<()> {
    ask_about_flows(switch, filter, Request::Aggregate)?.report(switch, None, out)
}

fn ask_about_flows(
    switch: &Switch,
    filter: Option<String>,
    request: fn(FlowFilter) -> Request,
) -> Result<Answer> {
    let filter = parse_argument(switch, &filter.unwrap_or_default(), text::parse_filter)?;
    let by_group = filter.out_group.is_some();
    let mut connection =
        if by_group { switch.connect_in(&[V15, V14, V13, V12, V11]) } else { switch.connect() }?;
    if connection.codec.version == V10 {
        ensure!(!by_group, "out_group needs OpenFlow13 or later");
        connection.set_dialect(FormatRequest::FlowFormat(FlowEncoding::Nxm))?;
    }
    Answer::get(&mut connection, &request(filter))
}

pub fn groups(switch: &Switch, group: Option<String>, out: &mut impl Write) -> Result<()> {
    let group = parse_argument(switch, group.as_deref().unwrap_or("all"), |id, _| {
        text::parse_group_id(id.into())
    })?;
    let mut answer = Answer::get(&mut switch.connect()?, &Request::Groups(group))?;
    let repeats = |pair: &[Reply]| match pair {
        [Reply::Groups(first), Reply::Groups(second)] => {
            first.last().zip(second.first()).is_some_and(|(last, next)| last.id == next.id)
        }
        _ => false,
    };
    if answer.parts.windows(2).any(repeats) {
        answer.parts = vec![Reply::Groups(groups_in(answer.parts))];
    }
    answer.report(switch, switch.names_to_print()?, out)
}

pub fn port_stats(switch: &Switch, port: Option<String>, out: &mut impl Write) -> Result<()> {
    let request = Request::PortStats(parse_port(switch, port)?);
    let names =
        if switch.context.json { switch.names_unless_refused() } else { switch.names_to_print() }?;
    Answer::get(&mut switch.connect()?, &request)?.report(switch, names, out)
}

pub fn port_descs(switch: &Switch, port: Option<String>, out: &mut impl Write) -> Result<()> {
    let request = Request::PortDescs(parse_port(switch, port)?);
    Answer::get(&mut switch.connect()?, &request)?.report(switch, None, out)
}

fn parse_port(switch: &Switch, port: Option<String>) -> Result<Option<OfPort>> {
    port.map(|port| parse_argument(switch, &port, |text, names| names.port(text.into())))
        .transpose()
}

pub struct Answer {
    version: Version,
    xid: Xid,
    parts: Vec<Reply>,
}

impl Answer {
    pub fn get(connection: &mut Connection, request: &Request) -> Result<Self> {
        let (xid, parts) = connection.ask(request)?;
        Ok(Self { version: connection.codec.version, xid, parts })
    }

    /// Prints in the form that the user chose.
    pub fn report(
        self,
        switch: &Switch,
        names: Option<&Names>,
        out: &mut impl Write,
    ) -> Result<()> {
        if !switch.context.json {
            return self.print(names, out);
        }
        print_json(&json::reply(self.parts, names.unwrap_or(&Names::default()))?, out)
    }

    /// Prints each message under its heading.
    fn print(&self, names: Option<&Names>, out: &mut impl Write) -> Result<()> {
        let no_names = Names::default();
        for (index, part) in self.parts.iter().enumerate() {
            write!(out, "{}", self.title(part)?)?;
            if self.version > V10 {
                write!(out, " (OF1.{})", self.version.wire() - 1)?;
            }
            let more = if index + 1 < self.parts.len() { " flags=[more]" } else { "" };
            write!(out, " (xid={:#x}):{more}", self.xid.0)?;
            self.print_body(part, names.unwrap_or(&no_names), out)?;
        }
        Ok(())
    }

    fn title(&self, part: &Reply) -> Result<String> {
        let family = if self.version == V10 { "NXST" } else { "OFPST" };
        Ok(match part {
            Reply::Features(_) => "OFPT_FEATURES_REPLY".into(),
            Reply::Config(_) => "OFPT_GET_CONFIG_REPLY".into(),
            Reply::PortDescs(_) => "OFPST_PORT_DESC reply".into(),
            Reply::PortStats(_) => "OFPST_PORT reply".into(),
            Reply::Flows(_) => format!("{family}_FLOW reply"),
            Reply::Aggregate(_) => format!("{family}_AGGREGATE reply"),
            Reply::Groups(_) => format!("{family}_GROUP_DESC reply"),
            Reply::Meters(_) => "OFPST_METER_CONFIG reply".into(),
            Reply::MeterStats(_) => "OFPST_METER reply".into(),
            Reply::MeterFeatures(_) => "OFPST_METER_FEATURES reply".into(),
            Reply::TlvTable(_) => "NXT_TLV_TABLE_REPLY".into(),
            _ => bail!("the switch's reply is to another request"),
        })
    }

    fn print_body(&self, part: &Reply, names: &Names, out: &mut impl Write) -> Result<()> {
        match part {
            Reply::Features(features) => write!(out, " {features}")?,
            Reply::Config(config) => writeln!(out, " {config}")?,
            Reply::Aggregate(totals) => writeln!(out, " {totals}")?,
            Reply::PortStats(ports) => writeln!(out, " {} ports", ports.len())?,
            Reply::Meters(none) if none.is_empty() => {}
            Reply::MeterStats(none) if none.is_empty() => {}
            _ => writeln!(out)?,
        }
        match part {
            Reply::Features(Features { ports, .. }) | Reply::PortDescs(ports) => {
                let mut ports: Vec<&PortDesc> = ports.iter().collect();
                ports.sort_by_key(|port| port.port);
                ports.iter().try_for_each(|port| write!(out, "{port}"))?;
            }
            Reply::PortStats(ports) => {
                ports.iter().try_for_each(|port| write!(out, "{}", port.display(names)))?;
            }
            Reply::Groups(groups) => {
                let mut lines = groups.iter().map(|group| group.display(names, self.version));
                lines.try_for_each(|line| writeln!(out, " {line}"))?;
            }
            Reply::Meters(meters) => writeln!(
                out,
                "{}",
                Vec::from_iter(meters.iter().map(|it| format!("{it:#}"))).join("\n\n")
            )?,
            Reply::MeterStats(meters) => writeln!(
                out,
                "{}",
                Vec::from_iter(meters.iter().map(ToString::to_string)).join("\n\n")
            )?,
            Reply::MeterFeatures(features) => writeln!(out, "{features}")?,
            Reply::TlvTable(mappings) => writeln!(out, "{}", text::display_tlv_table(mappings))?,
            Reply::Flows(flows) => print_flows(flows, names, true, out)?,
            _ => {}
        }
        Ok(())
    }
}

fn print_flows(
    flows: &[FlowStats],
    names: &Names,
    stats: bool,
    out: &mut impl Write,
) -> Result<()> {
    for flow in flows {
        let line = flow.display(names, stats).to_string();
        let (head, actions) = line.split_once(ACTIONS).expect("every flow has actions");
        // Of all that stands before the actions, only the match has no blank after its commas.
        let (settings, matches) = head.split_at(head.rfind(", ").map_or(0, |at| at + 2));
        let style = if flow.actions.is_empty() { BAD } else { ACCENT };
        let (settings, label) = (paint(FAINT, settings), paint(style, ACTIONS));
        writeln!(out, " {settings}{matches}{label}{actions}")?;
    }
    Ok(())
}
