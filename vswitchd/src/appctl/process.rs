//! Commands about the daemon itself.

use super::{Command, MANY, Reply, command, say, silence};
use crate::daemon::{Daemon, Exit};
use crate::{OVS_VERSION, VERSION};

pub const COMMANDS: &[Command] = &[
    command("exit", "[--cleanup]", 0..=1, exit),
    command("list-commands", "", 0..=0, list_commands),
    command("ovsdb-server/compact", "[DB]", 0..=1, compact),
    command("version", "", 0..=0, |_, _| {
        Ok(format!("ovs-vswitchd (Open vSwitch) {OVS_VERSION}\nvswitchd {VERSION}"))
    }),
    command("vlog/list", "", 0..=0, |daemon, _| Ok(daemon.log.list())),
    command("vlog/set", "[module][:destination][:level]...", 0..=MANY, set_log),
];

fn exit(daemon: &mut Daemon, arguments: &[&str]) -> Reply {
    daemon.exit = Some(match arguments {
        [] => Exit::Plain,
        ["--cleanup"] => Exit::Cleanup,
        _ => return Err(format!("unknown option {:?}", arguments[0])),
    });
    silence()
}

fn list_commands(daemon: &mut Daemon, _: &[&str]) -> Reply {
    let mut commands: Vec<_> = super::commands(daemon).collect();
    commands.sort_by_key(|command| command.name);
    let mut out = "The available commands are:\n".to_owned();
    commands.iter().for_each(|it| say!(out, "  {:<23} {}", it.name, it.usage));
    Ok(out)
}

fn compact(daemon: &mut Daemon, arguments: &[&str]) -> Reply {
    if arguments.iter().any(|&name| name != vswitch_config::DATABASE) {
        return Err("no database by that name".to_owned());
    }
    daemon.database.compact().map_err(|error| error.to_string())?;
    silence()
}

fn set_log(daemon: &mut Daemon, arguments: &[&str]) -> Reply {
    daemon.log.set(if arguments.is_empty() { &["dbg"] } else { arguments })?;
    silence()
}
