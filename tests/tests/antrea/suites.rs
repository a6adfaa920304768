//! Antrea's own integration tests: those that use the switch.

use vswitch_tests::require;

use crate::{container, release};

/// Runs the tests of `program` whose names match `pattern`. None may fail or skip.
fn run(program: &str, pattern: &str) {
    let program = release::file(program);
    let switch = container::start();
    // The agent's tests look for the default route as they load.
    let _router = switch.pod("eth0", "", "192.168.77.1/24");
    switch.configure("eth0", "192.168.77.2/24");
    switch.sh("ip route add default via 192.168.77.1");

    let listing = switch.sh(&format!("{program} -test.list '{pattern}'"));
    let names: Vec<_> = listing.lines().filter(|line| line.starts_with("Test")).collect();
    assert!(!names.is_empty(), "{program} has no test that matches {pattern}");
    let passes = |name: &&str| {
        let outcome = switch.try_sh(&format!("{program} -test.v -test.run '^{name}$' >log 2>&1"));
        let log = switch.sh("cat log");
        let passed = outcome.is_ok() && log.contains(&format!("--- PASS: {name} "));
        println!("{name}: {}", if passed { "passed" } else { &log });
        passed
    };
    let (passed, failed): (Vec<&str>, Vec<&str>) = names.into_iter().partition(passes);
    assert!(failed.is_empty(), "{} passed, and these did not: {failed:?}", passed.len());
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn the_openflow_and_ovsdb_clients_pass_their_tests() {
    require!();
    run("ovs.test", "^Test");
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn the_pipeline_passes_its_tests() {
    require!();
    run("agent.test", "Flows$");
}
