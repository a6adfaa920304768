//! Commands about BFD.

use vswitch_ofproto::Switch;
use vswitch_protocols::{BfdStatus, Status};

use super::{Command, Reply, say, switch_command};

pub const COMMANDS: &[Command] = &[switch_command("bfd/show", "[interface]", 0..=1, show)];

fn show(switch: &Switch, arguments: &[&str]) -> Reply {
    let mut out = String::new();
    for (name, statuses) in switch.link_protocol_status() {
        for Status::Bfd(status) in statuses {
            match arguments {
                [] => say!(out, "---- {} ----", name.escape_debug()),
                [wanted] if *wanted == name => {}
                _ => continue,
            }
            describe(&mut out, &status);
        }
    }
    if out.is_empty() && !arguments.is_empty() {
        return Err("no such bfd object".to_owned());
    }
    Ok(out)
}

fn describe(out: &mut String, status: &BfdStatus) {
    let spec = &status.spec;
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
