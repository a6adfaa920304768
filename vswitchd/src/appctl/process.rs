//! Commands about the daemon itself.

use super::{Command, Context, Exit, Followup, MANY, Reply, command, say, silence, switch_command};
use crate::{OVS_VERSION, VERSION};

pub const COMMANDS: &[Command] = &[
    command("exit", "[--cleanup]", 0..=1, exit),
    command("list-commands", "", 0..=0, list_commands),
    command("ovsdb-server/compact", "[DB]", 0..=1, compact),
    command("ovsdb-server/list-dbs", "", 0..=0, |_, _| {
        Ok(format!("{}\n_Server", vswitch_config::DATABASE))
    }),
    switch_command("version", "", 0..=0, |_, _| {
        Ok(format!("ovs-vswitchd (Open vSwitch) {OVS_VERSION}\nvswitchd {VERSION}"))
    }),
    command("vlog/list", "", 0..=0, |context, _| Ok(context.log.list())),
    // The log is standard error, so `logrotate` has nothing to ask for.
    command("vlog/reopen", "", 0..=0, |_, _| silence()),
    command("vlog/set", "[module][:destination][:level]...", 0..=MANY, set_log),
];

fn exit(context: &mut Context, arguments: &[&str]) -> Reply {
    context.followup = Some(Followup::Exit(match arguments {
        [] => Exit::Plain,
        ["--cleanup"] => Exit::Cleanup,
        _ => return Err(format!("unknown option {:?}", arguments[0])),
    }));
    silence()
}

fn list_commands(context: &mut Context, _: &[&str]) -> Reply {
    let mut commands: Vec<_> = super::commands(context.enable_dummy).collect();
    commands.sort_by_key(|command| command.name);
    let mut out = "The available commands are:\n".to_owned();
    commands.iter().for_each(|it| say!(out, "  {:<23} {}", it.name, it.usage));
    Ok(out)
}

fn compact(context: &mut Context, arguments: &[&str]) -> Reply {
    if arguments.iter().any(|&name| name != vswitch_config::DATABASE) {
        return Err("no database by that name".to_owned());
    }
    context.database.with(|server, _| server.compact()).map_err(|error| error.to_string())?;
    silence()
}

fn set_log(context: &mut Context, arguments: &[&str]) -> Reply {
    context.log.set(if arguments.is_empty() { &["dbg"] } else { arguments })?;
    silence()
}
