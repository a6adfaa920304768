use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::harness::{Daemon, TIMEOUT, eventually, vswitchd};
use crate::restarts::{flows, forwards, with_ports};

fn refusal(command: &mut Command) -> String {
    let output = command.stderr(Stdio::piped()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

fn visible_files(dir: &Path) -> Vec<String> {
    let names = fs::read_dir(dir).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort();
    names
}

#[test]
fn a_second_daemon_is_refused_and_disturbs_nothing() {
    let Some(daemon) = Daemon::start() else { return };
    assert!(refusal(&mut vswitchd(daemon.dir())).contains("already running as pid"));
    let elsewhere = tempfile::tempdir().unwrap();
    let same_database =
        refusal(vswitchd(elsewhere.path()).arg("--db").arg(daemon.dir().join("conf.db")));
    assert!(same_database.contains("the database is in use"), "{same_database}");
    assert!(daemon.appctl("dpif/show").contains("br0"));
    assert_eq!(daemon.vsctl("list-br"), "br0");
}

#[test]
fn a_bad_file_stops_the_start_before_anything_is_made() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("bad.toml");
    fs::write(&file, "[bridge.br0]\nfail_mode = \"safe\"\n").unwrap();
    assert!(refusal(vswitchd(dir.path()).arg("--config").arg(&file)).contains("bad.toml:2:"));
    fs::write(&file, "# [bridge.br0]\n").unwrap();
    assert!(refusal(vswitchd(dir.path()).arg("--config").arg(&file)).contains("--allow-empty"));
    assert_eq!(visible_files(dir.path()), ["bad.toml"]);
}

#[test]
fn a_crash_loses_no_number_or_identity_and_an_exit_leaves_only_what_is_kept() {
    let Some(mut daemon) = Daemon::start() else { return };
    ["z", "gone", "a"].into_iter().for_each(|name| daemon.add_dummy(name, ""));
    daemon.vsctl("del-port gone");
    let before = daemon.ofctl("show br0");
    assert!(before.contains("1(z)") && before.contains("3(a)"), "{before}");

    daemon.resume();
    daemon.vsctl("wait-until bridge br0 datapath_id!=[]");
    assert_eq!(daemon.ofctl("show br0"), before);
    daemon.exit();
    assert_eq!(visible_files(daemon.dir()), ["conf.db", "conf.db.boot", "conf.db.state"]);
}

#[test]
fn the_service_manager_hears_when_the_bridges_are_served_and_when_they_stop() {
    let Some(mut daemon) = Daemon::start() else { return };
    daemon.add_dummy("p1", "");
    daemon.exit();
    let path = daemon.dir().join("notify").display().to_string();
    for (name, address) in [
        (format!("@{path}"), SocketAddr::from_abstract_name(&path)),
        (path.clone(), SocketAddr::from_pathname(&path)),
    ] {
        let manager = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        manager.set_read_timeout(Some(TIMEOUT)).unwrap();
        let hear = || {
            let mut message = [0; 64];
            let len = manager.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..len]).into_owned()
        };

        daemon.relaunch(|command| command.env("NOTIFY_SOCKET", &name));
        assert_eq!(hear(), "READY=1\n");
        UnixStream::connect(daemon.dir().join("br0.mgmt")).unwrap();
        assert!(daemon.ofctl("show br0").contains("1(p1)"));
        daemon.exit();
        assert_eq!(hear(), "STOPPING=1\n");
    }
}

#[test]
fn no_common_signal_loses_the_flows() {
    let Some(mut daemon) = Daemon::start() else { return };
    daemon.ofctl("add-flow br0 udp,actions=drop");
    let before = flows(&daemon);
    for signal in [Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2] {
        daemon.signal(signal);
        eventually(|| daemon.log().contains(&format!("ignoring {signal}")));
    }
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT] {
        assert_eq!(flows(&daemon), before);
        daemon.signal(signal);
        eventually(|| !daemon.dir().join("ovs-vswitchd.pid").exists());
        daemon.resume();
    }
    assert_eq!(flows(&daemon), before);
}

#[test]
fn ports_leave_descriptors_for_forwarding_and_for_clients() {
    let Some(mut daemon) = with_ports() else { return };
    let ports =
        (0..150).map(|it| format!("-- add-port br0 v{it} -- set interface v{it} type=dummy "));
    daemon.vsctl(&ports.collect::<String>());
    daemon.relaunch_with_descriptors(200);
    daemon.vsctl("wait-until bridge br0 datapath_id!=[]");
    assert!(daemon.vsctl("--columns=error list interface").contains("too many open files"));
    assert!(forwards(&daemon));
}
