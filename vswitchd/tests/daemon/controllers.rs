use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::harness::{Daemon, accept, eventually, listen};

const HELLO_1_3: [u8; 8] = [4, 0, 0, 8, 0, 0, 0, 1];

/// Makes a listener on the loopback interface the controller of `br0`.
fn controller(daemon: &Daemon) -> TcpListener {
    let (listener, target) = listen();
    daemon.vsctl(&format!("set-controller br0 {target}"));
    listener
}

fn greet(listener: &TcpListener) -> TcpStream {
    let mut stream = accept(listener);
    stream.write_all(&HELLO_1_3).unwrap();
    stream.read_exact(&mut [0; 8]).unwrap();
    stream
}

#[test]
fn a_lost_controller_is_called_again() {
    let Some(daemon) = Daemon::start() else { return };
    let listener = controller(&daemon);
    for _ in 0..2 {
        let stream = greet(&listener);
        daemon.vsctl("wait-until controller br0 is_connected=true role=other status:state=ACTIVE");
        drop(stream);
        daemon.vsctl("wait-until controller br0 is_connected=false");
    }
}

#[test]
fn no_controller_is_called_while_flows_are_restored() {
    let Some(daemon) = Daemon::start() else { return };
    daemon.vsctl("set open . other_config:flow-restore-wait=true");
    let listener = controller(&daemon);
    daemon.ofctl("add-flow br0 actions=drop");
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    daemon.vsctl("remove open . other_config flow-restore-wait");
    greet(&listener);
    assert!(daemon.ofctl("dump-flows br0").contains("actions=drop"));
}

#[test]
fn a_standalone_bridge_switches_by_itself_after_three_probe_intervals() {
    let Some(daemon) = Daemon::start() else { return };
    daemon.appctl("time/stop");
    daemon.add_dummy("p1", "");
    daemon.add_dummy("p2", "");
    let _silent = controller(&daemon);
    let floods_after = |millis: u32| {
        daemon.appctl(&format!("time/warp {millis}"));
        daemon.appctl("netdev-dummy/receive p1 ffffffffffff02000000000188b5 --len 60");
        daemon.ofctl("dump-ports br0 p2").contains("tx pkts=1,")
    };
    assert!(!floods_after(14_999));
    assert!(floods_after(1));
}

#[test]
fn a_listener_reports_its_port_and_serves_openflow() {
    let Some(daemon) = Daemon::start() else { return };
    daemon.vsctl("set-controller br0 ptcp:0:127.0.0.1");
    let port = daemon.status("controller", "bound_port");
    assert!(daemon.ofctl(&format!("dump-flows tcp:127.0.0.1:{port}")).contains("actions=NORMAL"));
}

#[test]
fn changing_a_controllers_timers_keeps_its_connection() {
    const ECHO_REQUEST: u8 = 2;
    let Some(daemon) = Daemon::start() else { return };
    let (listener, target) = listen();
    daemon.vsctl(&format!("set-controller br0 {target} -- set controller br0 inactivity_probe=0"));
    let mut stream = greet(&listener);
    daemon.vsctl("set controller br0 max_backoff=1000");
    daemon.vsctl("set controller br0 inactivity_probe=5000");
    daemon.appctl("time/warp 5000");
    let mut header = [0; 8];
    while header[..2] != [4, ECHO_REQUEST] {
        stream.read_exact(&mut header).unwrap();
    }
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_change_of_protocols_ends_only_a_connection_whose_version_it_changes() {
    const ECHO_REPLY: u8 = 3;
    let Some(daemon) = Daemon::start() else { return };
    daemon.vsctl("set bridge br0 protocols=OpenFlow10,OpenFlow13");
    let listener = controller(&daemon);
    let mut stream = greet(&listener);
    daemon.vsctl("wait-until controller br0 is_connected=true");
    daemon.vsctl("add bridge br0 protocols OpenFlow14");
    stream.write_all(&[4, 2, 0, 8, 0, 0, 0, 2]).unwrap();
    let mut header = [0; 8];
    while header[..2] != [4, ECHO_REPLY] {
        stream.read_exact(&mut header).unwrap();
    }
    for change in ["remove bridge br0 protocols OpenFlow13", "add bridge br0 protocols OpenFlow13"]
    {
        daemon.vsctl(change);
        stream.read_to_end(&mut Vec::new()).unwrap();
        stream = greet(&listener);
        daemon.vsctl("wait-until controller br0 is_connected=true");
    }
}

#[test]
fn a_controllers_unix_socket_must_be_in_the_run_directory() {
    let (Some(daemon), elsewhere) = (Daemon::start(), tempfile::tempdir().unwrap()) else { return };
    std::os::unix::fs::symlink(&elsewhere, daemon.dir().join("link")).unwrap();
    let name = elsewhere.path().file_name().unwrap().display();
    for folder in [elsewhere.path().display().to_string(), format!("../{name}"), "link".into()] {
        for kind in ["punix", "unix"] {
            daemon.vsctl(&format!("set-controller br0 {kind}:{folder}/socket"));
            daemon.await_error("controller", "must be in the run directory");
        }
    }
    assert_eq!(elsewhere.path().read_dir().unwrap().count(), 0);
    daemon.vsctl("set-controller br0 punix:inside");
    eventually(|| daemon.dir().join("inside").exists());
}
