//! Who can reach the daemon and its files.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::sys::signal::Signal;

use crate::harness::{Daemon, Process, eventually, vswitchd};

/// The names in `dir`, all of which must be closed to other users.
fn private_files(dir: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    let names = entries.filter(|entry| entry.file_name() != ".log").map(|entry| {
        let mode = entry.metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{:?} has mode {mode:o}", entry.path());
        entry.file_name().into_string().unwrap()
    });
    names.collect()
}

#[test]
fn every_socket_and_file_is_closed_to_other_users() {
    let Some(mut daemon) = Daemon::start() else { return };
    daemon.vsctl("set-manager punix:manager.sock -- set-controller br0 punix:br0.controller");
    daemon.signal(Signal::SIGKILL);
    for left_over in ["conf.db", "ovs-vswitchd.pid"] {
        fs::set_permissions(daemon.dir().join(left_over), Permissions::from_mode(0o666)).unwrap();
    }
    daemon.resume();
    daemon.appctl("ovsdb-server/compact");
    let wanted = ["db.sock", "br0.mgmt", "br0.controller", "manager.sock", "ovs-vswitchd.pid"];
    eventually(|| wanted.iter().all(|&name| private_files(daemon.dir()).contains(name)));
    daemon.exit();
    assert!(private_files(daemon.dir()).contains("conf.db.state"));
}

#[test]
fn a_new_run_directory_is_closed_to_other_users() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("run");
    let _daemon = Process::spawn(&mut vswitchd(&dir), &parent.path().join(".log"));
    eventually(|| dir.join("db.sock").exists());
    assert!(private_files(parent.path()).contains("run"));
}
