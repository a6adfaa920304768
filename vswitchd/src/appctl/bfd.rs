//! Commands about BFD.

use vswitch_ofproto::Switch;
use vswitch_protocols::bfd::Status;

use super::{Command, Reply, chosen, say, switch_command};

pub const COMMANDS: &[Command] = &[switch_command("bfd/show", "[interface]", 0..=1, show)];

fn show(switch: &Switch, arguments: &[&str]) -> Reply {
    let mut out = String::new();
    for (name, status) in
        chosen(switch.link_protocol_status().bfd, arguments, "no such bfd object")?
    {
        if arguments.is_empty() {
            say!(out, "---- {} ----", name.escape_debug());
        }
        describe(&mut out, &status);
    }
    Ok(out)
}

fn describe(out: &mut String, status: &Status) {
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
