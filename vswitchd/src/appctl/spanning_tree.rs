//! Commands about STP and RSTP.

use vswitch_ofproto::Switch;
use vswitch_protocols::spanning_tree::{BridgeId, Role, Status, Times, Version};
use vswitch_protocols::{Command as Order, Protocol};

use super::{Command, Reply, chosen, ok, say, switch_command};

pub const COMMANDS: &[Command] = &[
    switch_command("rstp/show", "[bridge]", 0..=1, |switch, bridge| show(switch, bridge, RSTP)),
    switch_command("rstp/tcn", "[bridge]", 0..=1, |switch, bridge| announce(switch, bridge, RSTP)),
    switch_command("stp/show", "[bridge]", 0..=1, |switch, bridge| show(switch, bridge, STP)),
    switch_command("stp/tcn", "[bridge]", 0..=1, |switch, bridge| announce(switch, bridge, STP)),
];

/// Where OVS's commands for the two protocols differ.
#[derive(Clone, Copy)]
struct Dialect {
    is_rapid: bool,
    absence: &'static str,
    priority_label: &'static str,
    cost_width: usize,
    port_number_mask: u16,
}

const STP: Dialect = Dialect {
    is_rapid: false,
    absence: "no such stp object",
    priority_label: "stp-priority ",
    cost_width: 5,
    port_number_mask: 0xff,
};

const RSTP: Dialect = Dialect {
    is_rapid: true,
    absence: "No such RSTP object",
    priority_label: "stp-priority   ",
    cost_width: 8,
    port_number_mask: 0xfff,
};

fn trees(
    switch: &Switch,
    bridge: &[&str],
    dialect: Dialect,
) -> Result<Vec<(String, Status)>, String> {
    let trees = switch.link_protocol_status().trees.into_iter();
    let trees = trees.filter(|(_, tree)| (tree.bridge.version != Version::Stp) == dialect.is_rapid);
    chosen(trees, bridge, dialect.absence)
}

fn announce(switch: &Switch, bridge: &[&str], dialect: Dialect) -> Reply {
    for (name, _) in trees(switch, bridge, dialect)? {
        switch.command_link_protocol(Protocol::SpanningTree, &name, Order::AnnounceTopologyChange);
    }
    ok()
}

fn show(switch: &Switch, bridge: &[&str], dialect: Dialect) -> Reply {
    let (mut out, width) = (String::new(), dialect.cost_width);
    for (name, tree) in trees(switch, bridge, dialect)? {
        say!(out, "---- {} ----\nRoot ID:", name.escape_debug());
        describe_bridge(&mut out, tree.root.root, tree.root_times, dialect);
        match tree.root_port() {
            Some(port) => {
                say!(out, "  root-port       {}", port.spec.link.escape_debug());
                say!(out, "  root-path-cost  {}", tree.root.cost);
            }
            None => say!(out, "  This bridge is the root"),
        }
        say!(out, "\nBridge ID:");
        describe_bridge(&mut out, tree.bridge.id, tree.bridge.times, dialect);
        say!(out, "\n  Interface  Role       State      {:width$} Pri.Nbr ", "Cost");
        say!(out, "  ---------- ---------- ---------- {:-<width$} -------", "");
        for port in tree.ports.iter().filter(|port| port.role != Role::Disabled) {
            let (link, (role, state)) =
                (port.spec.link.escape_debug().to_string(), tree.words_for(port));
            let (cost, number) = (port.spec.cost, port.spec.id & dialect.port_number_mask);
            let priority = (port.spec.id - number) >> 8;
            say!(out, "  {link:10} {role:10} {state:10} {cost:<width$} {priority}.{number}");
        }
        say!(out, "");
    }
    Ok(out)
}

fn describe_bridge(out: &mut String, id: BridgeId, times: Times, dialect: Dialect) {
    say!(out, "  {} {}", dialect.priority_label, id.priority());
    say!(out, "  stp-system-id   {}", id.address());
    say!(out, "  stp-hello-time  {}s", times.hello.as_secs());
    say!(out, "  stp-max-age     {}s", times.max_age.as_secs());
    say!(out, "  stp-fwd-delay   {}s", times.forward_delay.as_secs());
}
