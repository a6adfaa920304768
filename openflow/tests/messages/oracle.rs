//! Running `ovs-ofctl`.

use std::io::{ErrorKind, Write};
use std::process::Command;

/// What it prints, or `None` if it is not installed, which only CI takes for a failure.
pub fn ofctl(arguments: &[&str]) -> Option<String> {
    match Command::new("ovs-ofctl").arg("--timeout=60").args(arguments).output() {
        Err(error) if error.kind() == ErrorKind::NotFound && std::env::var_os("CI").is_none() => {
            // Straight to the terminal, since Cargo hides what a passing test prints.
            let test = std::thread::current().name().unwrap_or("?").to_owned();
            let _ = writeln!(std::io::stderr(), "SKIPPED {test}: ovs-ofctl is not installed");
            None
        }
        output => {
            let output = output.unwrap();
            let complaints = String::from_utf8_lossy(&output.stderr);
            assert!(
                output.status.success() && complaints.is_empty(),
                "{arguments:?}: {complaints}"
            );
            Some(String::from_utf8(output.stdout).unwrap())
        }
    }
}

/// Checks that `ovs-ofctl` understands `message`, and finds each of `phrases` in it.
#[track_caller]
pub fn assert_reads(message: &[u8], phrases: &[&str]) {
    let Some(printed) = ofctl(&["ofp-print", &hex::encode(message), "2"]) else { return };
    assert!(!printed.contains("***"), "{printed}");
    let printed = printed.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(printed.contains(phrase), "no {phrase:?} in {printed}");
    }
}
