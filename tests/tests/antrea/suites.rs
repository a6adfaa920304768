//! Antrea's own integration tests: those that use the switch.

use crate::slow::eventually;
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
    // In one process, since some rely on what an earlier one set up.
    let mut suite = switch.spawn(&format!("{program} -test.v -test.run '{pattern}'"));
    for name in names {
        let verdict = eventually(|| {
            let log = suite.log();
            let line =
                log.lines().find(|it| it.starts_with("--- ") && it.contains(&format!(" {name} ")));
            line.map(str::to_owned).ok_or_else(|| format!("{name} has not ended"))
        });
        println!("{verdict}");
        assert!(verdict.starts_with("--- PASS"));
    }
    assert!(suite.await_exit().success());
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn the_openflow_and_ovsdb_clients_pass_their_tests() {
    run("ovs.test", "^Test");
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn the_pipeline_passes_its_tests() {
    run("agent.test", "Flows$");
}
