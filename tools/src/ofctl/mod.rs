//! The commands that `vswitchctl` shares with `ovs-ofctl`. They speak OpenFlow, to any switch.

mod compare;
mod connection;
mod dump;
mod graph;
mod input;
mod json;
mod load;
mod meters;
mod pipeline;
mod reply;
mod sort;
mod switch;
mod table;
mod target;
mod tlv;
mod translate;
mod undo;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand, ValueHint};
use vswitch_config::RunDir;
use vswitch_openflow::Version;
use vswitch_openflow::message::text::{self, GroupCommand};
use vswitch_openflow::message::{Change, FlowCommand, MeterMod, Request, TlvMod};

pub use compare::{DIFFERENT, Drift, drift, replace_flows};
use input::Input;
pub use pipeline::Pipeline;
use switch::Switch;

/// What every command is run with.
pub struct Context {
    pub options: Options,
    pub rundir: RunDir,
    /// Whether the output is a terminal, which decides whether names are printed by default.
    pub terminal: bool,
    pub json: bool,
    pub dry_run: bool,
    pub allow_empty: bool,
    /// How long a switch may be silent.
    pub patience: Option<Duration>,
}

impl Context {
    /// For OpenFlow as a step of another command, which must not wait for ever.
    pub fn plain(rundir: &RunDir) -> Self {
        let (options, terminal, json, dry_run) = Default::default();
        let (rundir, patience) = (rundir.clone(), Some(Duration::from_secs(120)));
        Self { options, rundir, terminal, json, dry_run, allow_empty: true, patience }
    }
}

#[derive(Debug, Default, Args)]
#[command(next_help_heading = "OpenFlow options")]
pub struct Options {
    /// The versions that may be spoken [default: OpenFlow10, or a later one where it is needed]
    #[arg(short = 'O', long, global = true, value_name = "VERSION,...")]
    #[arg(value_delimiter = ',', value_parser = parse_version)]
    protocols: Vec<Version>,
    /// Change or delete only the flow with exactly this match and priority
    #[arg(long, global = true)]
    strict: bool,
    /// Insist on a bundle, in OpenFlow 1.4 unless -O allows another version that has them
    #[arg(long, global = true)]
    bundle: bool,
    /// Let mod-group add a group that does not exist
    #[arg(long, global = true)]
    may_create: bool,
    /// Let replace-flows add again the flows that stay
    #[arg(long, global = true)]
    readd: bool,
    /// Print ports and tables by name [default on a terminal]
    #[arg(long, global = true, overrides_with = "no_names")]
    names: bool,
    /// Neither print nor accept names of ports and tables
    #[arg(long, global = true, overrides_with = "names")]
    no_names: bool,
    /// Print flows with their durations and counters [default]
    #[arg(long, global = true, overrides_with = "no_stats")]
    stats: bool,
    /// Print flows without their durations and counters
    #[arg(long, global = true, overrides_with = "stats")]
    no_stats: bool,
    #[command(flatten)]
    sort: sort::Sort,
}

fn parse_version(name: &str) -> Result<Version, &'static str> {
    Version::from_name(name.trim()).ok_or("use one of OpenFlow10 to OpenFlow15")
}

#[derive(Debug, Args)]
pub struct On {
    /// A bridge's name, unix:PATH or tcp:HOST[:PORT]
    bridge: String,
}

#[derive(Debug, Args)]
pub struct SomeMeters {
    #[command(flatten)]
    on: On,
    /// meter=N
    #[arg(default_value = "all")]
    meter: String,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Add a flow
    AddFlow {
        #[command(flatten)]
        on: On,
        /// The flow, or - to read flows from standard input
        flow: String,
    },
    /// Apply a file of flows: all of it, or none
    AddFlows {
        #[command(flatten)]
        on: On,
        /// The file, or - for standard input
        #[arg(value_hint = ValueHint::FilePath)]
        file: String,
    },
    /// Change the actions of the flows that match
    ModFlows {
        #[command(flatten)]
        on: On,
        /// A match and new actions, or - to read them from standard input
        flow: String,
    },
    /// Delete the flows that match, or all of them
    DelFlows {
        #[command(flatten)]
        on: On,
        /// A match, or - to read matches from standard input
        flow: Option<String>,
    },
    /// Make the flows those of a file, at once; flows that stay keep their counters
    ReplaceFlows {
        #[command(flatten)]
        on: On,
        /// The file, or - for standard input
        #[arg(value_hint = ValueHint::FilePath)]
        file: String,
    },
    /// Print the flows in which two bridges or files differ; exit with 2 if there are any
    DiffFlows {
        /// A bridge, a file, or - for standard input; its flows are marked with -
        #[arg(value_hint = ValueHint::FilePath)]
        old: String,
        /// Another; its flows are marked with +
        #[arg(value_hint = ValueHint::FilePath)]
        new: String,
    },
    /// Print the flows that match, or all of them
    DumpFlows {
        #[command(flatten)]
        on: On,
        /// A match, such as table=1,tcp
        flow: Option<String>,
    },
    /// Print totals over the flows that match, or all of them
    DumpAggregate {
        #[command(flatten)]
        on: On,
        /// A match, such as table=1,tcp
        flow: Option<String>,
    },
    /// Add a group
    AddGroup {
        #[command(flatten)]
        on: On,
        /// The group, or - to read groups from standard input
        group: String,
    },
    /// Apply a file of groups: all of it, or none
    AddGroups {
        #[command(flatten)]
        on: On,
        /// The file, or - for standard input
        #[arg(value_hint = ValueHint::FilePath)]
        file: String,
    },
    /// Replace a group's type and buckets
    ModGroup {
        #[command(flatten)]
        on: On,
        /// The group, or - to read groups from standard input
        group: String,
    },
    /// Delete a group or all of them, and the flows that use them
    DelGroups {
        #[command(flatten)]
        on: On,
        /// group_id=N, or - to read such lines from standard input
        group: Option<String>,
    },
    /// Print a group, or all of them
    DumpGroups {
        #[command(flatten)]
        on: On,
        /// The group's number
        group: Option<String>,
    },
    /// Add a meter
    AddMeter {
        #[command(flatten)]
        on: On,
        /// Such as meter=1,kbps,bands=type=drop,rate=1000
        meter: String,
    },
    /// Replace a meter's settings
    ModMeter {
        #[command(flatten)]
        on: On,
        /// Such as meter=1,pktps,bands=type=drop,rate=100
        meter: String,
    },
    /// Delete a meter or all of them, and the flows that use them
    #[command(visible_alias = "del-meter")]
    DelMeters(SomeMeters),
    /// Print a meter, or all of them
    #[command(visible_alias = "dump-meter")]
    DumpMeters(SomeMeters),
    /// Print the counters of a meter, or of all of them
    MeterStats(SomeMeters),
    /// Print what a bridge's meters can do
    MeterFeatures(On),
    /// Map Geneve options to tun_metadata fields
    AddTlvMap {
        #[command(flatten)]
        on: On,
        /// Such as {class=0xffff,type=0,len=4}->tun_metadata0; commas separate several
        map: String,
    },
    /// Remove mappings of Geneve options, or all of them
    DelTlvMap {
        #[command(flatten)]
        on: On,
        /// As for add-tlv-map
        map: Option<String>,
    },
    /// Print the mappings of Geneve options
    DumpTlvMap(On),
    /// Print the counters of a port, or of all of them
    DumpPorts {
        #[command(flatten)]
        on: On,
        /// The port's name or number
        port: Option<String>,
    },
    /// Print the address and state of a port, or of all of them
    DumpPortsDesc {
        #[command(flatten)]
        on: On,
        /// The port's name or number
        port: Option<String>,
    },
    /// Draw the tables and the jumps between them, weighted by traffic
    Graph {
        #[command(flatten)]
        on: On,
        /// The language to draw in
        #[arg(long, value_enum, ignore_case = true, default_value = "dot")]
        format: graph::Format,
    },
}

pub fn run(command: Command, context: &Context, out: &mut impl Write) -> Result<ExitCode> {
    let switch = |on: On| Switch::new(&on.bridge, context);
    let flows = |on, input, command| {
        let parse =
            |line: &str, names: &_| text::parse_flow(line, command, names).map(Change::Flow);
        load::load(&switch(on)?, input, parse)
    };
    let groups = |on, input, command| {
        let parse =
            |line: &str, names: &_| text::parse_group(line, command, names).map(Change::Group);
        load::load(&switch(on)?, input, parse)
    };
    let (modify, delete) = match context.options.strict {
        true => (FlowCommand::ModifyStrict, FlowCommand::DeleteStrict),
        false => (FlowCommand::Modify, FlowCommand::Delete),
    };
    let modify_group =
        if context.options.may_create { GroupCommand::AddOrModify } else { GroupCommand::Modify };
    let argument = |text: Option<String>| Input::argument(text.unwrap_or_default());
    match command {
        Command::AddFlow { on, flow } => flows(on, Input::argument(flow)?, None),
        Command::AddFlows { on, file } => flows(on, Input::file(&file)?, None),
        Command::ModFlows { on, flow } => flows(on, Input::argument(flow)?, Some(modify)),
        Command::DelFlows { on, flow } => flows(on, argument(flow)?, Some(delete)),
        Command::AddGroup { on, group } => groups(on, Input::argument(group)?, None),
        Command::AddGroups { on, file } => groups(on, Input::file(&file)?, None),
        Command::ModGroup { on, group } => groups(on, Input::argument(group)?, Some(modify_group)),
        Command::DelGroups { on, group } => {
            groups(on, argument(group)?, Some(GroupCommand::Delete))
        }
        Command::AddMeter { on, meter } => meters::put(&switch(on)?, &meter, MeterMod::Add),
        Command::ModMeter { on, meter } => meters::put(&switch(on)?, &meter, MeterMod::Modify),
        Command::DelMeters(SomeMeters { on, meter }) => meters::delete(&switch(on)?, &meter),
        Command::DumpMeters(SomeMeters { on, meter }) => {
            meters::dump(&switch(on)?, &meter, Request::Meters, out)
        }
        Command::MeterStats(SomeMeters { on, meter }) => {
            meters::dump(&switch(on)?, &meter, Request::MeterStats, out)
        }
        Command::MeterFeatures(on) => {
            meters::dump(&switch(on)?, "all", |_| Request::MeterFeatures, out)
        }
        Command::AddTlvMap { on, map } => tlv::change(&switch(on)?, Some(&map), TlvMod::Add),
        Command::DelTlvMap { on, map } => tlv::change(&switch(on)?, map.as_deref(), TlvMod::Delete),
        Command::DumpTlvMap(on) => tlv::dump(&switch(on)?, out),
        Command::DumpFlows { on, flow } => dump::flows(&switch(on)?, flow, out),
        Command::DumpAggregate { on, flow } => dump::aggregate(&switch(on)?, flow, out),
        Command::DumpGroups { on, group } => dump::groups(&switch(on)?, group, out),
        Command::DumpPorts { on, port } => dump::port_stats(&switch(on)?, port, out),
        Command::DumpPortsDesc { on, port } => dump::port_descs(&switch(on)?, port, out),
        Command::ReplaceFlows { on, file } => {
            compare::replace(&switch(on)?, Input::file(&file)?, out)
        }
        Command::DiffFlows { old, new } => return compare::diff([&old, &new], context, out),
        Command::Graph { on, format } => graph::print(&switch(on)?, format, out),
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Prints a bridge's features, ports and configuration.
pub fn show(bridge: &str, context: &Context, out: &mut impl Write) -> Result<()> {
    dump::show(&Switch::new(bridge, context)?, out)
}
