//! The switch under controllers that others wrote, all unpatched. `scripts/interop` installs and
//! runs each, and `docs/guides/controllers.md` has the same set-ups as recipes.

mod faucet;
mod mininet;
mod neutron;
mod os_ken;
mod ovn;
mod start_scripts;

use vswitch_tests::{Host, Process, Switch, wait_until};

/// Starts a program in a PID namespace of its own. It sees no other process, and its children
/// end with it.
fn confine(host: &Host, command_line: &str) -> Process {
    host.spawn(&format!("unshare --pid --mount-proc --kill-child {command_line}"))
}

/// Waits until something on the host listens on a TCP port.
#[track_caller]
fn await_listener(host: &Host, port: u16) {
    let listeners = format!("ss --no-header --listening --tcp sport = {port}");
    wait_until(&format!("a listener on port {port}"), || !host.sh(&listeners).is_empty());
}

/// Fails if a line of a program's log has one of the `signs` of trouble, unless it is `harmless`.
#[track_caller]
fn assert_not_logged(program: &Process, signs: &[&str], harmless: &[&str]) {
    let log = program.log();
    let has = |line: &str, texts: &[&str]| texts.iter().any(|text| line.contains(text));
    let trouble: Vec<_> =
        log.lines().filter(|line| has(line, signs) && !has(line, harmless)).collect();
    assert!(trouble.is_empty(), "the log has:\n{}", trouble.join("\n"));
}

/// Traffic may pass although the switch has refused a request, or left a setting out.
#[track_caller]
fn assert_no_complaints(switch: &Switch) {
    // Hosts go away before their ports are deleted, and controllers are killed.
    let departures = ["no such device", "End of file", "reset by peer", "Connection refused"];
    assert_not_logged(switch.daemon(), &["WARN", "ERROR"], &departures);
}
