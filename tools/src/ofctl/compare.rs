//! `diff-flows` and `replace-flows`.
//!
//! A switch does not dump a flow as it was written: the version that carried it there and the one
//! that carries it back each respell its actions. So two flows agree if the versions that we may
//! speak can turn both into the same dump.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Display};
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;
use vswitch_config::BridgeFlows;
use vswitch_openflow::Version::{self, V13, V14};
use vswitch_openflow::message::text::{self, Numbered};
use vswitch_openflow::message::{Change, FlowFlags, FlowMod};
use vswitch_openflow::text::Names;
use vswitch_openflow::{Action, Match, TableId, action};

use super::input::Input;
use super::switch::Switch;
use super::{Context, json, load, table, translate};
use crate::output::{BAD, GOOD, paint, print_json};

/// The exit status of a comparison that finds a difference.
pub const DIFFERENT: u8 = 2;

pub fn diff(sources: [&str; 2], context: &Context, out: &mut impl Write) -> Result<ExitCode> {
    ensure!(sources != ["-"; 2], "standard input can be only one of the two");
    let open = |name| (!is_file(name)).then(|| Switch::new(name, context)).transpose();
    let switches = [open(sources[0])?, open(sources[1])?];
    // Port and table names in a file are resolved by the switch.
    let names_from = switches.iter().flatten().next();
    let read = |side: usize| match &switches[side] {
        Some(switch) => Flows::of_switch(switch),
        None => Flows::of_file(&Input::file(sources[side])?, names_from),
    };
    let (old, new) = (read(0)?, read(1)?);
    let pairs = Comparison::new(&old, &new, context).differences();
    let names = names_from.map(Switch::names_to_print).transpose()?.flatten();
    print(&pairs, names, context.json, out)?;
    Ok(if pairs.is_empty() { ExitCode::SUCCESS } else { DIFFERENT.into() })
}

/// As for `ovs-ofctl`, a name that could be either is a file's if the file exists. A path to
/// nothing is more likely a mistyped file than the socket of a switch that has stopped.
fn is_file(name: &str) -> bool {
    let path = Path::new(name);
    let is_plain_file = || path.is_file() || name.contains('/') && !path.exists();
    name == "-" || name.starts_with(['/', '.']) || !name.contains(':') && is_plain_file()
}

pub fn replace(switch: &Switch, input: Input, out: &mut impl Write) -> Result<()> {
    replace_some(switch, input, |all, _| all, out)
}

/// `select` leaves, of the switch's flows, those that the file is about.
fn replace_some(
    switch: &Switch,
    input: Input,
    select: fn(Flows, &Flows) -> Flows,
    out: &mut impl Write,
) -> Result<()> {
    let new = Flows::of_file(&input, Some(switch))?;
    ensure!(
        !new.additions.is_empty() || switch.context.allow_empty,
        "{}: the file has no flows; to remove every flow, add --allow-empty",
        input.file_name().unwrap_or_default()
    );
    let old = select(Flows::of_switch(switch)?, &new);
    let comparison = Comparison::new(&old, &new, switch.context);
    let readd = switch.context.options.readd;
    let pairs = if readd { comparison.pairs().collect() } else { comparison.differences() };
    if switch.context.dry_run {
        return print(&pairs, switch.names_to_print()?, switch.context.json, out);
    }
    let deletions = pairs.iter().filter_map(|&Pair { old, new }| {
        let old = &old?.value;
        let is_replaced = new.is_some_and(|new| new.value.filter.matches == old.filter.matches);
        (!is_replaced).then(|| Numbered { line: Input::NO_LINE, value: table::deletion(old) })
    });
    let mut additions: Vec<_> = pairs.iter().filter_map(|pair| pair.new.cloned()).collect();
    additions.sort_by_key(|addition| addition.line);
    let change = |Numbered { line, value }| Numbered { line, value: Change::Flow(value) };
    let lines: Vec<_> = deletions.chain(additions).map(change).collect();
    if lines.is_empty() { Ok(()) } else { load::apply(switch, input, lines) }
}

fn input_of(flows: &BridgeFlows) -> Input {
    Input::of(flows.path.display().to_string(), flows.text.clone())
}

/// Makes a bridge's flows those that a configuration file gives it.
pub fn replace_flows(flows: &BridgeFlows, context: &Context) -> Result<()> {
    replace_some(
        &Switch::new(&flows.bridge, context)?,
        input_of(flows),
        Flows::without_learned,
        &mut std::io::sink(),
    )
}

/// The flows that would go and come, as lines.
#[derive(Default)]
pub struct Drift {
    pub old: Vec<String>,
    pub new: Vec<String>,
}

/// What [`replace_flows`] would change. The bridge's ports have, or will have, these `names`.
pub fn drift(flows: &BridgeFlows, names: &Names, exists: bool, context: &Context) -> Result<Drift> {
    let new = Flows::new(flows.parse(names)?, Vec::new());
    let old = match exists {
        true => Flows::of_switch(&Switch::new(&flows.bridge, context)?)?.without_learned(&new),
        false => Flows::new([], Vec::new()),
    };
    let mut drift = Drift::default();
    for Pair { old, new } in Comparison::new(&old, &new, context).differences() {
        drift.old.extend(old.map(|it| line(&it.value, names).to_string()));
        drift.new.extend(new.map(|it| line(&it.value, names).to_string()));
    }
    Ok(drift)
}

/// What identifies a flow in a switch. It sorts in the order in which differences are printed.
type Identity = (TableId, Reverse<u16>, String);

struct Flows {
    additions: BTreeMap<Identity, Numbered<FlowMod>>,
    /// The versions that we may speak to the switch, newest first. None for a file.
    versions: Vec<Version>,
}

impl Flows {
    fn new(additions: impl IntoIterator<Item = Numbered<FlowMod>>, versions: Vec<Version>) -> Self {
        let mut flows = Self { additions: BTreeMap::new(), versions };
        // Of two lines for one flow the later wins, as it does in a load.
        flows.additions.extend(additions.into_iter().map(|it| (identity(&it.value), it)));
        flows
    }

    /// OpenFlow does not say which flows were learned, so this takes any that could be, by `file`'s actions.
    fn without_learned(mut self, file: &Self) -> Self {
        let actions = file.additions.values().flat_map(|it| action::walk(&it.value.actions));
        let learned = HashSet::<_>::from_iter(actions.filter_map(|action| match action {
            Action::Learn(it) => Some((it.table, it.priority, Some(it.cookie))),
            _ => None,
        }));
        self.additions.retain(|identity, Numbered { value: flow, .. }| {
            file.additions.contains_key(identity)
                || !learned.contains(&(flow.table(), flow.priority, flow.cookie))
        });
        self
    }

    fn of_file(input: &Input, names_from: Option<&Switch>) -> Result<Self> {
        Ok(Self::new(input.parse(names_from, text::parse_addition)?, Vec::new()))
    }

    fn of_switch(switch: &Switch) -> Result<Self> {
        let (flows, versions) = table::exact_flows(switch)?;
        let numbered = |value| Numbered { line: Input::NO_LINE, value };
        Ok(Self::new(flows.into_iter().map(numbered), versions))
    }
}

fn identity(flow: &FlowMod) -> Identity {
    let matches = translate::with_canonical_untagged(&flow.filter.matches);
    // As text, a tunnel option has no length, which only the switch's copy would know.
    (flow.table(), Reverse(flow.priority), matches.display(&Names::default()).to_string())
}

/// The two sides' flows of one identity.
#[derive(Clone, Copy)]
struct Pair<'a> {
    old: Option<&'a Numbered<FlowMod>>,
    new: Option<&'a Numbered<FlowMod>>,
}

struct Comparison<'a> {
    old: &'a Flows,
    new: &'a Flows,
    /// The versions that may have carried a flow.
    versions: Vec<Version>,
    /// The oldest version in which a side was dumped.
    dumped_in: Version,
}

impl<'a> Comparison<'a> {
    fn new(old: &'a Flows, new: &'a Flows, context: &Context) -> Self {
        let asked = &context.options.protocols[..];
        let versions = if asked.is_empty() { &Version::ALL } else { asked }.to_vec();
        let newest = [&versions, &old.versions, &new.versions].map(|it| it.iter().max());
        let dumped_in = *newest.into_iter().flatten().min().expect("some version is allowed");
        Self { old, new, versions, dumped_in }
    }

    fn pairs(&self) -> impl Iterator<Item = Pair<'a>> + use<'a> {
        let (old, new) = (&self.old.additions, &self.new.additions);
        let mut identities: Vec<_> = old.keys().chain(new.keys()).collect();
        identities.sort();
        identities.dedup();
        identities.into_iter().map(|it| Pair { old: old.get(it), new: new.get(it) })
    }

    fn differences(&self) -> Vec<Pair<'a>> {
        let differs = |&Pair { old, new }: &Pair| {
            old.zip(new).is_none_or(|(old, new)| !self.agree(&old.value, &new.value))
        };
        self.pairs().filter(differs).collect()
    }

    fn agree(&self, old: &FlowMod, new: &FlowMod) -> bool {
        let settings = |flow: &FlowMod| {
            let importance = (self.dumped_in >= V14).then_some(flow.importance);
            (flow.cookie, flow.idle_timeout, flow.hard_timeout, importance)
        };
        settings(old) == settings(new) && !self.lacks_flags(old, new) && self.act_alike(old, new)
    }

    /// Whether a file asks for flags that the switch's flow does not have. The reverse means
    /// nothing, because the file may be a dump in OpenFlow 1.0, which has no flags.
    fn lacks_flags(&self, old: &FlowMod, new: &FlowMod) -> bool {
        let is_known = !self.old.versions.is_empty() && self.dumped_in >= V13;
        is_known && self.new.versions.is_empty() && !old.flags.contains(stored_flags(new))
    }

    fn act_alike(&self, old: &FlowMod, new: &FlowMod) -> bool {
        if old.actions == new.actions {
            return true;
        }
        let as_dumped = action::display(&old.actions, &Names::default()).to_string();
        self.spellings(new).any(|it| it == as_dumped) || {
            let of_old: Vec<_> = self.spellings(old).collect();
            self.spellings(new).any(|it| of_old.contains(&it))
        }
    }

    /// The ways in which a flow's actions could come back in a dump.
    fn spellings(&self, flow: &FlowMod) -> impl Iterator<Item = String> {
        let carriers = self.versions.iter().filter(|&&version| flow.check_version(version).is_ok());
        let dumps = carriers.filter_map(|&version| {
            let held = translate::respelled(flow, &flow.actions, version)?;
            translate::respelled(flow, &held, self.dumped_in)
        });
        let all = dumps.chain([flow.actions.to_vec()]);
        all.map(|actions| action::display(&actions, &Names::default()).to_string())
    }
}

/// The flags that belong to the flow, rather than to the act of adding it.
fn stored_flags(flow: &FlowMod) -> FlowFlags {
    flow.flags - FlowFlags::RESET_COUNTS - FlowFlags::CHECK_OVERLAP
}

fn print(pairs: &[Pair], names: Option<&Names>, json: bool, out: &mut impl Write) -> Result<()> {
    let no_names = Names::default();
    let names = names.unwrap_or(&no_names);
    if json {
        #[derive(Serialize)]
        struct Difference {
            old: Option<json::Flow>,
            new: Option<json::Flow>,
        }
        let flow = |it: Option<&Numbered<_>>| it.map(|it| json::Flow::new(&it.value, names));
        let difference = |pair: &Pair| Difference { old: flow(pair.old), new: flow(pair.new) };
        return print_json(&pairs.iter().map(difference).collect::<Vec<_>>(), out);
    }
    for Pair { old, new } in pairs {
        for (style, sign, flow) in [(BAD, '-', old), (GOOD, '+', new)] {
            if let Some(Numbered { value, .. }) = flow {
                writeln!(out, "{}", paint(style, format_args!("{sign}{}", line(value, names))))?;
            }
        }
    }
    Ok(())
}

/// A flow as `ovs-ofctl diff-flows` prints it, and with its flags.
fn line(flow: &FlowMod, names: &Names) -> impl Display {
    fmt::from_fn(move |out| {
        if flow.table() != TableId(0) {
            write!(out, "table={} ", names.show_table(flow.table()))?;
        }
        write!(
            out,
            "{}",
            Match::display_with_priority(&flow.filter.matches, flow.priority, names)
        )?;
        if let Some(cookie @ 1..) = flow.cookie {
            write!(out, " cookie={cookie:#x}")?;
        }
        let FlowMod { idle_timeout, hard_timeout, importance, .. } = *flow;
        let names_of_settings = ["idle_timeout", "hard_timeout", "importance"];
        let settings = names_of_settings.into_iter().zip([idle_timeout, hard_timeout, importance]);
        for (name, value) in settings.filter(|&(_, value)| value != 0) {
            write!(out, " {name}={value}")?;
        }
        for (flag, _) in stored_flags(flow).iter_names() {
            write!(out, " {}", flag.to_lowercase())?;
        }
        write!(out, " actions={}", action::display(&flow.actions, names))
    })
}
