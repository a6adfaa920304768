//! Commands about BFD.

use vswitch_ofproto::Switch;
use vswitch_packet::Time;
use vswitch_protocols::bfd::{End, Status};
use vswitch_protocols::{Command as LinkCommand, Protocol};

use super::{Command, Reply, chosen, ok, say, switch_command};

pub const COMMANDS: &[Command] = &[
    switch_command("bfd/set-forwarding", "[interface] normal|false|true", 1..=2, set_forwarding),
    switch_command("bfd/show", "[interface]", 0..=1, show),
];

fn set_forwarding(switch: &Switch, arguments: &[&str]) -> Reply {
    let (value, named) = arguments.split_last().expect("the table requires an argument");
    let forced = match value.to_ascii_lowercase().as_str() {
        "normal" => None,
        other => Some(other.parse().map_err(|_| "expected normal, false or true")?),
    };
    for (name, _) in chosen(switch.link_protocol_status().bfd, named, "no such BFD object")? {
        switch.command_link_protocol(Protocol::Bfd, &name, LinkCommand::ForceForwarding(forced));
    }
    ok()
}

fn show(switch: &Switch, arguments: &[&str]) -> Reply {
    let mut out = String::new();
    for (name, status) in
        chosen(switch.link_protocol_status().bfd, arguments, "no such bfd object")?
    {
        if arguments.is_empty() {
            say!(out, "---- {} ----", name.escape_debug());
        }
        describe(&mut out, &status, switch.now());
    }
    Ok(out)
}

fn describe(out: &mut String, status: &Status, now: Time) {
    let Status { spec, details, .. } = status;
    say!(out, "  Forwarding: {}", status.forwarding);
    say!(out, "  Detect Multiplier: {}", spec.multiplier);
    say!(out, "  Concatenated Path Down: {}", spec.path_down);
    say!(out, "  TX Interval: Approx {}ms", details.tx_interval.as_millis());
    say!(out, "  RX Interval: Approx {}ms", details.rx_interval.as_millis());
    for (what, time) in
        [("Detect", details.detection), ("Next TX", details.next_tx), ("Last TX", details.last_tx)]
    {
        let millis = time
            .map_or(0, |time| (time - now).as_millis() as i64 - (now - time).as_millis() as i64);
        say!(out, "  {what} Time: now {millis:+}ms");
    }
    describe_end(out, "Local", &details.local, [status.state, status.diagnostic]);
    describe_end(out, "Remote", &details.remote, [status.remote_state, status.remote_diagnostic]);
    say!(out, "  Remote Detect Multiplier: {}", details.remote.multiplier);
}

fn describe_end(out: &mut String, side: &str, end: &End, [state, diagnostic]: [&str; 2]) {
    let flags = Vec::from_iter(end.flag_names()).join(" ");
    say!(out, "\n  {side} Flags: {}", if flags.is_empty() { "none" } else { &flags });
    say!(out, "  {side} Session State: {state}");
    say!(out, "  {side} Diagnostic: {diagnostic}");
    say!(out, "  {side} Discriminator: {:#x}", end.discriminator);
    say!(out, "  {side} Minimum TX Interval: {}ms", end.min_tx.as_millis());
    say!(out, "  {side} Minimum RX Interval: {}ms", end.min_rx.as_micros().div_ceil(1000));
}
