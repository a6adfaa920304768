//! The commands of `ovs-appctl`. Each module has a table of its own.

mod bfd;
mod bonds;
mod capture;
mod check;
mod conntrack;
mod context;
mod coverage;
mod datapath;
mod dummy;
mod fdb;
mod lacp;
mod mdb;
mod process;
mod qos;
mod reports;
mod routing;
mod service;
mod spanning_tree;
mod trace;

use std::ops::RangeInclusive;
use std::str::FromStr;

pub use context::{Context, Exit, Followup};
pub use service::{Access, Request, serve_client};
use vswitch_ofproto::Switch;
use vswitch_pipeline::BridgeSpec;
use vswitch_pipeline::model::NoSuchBridge;

/// The output, or the error.
type Reply = Result<String, String>;

const MANY: usize = usize::MAX;

struct Command {
    name: &'static str,
    usage: &'static str,
    /// How many arguments `run` can rely on.
    arguments: RangeInclusive<usize>,
    run: Run,
}

enum Run {
    /// On the control thread.
    InDaemon(fn(&mut Context, &[&str]) -> Reply),
    /// On a thread of its own, for as long as it takes.
    OnSwitch(fn(&Switch, &[&str]) -> Reply),
}

const fn command(
    name: &'static str,
    usage: &'static str,
    arguments: RangeInclusive<usize>,
    run: fn(&mut Context, &[&str]) -> Reply,
) -> Command {
    Command { name, usage, arguments, run: Run::InDaemon(run) }
}

const fn switch_command(
    name: &'static str,
    usage: &'static str,
    arguments: RangeInclusive<usize>,
    run: fn(&Switch, &[&str]) -> Reply,
) -> Command {
    Command { name, usage, arguments, run: Run::OnSwitch(run) }
}

const TABLES: &[&[Command]] = &[
    bfd::COMMANDS,
    bonds::COMMANDS,
    conntrack::COMMANDS,
    coverage::COMMANDS,
    datapath::COMMANDS,
    fdb::COMMANDS,
    lacp::COMMANDS,
    mdb::COMMANDS,
    process::COMMANDS,
    qos::COMMANDS,
    reports::COMMANDS,
    routing::COMMANDS,
    spanning_tree::COMMANDS,
    trace::COMMANDS,
];

fn commands(enable_dummy: bool) -> impl Iterator<Item = &'static Command> {
    let for_tests = enable_dummy.then_some(dummy::COMMANDS);
    TABLES.iter().copied().chain(for_tests).flatten()
}

fn find(name: &str, arguments: usize, enable_dummy: bool) -> Result<&'static Command, String> {
    let Some(command) = commands(enable_dummy).find(|command| command.name == name) else {
        return Err(format!(
            "{name:?} is not a valid command (use \"list-commands\" to see a list of valid commands)"
        ));
    };
    let (&least, &most) = (command.arguments.start(), command.arguments.end());
    match arguments {
        len if len < least => Err(format!("{name:?} command requires at least {least} arguments")),
        len if len > most => Err(format!("{name:?} command takes at most {most} arguments")),
        _ => Ok(command),
    }
}

fn bridge<'a>(context: &'a Context, name: &str) -> Result<&'a BridgeSpec, String> {
    let mut bridges = context.reconciler.spec().bridges.iter();
    bridges.find(|bridge| bridge.name == name).ok_or_else(|| "no such bridge".to_owned())
}

/// The one of `all` that the arguments name, or all of them if they name none.
fn chosen<T>(
    all: impl IntoIterator<Item = (String, T)>,
    arguments: &[&str],
    absence: &str,
) -> Result<Vec<(String, T)>, String> {
    let chosen =
        Vec::from_iter(all.into_iter().filter(|(name, _)| arguments.iter().all(|it| it == name)));
    if chosen.is_empty() && !arguments.is_empty() { Err(absence.to_owned()) } else { Ok(chosen) }
}

/// In OVS's words.
fn no_such_bridge(_: NoSuchBridge) -> String {
    "no such bridge".to_owned()
}

/// `what` names the value in the error.
fn parse<T: FromStr>(text: &str, what: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("invalid {what} {text:?}"))
}

fn ok() -> Reply {
    Ok("OK".to_owned())
}

/// The reply of a command whose change takes a pass of the reconciler.
fn reconcile(context: &mut Context) -> Reply {
    context.followup = Some(Followup::Reconcile);
    ok()
}

fn silence() -> Reply {
    Ok(String::new())
}

/// Appends a line to a `String`.
macro_rules! say {
    ($out:expr, $($format:tt)+) => {{
        use std::fmt::Write;
        writeln!($out, $($format)+).expect("a string has room")
    }};
}
use say;
