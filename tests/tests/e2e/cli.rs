//! `vswitchctl`'s commands for flows and configuration.

mod apply;
mod database;
mod drift;
mod flows;
mod listings;
mod manners;
mod meters;
mod undoing;

use serde_json::Value;
use vswitch_tests::Host;

/// What a `vswitchctl` command prints with `--json`.
#[track_caller]
fn json(host: &Host, command: &str) -> Value {
    serde_json::from_str(&host.sh(&format!("vswitchctl --json {command}"))).expect("JSON")
}

/// The exit status of a command line, and its output followed by its complaints.
fn outcome(host: &Host, command_line: &str) -> (u8, String) {
    let text = host.sh(&format!("set +e; {command_line} 2>errors; echo $? >status; cat errors"));
    (host.sh("cat status").parse().expect("a status"), text)
}
