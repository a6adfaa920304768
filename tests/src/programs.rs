//! The programs that tests run: the workspace's own, and the machine's.

use std::ffi::OsString;
use std::io::{Write, stderr};
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, thread};

use crate::namespaces::unshare_namespaces;

/// What the harness itself runs.
const BASIC_TOOLS: [&str; 10] = [
    "ethtool",
    "ip",
    "nft",
    "nsenter",
    "nstat",
    "ovs-appctl",
    "ovs-ofctl",
    "ovs-vsctl",
    "ping",
    "setpriv",
];

/// `PATH` for every command: the workspace's programs come first.
pub(crate) static SEARCH_PATH: LazyLock<OsString> = LazyLock::new(|| {
    let own = env::var_os("VSWITCH_BIN").map_or_else(build, PathBuf::from);
    let own = path::absolute(own).expect("VSWITCH_BIN names a folder");
    let inherited = env::var_os("PATH").unwrap_or_default();
    env::join_paths([own].into_iter().chain(env::split_paths(&inherited))).expect("a valid PATH")
});

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package is in a workspace")
}

/// Whether Linux has at least this version, such as `[6, 6]`.
pub fn kernel_is_at_least(wanted: [u32; 2]) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").expect("Linux has the file");
    release.split('.').map_while(|number| number.parse::<u32>().ok()).take(2).ge(wanted)
}

/// Brings the workspace's programs up to date, beside the running test, and returns their folder.
fn build() -> PathBuf {
    let test = env::current_exe().expect("the test has a path");
    let folder = test.ancestors().nth(2).expect("a test is in TARGET/PROFILE/deps");
    let mut cargo = Command::new(env!("CARGO"));
    // Cargo sets these for a test, and a build script that watches them would run again.
    let is_ours =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
        cargo.env_remove(name);
    }
    let output = cargo
        // Naming a test selects the features that `cargo test` chose, so its libraries are reused.
        .args(["build", "--workspace", "--bins", "--test", "e2e"])
        .args((!cfg!(debug_assertions)).then_some("--release"))
        .env("CARGO_TARGET_DIR", folder.parent().expect("a profile is in a target folder"))
        .current_dir(workspace())
        .output()
        .expect("cargo runs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    folder.to_owned()
}

/// Leaves the test, loudly, unless it can make namespaces and the named programs are installed.
#[macro_export]
macro_rules! require {
    ($($tool:literal),*) => {
        if !$crate::can_run(&[$($tool),*]) {
            return;
        }
    };
}

/// The check behind [`require!`]. With `CI` set, a test that cannot run fails.
pub fn can_run(tools: &[&str]) -> bool {
    let Some(obstacle) = obstacle(tools) else { return true };
    assert!(env::var_os("CI").is_none(), "cannot run: {obstacle}");
    // Straight to the terminal, since Cargo hides what a passing test prints.
    let _ = writeln!(stderr(), "SKIPPED {}: {obstacle}", thread::current().name().unwrap_or("?"));
    false
}

fn obstacle(tools: &[&str]) -> Option<String> {
    if let Err(error) = unshare_namespaces() {
        return Some(format!("it needs root, to make namespaces ({error})"));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let is_installed = |tool| env::split_paths(&path).any(|folder| folder.join(tool).is_file());
    let missing = BASIC_TOOLS.iter().chain(tools).find(|&tool| !is_installed(tool))?;
    Some(format!("{missing} is not installed; run scripts/setup"))
}
