//! Commands about BFD.

use vswitch_ofproto::{BfdSpec, BfdStatus};

use super::{Command, Reply, command, say};
use crate::daemon::Daemon;

pub const COMMANDS: &[Command] = &[command("bfd/show", "[interface]", 0..=1, show)];

fn show(daemon: &mut Daemon, arguments: &[&str]) -> Reply {
    daemon.run_bfd();
    let sessions = &daemon.reconciled.bfd;
    let mut out = String::new();
    if let [name] = arguments {
        let status = sessions.statuses.get(*name).ok_or("no such bfd object")?;
        describe(&mut out, &sessions.specs[*name], status);
        return Ok(out);
    }
    for (name, status) in &sessions.statuses {
        say!(out, "---- {} ----", name.escape_debug());
        describe(&mut out, &sessions.specs[name], status);
    }
    Ok(out)
}

fn describe(out: &mut String, spec: &BfdSpec, status: &BfdStatus) {
    say!(out, "  Forwarding: {}", status.forwarding);
    say!(out, "  Detect Multiplier: {}", spec.multiplier);
    say!(out, "  Concatenated Path Down: {}\n", spec.path_down);
    say!(out, "  Local Session State: {}", status.state);
    say!(out, "  Local Diagnostic: {}", status.diagnostic);
    say!(out, "  Local Minimum TX Interval: {}ms", spec.min_tx.as_millis());
    say!(out, "  Local Minimum RX Interval: {}ms\n", spec.min_rx.as_millis());
    say!(out, "  Remote Session State: {}", status.remote_state);
    say!(out, "  Remote Diagnostic: {}", status.remote_diagnostic);
}
