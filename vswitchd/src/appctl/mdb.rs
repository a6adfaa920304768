//! Commands about what multicast snooping has learned.

use std::time::Duration;

use vswitch_ofproto::Switch;
use vswitch_openflow::Names;
use vswitch_pipeline::model::Attendance;

use super::{Command, Context, Reply, command, no_such_bridge, say, switch_command};

pub const COMMANDS: &[Command] = &[
    command("mdb/flush", "[bridge]", 0..=1, flush),
    switch_command("mdb/show", "bridge", 1..=1, show),
];

fn listeners(switch: &Switch, bridge: &str) -> Result<Vec<(Attendance, Duration)>, String> {
    let listeners = switch.multicast_listeners(bridge).map_err(no_such_bridge)?;
    listeners.ok_or_else(|| "multicast snooping is disabled".to_owned())
}

fn show(switch: &Switch, arguments: &[&str]) -> Reply {
    let mut all = listeners(switch, arguments[0])?;
    all.sort_by_key(|(it, _)| it.audience.1.is_none());
    let mut out = " port  VLAN  GROUP                Age\n".to_owned();
    for (Attendance { audience: (vlan, group), port, .. }, age) in all {
        let group = group.map_or("querier    ".to_owned(), |group| group.to_string());
        say!(
            out,
            "{:>5}  {vlan:4}  {group}         {:3}",
            Names::default().show_port(port).to_string(),
            age.as_secs()
        );
    }
    Ok(out)
}

fn flush(context: &mut Context, arguments: &[&str]) -> Reply {
    arguments.iter().try_for_each(|bridge| listeners(context.switch, bridge).map(drop))?;
    let bridges = context.reconciler.spec().bridges.iter().map(|bridge| &bridge.name);
    for bridge in bridges.filter(|bridge| arguments.iter().all(|name| bridge == name)) {
        context.switch.flush_multicast_listeners(bridge).map_err(no_such_bridge)?;
    }
    Ok("table successfully flushed".to_owned())
}
