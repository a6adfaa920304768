//! What a process that takes over has of the old one's sockets and settings.

use std::fs;
use std::io::Read;
use std::os::unix::net::UnixStream;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{Daemon, accept, dial, eventually, listen, vswitchd};
use crate::restarts::{forwards, with_ports};

fn complaint(daemon: &Daemon, flags: &[&str]) -> String {
    let mut command = vswitchd(daemon.dir());
    let output = command
        .arg("--take-over")
        .args(flags)
        .stderr(std::process::Stdio::piped())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn listeners_keep_their_ports_and_controllers_are_dialled_again() {
    let Some(mut daemon) = with_ports() else { return };
    let (controller, target) = listen();
    daemon.vsctl(&format!("set-manager ptcp:0:127.0.0.1 -- set-controller br0 {target}"));
    let (port, mut first) = (daemon.status("manager", "bound_port"), accept(&controller));
    daemon.take_over();
    first.read_to_end(&mut Vec::new()).unwrap();
    drop((accept(&controller), dial(&port)));
    assert_eq!(daemon.status("manager", "bound_port"), port);
    daemon.add_dummy("later", "");
    daemon.restart();
    assert!(daemon.vsctl("list-ports br0").contains("later"));
}

#[test]
fn commands_that_come_meanwhile_wait_and_are_served() {
    let Some(mut daemon) = with_ports() else { return };
    // One that never speaks holds the daemon for a while, as a slow successor does.
    let silent = UnixStream::connect(daemon.dir().join("vswitch.sock")).unwrap();
    let mut commands = [
        ("ovs-vsctl", "set bridge br0 external_ids:a=b"),
        ("ovs-ofctl", "add-flow br0 arp,actions=drop"),
    ]
    .map(|(tool, arguments)| daemon.tool(tool, arguments).spawn().unwrap());
    assert!(commands.iter_mut().all(|it| it.wait().unwrap().success()));
    drop(silent);
    daemon.take_over();
    assert!(daemon.ofctl("dump-flows br0").contains("arp"));
    assert_eq!(daemon.vsctl("br-get-external-id br0 a"), "b");
}

#[test]
fn a_successor_with_a_fault_of_its_own_says_so_and_changes_nothing() {
    let Some(mut daemon) = with_ports() else { return };
    let path = |name| daemon.dir().join(name).display().to_string();
    fs::write(path("bad.toml"), "[bridges.br0]\nnonsense = 1").unwrap();
    let database = fs::read(path("conf.db")).unwrap();
    assert!(complaint(&daemon, &["--db", &path("other.db")]).contains("give the same --db"));
    assert!(complaint(&daemon, &["--config", &path("bad.toml")]).contains("bad.toml"));
    assert!(
        complaint(&daemon, &["--detach", "--metrics", "192.0.2.1:1"])
            .contains("cannot serve metrics")
    );
    assert!(fs::read(path("conf.db")).unwrap().starts_with(&database) && forwards(&daemon));

    daemon.exit();
    assert!(complaint(&daemon, &[]).contains("no daemon that can be taken over"));
}

#[test]
fn a_bridge_that_awaits_new_flows_is_not_taken_over() {
    let Some(mut daemon) = with_ports() else { return };
    daemon.vsctl("set open_vswitch . other_config:flow-restore-wait=true");
    daemon.restart();
    assert!(complaint(&daemon, &[]).contains("flow-restore-wait; try later"));
    daemon.vsctl("remove open_vswitch . other_config flow-restore-wait");
    daemon.take_over();
    assert!(forwards(&daemon));
}

#[test]
fn with_detach_the_command_ends_and_the_new_daemon_stays() {
    let Some(daemon) = with_ports() else { return };
    let output = vswitchd(daemon.dir()).args(["--take-over", "--detach"]).output().unwrap();
    let pid_file = daemon.dir().join("ovs-vswitchd.pid");
    let pid: i32 = fs::read_to_string(&pid_file).unwrap().trim().parse().unwrap();
    let is_forwarding = forwards(&daemon);
    kill(Pid::from_raw(pid), Signal::SIGTERM).unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), format!("vswitchd {pid} has taken over\n"));
    assert!(output.status.success() && is_forwarding && pid != daemon.pid().cast_signed());
    eventually(|| !pid_file.exists());
}
