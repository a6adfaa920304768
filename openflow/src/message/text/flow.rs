//! Flow lines, and the lines of a flow dump.

use std::fmt;

use super::blanks::parse_tolerating_blanks;
use super::{leading_command, lookup, parse_group_id, seconds};
use crate::message::{
    Aggregate, CookieFilter, FlowCommand, FlowFilter, FlowFlags, FlowMod, FlowStats, TABLE_COUNT,
};
use crate::text::{Commas, Names, Pair, Parsed, Span, hex};
use crate::{GroupId, Match, MatchBuilder, OfPort, TableId, Version, action};

const COMMANDS: [(&str, FlowCommand); 5] = [
    ("add", FlowCommand::Add),
    ("modify", FlowCommand::Modify),
    ("modify_strict", FlowCommand::ModifyStrict),
    ("delete", FlowCommand::Delete),
    ("delete_strict", FlowCommand::DeleteStrict),
];

const FLAGS: [(&str, FlowFlags); 5] = [
    ("send_flow_rem", FlowFlags::SEND_FLOW_REM),
    ("check_overlap", FlowFlags::CHECK_OVERLAP),
    ("reset_counts", FlowFlags::RESET_COUNTS),
    ("no_packet_counts", FlowFlags::NO_PACKET_COUNTS),
    ("no_byte_counts", FlowFlags::NO_BYTE_COUNTS),
];

#[derive(Clone, Copy)]
enum Setting {
    Table,
    Cookie,
    Priority,
    IdleTimeout,
    HardTimeout,
    Importance,
    OutPort,
    OutGroup,
    /// Something that a dump prints and a flow mod cannot set.
    Statistic,
}

const SETTINGS: [(&str, Setting); 13] = [
    ("table", Setting::Table),
    ("cookie", Setting::Cookie),
    ("priority", Setting::Priority),
    ("idle_timeout", Setting::IdleTimeout),
    ("hard_timeout", Setting::HardTimeout),
    ("importance", Setting::Importance),
    ("out_port", Setting::OutPort),
    ("out_group", Setting::OutGroup),
    ("duration", Setting::Statistic),
    ("n_packets", Setting::Statistic),
    ("n_bytes", Setting::Statistic),
    ("idle_age", Setting::Statistic),
    ("hard_age", Setting::Statistic),
];

/// Parses a flow for `command`. With `None` the line may begin with a command, and else adds.
///
/// A modification gets OpenFlow 1.0's meaning, which later versions drop when it is encoded: unless
/// it selects by cookie, it sets the cookie and adds the flow if there is none.
pub fn parse_flow(line: &str, command: Option<FlowCommand>, names: &Names) -> Parsed<FlowMod> {
    parse_tolerating_blanks(line, |line| parse_line(line, command, names))
}

fn parse_line(line: &str, command: Option<FlowCommand>, names: &Names) -> Parsed<FlowMod> {
    let (command, line) = match command {
        None => leading_command(line.into(), &COMMANDS),
        given => (given, line.into()),
    };
    let mut flow = FlowMod::new(command.unwrap_or(FlowCommand::Add));
    let actions = parse_head(&mut flow, line, names)?;
    if flow.command.is_delete() {
        return actions
            .map_or(Ok(flow), |at| Err(at.error("only a match belongs here, not actions")));
    }
    if flow.filter.cookie.mask == 0 {
        flow.cookie.get_or_insert(0);
    }
    let end = line.slice(line.len()..);
    let text = actions.ok_or_else(|| end.error("the flow needs actions=, if only actions=drop"))?;
    let mut actions = action::parse(text, names)?;
    // OpenFlow 1.0 is the most lenient; `FlowMod::check_version` checks the others.
    text.locate(flow.check_actions(&mut actions, Version::V10))?;
    Ok(FlowMod { actions: actions.into(), ..flow })
}

/// Parses a line of a file that lists all of a bridge's flows.
pub fn parse_addition(line: &str, names: &Names) -> Parsed<FlowMod> {
    let flow = parse_flow(line, None, names)?;
    if flow.command != FlowCommand::Add {
        return Err(Span::from(line).trim().error("this file lists flows, so a line can only add"));
    }
    Ok(flow)
}

/// Parses what selects the flows of a dump, which is what selects those of a deletion.
pub fn parse_filter(text: &str, names: &Names) -> Parsed<FlowFilter> {
    parse_flow(text, Some(FlowCommand::Delete), names).map(|flow| flow.filter)
}

/// Parses everything before `actions=`, and returns what follows that.
fn parse_head<'a>(flow: &mut FlowMod, line: Span<'a>, names: &Names) -> Parsed<Option<Span<'a>>> {
    let (mut matches, mut actions) = (MatchBuilder::new(names), None);
    for pair @ Pair { key, value } in line.pairs() {
        if key.is("actions") || key.is("action") {
            let rest = line.slice(key.offset - line.offset..);
            actions = Some(rest.split_once("=").ok_or_else(|| key.error("expected actions="))?.1);
            break;
        } else if let Some(setting) = lookup(&SETTINGS, key) {
            if let Some(reason) = setting.why_refused(flow.command) {
                return Err(key.error(format!("{key} {reason}")));
            }
            setting.parse(flow, value, names)?;
        } else if let Some(flag) = lookup(&FLAGS, key) {
            if flow.command.is_delete() || !value.is_empty() {
                return Err(key.error(format!("{key} is a bare flag of a flow to add or modify")));
            }
            flow.flags |= flag;
        } else if !matches.add(pair)? {
            let ours =
                SETTINGS.map(|(name, _)| name).into_iter().chain(FLAGS.map(|(name, _)| name));
            let ours = ours.chain(["actions"]).map(String::from);
            return Err(key.unknown("keyword", ours.chain(MatchBuilder::keys())));
        }
    }
    flow.filter.matches = matches.finish()?;
    Ok(actions)
}

impl Setting {
    /// Why `command` cannot have this setting, if it cannot.
    fn why_refused(self, command: FlowCommand) -> Option<&'static str> {
        match self {
            Self::Priority if command == FlowCommand::Delete => {
                Some("selects flows only in a strict deletion")
            }
            Self::IdleTimeout | Self::HardTimeout if command.is_delete() => {
                Some("cannot select flows")
            }
            Self::Importance if command != FlowCommand::Add => Some("is only for a flow to add"),
            Self::OutPort | Self::OutGroup if !command.is_delete() => {
                Some("is only for selecting flows to dump or delete")
            }
            _ => None,
        }
    }

    fn parse(self, flow: &mut FlowMod, value: Span, names: &Names) -> Parsed<()> {
        match self {
            Self::Table => flow.filter.table = parse_table(value, names)?,
            Self::Cookie => parse_cookie(flow, value)?,
            Self::Priority => flow.priority = value.number()?,
            Self::IdleTimeout => flow.idle_timeout = value.number()?,
            Self::HardTimeout => flow.hard_timeout = value.number()?,
            Self::Importance => flow.importance = value.number()?,
            Self::OutPort => {
                flow.filter.out_port = Some(names.port(value)?).filter(|&port| port != OfPort::ANY);
            }
            Self::OutGroup if value.is("any") => flow.filter.out_group = None,
            Self::OutGroup => flow.filter.out_group = parse_group_id(value)?.or(Some(GroupId::ALL)),
            Self::Statistic => {}
        }
        Ok(())
    }
}

fn parse_table(value: Span, names: &Names) -> Parsed<Option<TableId>> {
    match names.table(value)? {
        TableId::ALL => Ok(None),
        TableId(TABLE_COUNT) => Err(value.error(format!("the last table is {}", TABLE_COUNT - 1))),
        table => Ok(Some(table)),
    }
}

fn parse_cookie(flow: &mut FlowMod, text: Span) -> Parsed<()> {
    let number = |text: Span| match text.strip_prefix('-') {
        Some(_) => text.slice(1..).number().map(u64::wrapping_neg),
        None => text.number(),
    };
    match text.split_once("/") {
        Some((_, mask)) if flow.command == FlowCommand::Add => {
            return Err(mask.error("the cookie of a flow to add takes no mask"));
        }
        Some((value, mask)) => {
            let mask = number(mask)?;
            flow.filter.cookie = CookieFilter { value: number(value)? & mask, mask };
        }
        None if flow.command.is_delete() => {
            return Err(text.error(format!("selecting by cookie takes a mask: cookie={text}/-1")));
        }
        None => flow.cookie = Some(number(text)?),
    }
    Ok(())
}

impl FlowCommand {
    pub(super) fn name(self) -> &'static str {
        COMMANDS.iter().find(|it| it.1 == self).expect("every command has a name").0
    }
}

impl FlowFilter {
    pub(super) fn display(&self, names: &Names) -> impl fmt::Display {
        fmt::from_fn(move |out| {
            let items = &mut Commas::new(out);
            self.write_selectors(names, items)?;
            items.flag(&self.matches.display(names).to_string(), !self.matches.is_empty())
        })
    }

    /// All but the match.
    fn write_selectors(&self, names: &Names, items: &mut Commas) -> fmt::Result {
        let CookieFilter { value, mask } = self.cookie;
        items.optional("table", self.table.map(|table| names.show_table(table)))?;
        items.optional("cookie", (mask != 0).then(|| format!("{value:#x}/{mask:#x}")))?;
        items.optional("out_port", self.out_port.map(|port| names.show_port(port)))?;
        items.optional("out_group", self.out_group.map(|group| group.0))
    }
}

impl FlowMod {
    /// The line that asks for it, without its command.
    pub fn display(&self, names: &Names) -> impl fmt::Display {
        fmt::from_fn(move |out| {
            let (items, matches) = (&mut Commas::new(out), &self.filter.matches);
            self.filter.write_selectors(names, items)?;
            items.optional("cookie", self.cookie.filter(|&cookie| cookie != 0).map(hex))?;
            items.unless("idle_timeout", self.idle_timeout, 0)?;
            items.unless("hard_timeout", self.hard_timeout, 0)?;
            items.unless("importance", self.importance, 0)?;
            let flags = self.flags - FlowFlags::RESET_COUNTS;
            FLAGS.iter().try_for_each(|(name, flag)| items.flag(name, flags.contains(*flag)))?;
            items.unless("priority", self.priority, Match::DEFAULT_PRIORITY)?;
            items.flag(&matches.display(names).to_string(), !matches.is_empty())?;
            let actions =
                (!self.command.is_delete()).then(|| action::display(&self.actions, names));
            items.optional("actions", actions)
        })
    }
}

impl FlowStats<'_> {
    /// A line of `dump-flows`, without its leading space. `stats` adds what changes over time.
    pub fn display(&self, names: &Names, stats: bool) -> impl fmt::Display {
        fmt::from_fn(move |out| {
            self.write_identity(names, stats, out)?;
            self.write_settings(out)?;
            if let Some(age) = self.idle_age.filter(|_| stats) {
                write!(out, "idle_age={age}, ")?;
            }
            let modified = |&age: &u32| u64::from(age) != self.duration.as_secs();
            if let Some(age) = self.hard_age.filter(|age| stats && modified(age)) {
                write!(out, "hard_age={age}, ")?;
            }
            if self.priority != Match::DEFAULT_PRIORITY || !self.matches.is_empty() {
                write!(out, "{} ", self.matches.display_with_priority(self.priority, names))?;
            }
            write!(out, "actions={}", action::display(&self.actions, names))
        })
    }

    fn write_identity(&self, names: &Names, stats: bool, out: &mut fmt::Formatter) -> fmt::Result {
        if stats || self.cookie != 0 {
            write!(out, "cookie={:#x}, ", self.cookie)?;
        }
        if stats {
            write!(out, "duration={}, ", seconds(self.duration))?;
        }
        let table = names.show_table(self.table).to_string();
        if stats || table != "0" {
            write!(out, "table={table}, ")?;
        }
        if stats {
            write!(out, "n_packets={}, n_bytes={}, ", self.counts.packets, self.counts.bytes)?;
        }
        Ok(())
    }

    fn write_settings(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let unless_zero = |name, value, out: &mut fmt::Formatter| match value {
            0 => Ok(()),
            _ => write!(out, "{name}={value}, "),
        };
        unless_zero("idle_timeout", self.idle_timeout, out)?;
        unless_zero("hard_timeout", self.hard_timeout, out)?;
        let mut flags = FLAGS.iter().filter(|(_, flag)| self.flags.contains(*flag));
        flags.try_for_each(|(name, _)| write!(out, "{name} "))?;
        unless_zero("importance", self.importance, out)
    }
}

impl fmt::Display for Aggregate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { counts, flows } = self;
        write!(
            out,
            "packet_count={} byte_count={} flow_count={flows}",
            counts.packets, counts.bytes
        )
    }
}
