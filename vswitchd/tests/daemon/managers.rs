use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Deserializer, Value, json};

use crate::harness::{Daemon, accept, dial, eventually, listen};
use crate::pki::{daemon_with_certificates, identity};

fn next_message(stream: &TcpStream) -> Value {
    Deserializer::from_reader(stream).into_iter().next().unwrap().unwrap()
}

fn call(mut stream: &TcpStream, method: &str, params: Value) -> Value {
    let request = json!({"id": 1, "method": method, "params": params});
    stream.write_all(request.to_string().as_bytes()).unwrap();
    next_message(stream)["result"].take()
}

fn set_manager(daemon: &Daemon, target: &str, probe_millis: u32) {
    daemon.vsctl(&format!("-- --inactivity-probe={probe_millis} set-manager {target}"));
}

#[test]
fn a_manager_listens_for_as_long_as_it_is_configured() {
    let Some(daemon) = Daemon::start() else { return };
    set_manager(&daemon, "ptcp:0:127.0.0.1", 0);
    let port = daemon.status("manager", "bound_port");
    daemon.vsctl(&format!(
        "--db=tcp:127.0.0.1:{port} add-br br1 -- set bridge br1 datapath_type=dummy"
    ));
    assert!(daemon.dir().join("br1.mgmt").exists());
    daemon.vsctl("wait-until manager ptcp:0:127.0.0.1 is_connected=false");

    let mut clients = [dial(&port), dial(&port)];
    daemon.vsctl("wait-until manager ptcp:0:127.0.0.1 is_connected=true status:n_connections=2");
    assert_eq!(call(&clients[0], "lock", json!(["mine"])), json!({"locked": true}));
    daemon.vsctl("set-manager punix:extra.sock");
    assert_eq!(clients[0].read(&mut [0]).unwrap(), 0);

    let socket = daemon.dir().join("extra.sock");
    eventually(|| socket.exists());
    assert_eq!(daemon.vsctl(&format!("--db=unix:{} list-br", socket.display())), "br0\nbr1");
    set_manager(&daemon, "ptcp:0:127.0.0.1", 0);
    let heir = dial(&daemon.status("manager", "bound_port"));
    assert_eq!(call(&heir, "lock", json!(["mine"])), json!({"locked": true}));
    assert!(!socket.exists());
}

#[test]
fn a_manager_over_tls_needs_a_valid_certificate() {
    let Some(daemon) = daemon_with_certificates() else { return };
    daemon.vsctl("set-manager pssl:0:127.0.0.1");
    let port = daemon.status("manager", "bound_port");
    let list_bridges = |name| {
        let arguments = format!("{} --db=ssl:127.0.0.1:{port} list-br", identity(&daemon, name));
        daemon.run("ovs-vsctl", &arguments).stdout
    };
    assert_eq!(list_bridges("good"), b"br0\n");
    assert_eq!(list_bridges("stranger"), b"");
    daemon.await_error("manager", "is not signed by the CA");
}

#[test]
fn a_manager_that_stops_answering_probes_is_dialled_again() {
    let Some(daemon) = Daemon::start() else { return };
    let (listener, target) = listen();
    set_manager(&daemon, &target, 2000);
    let mut stream = accept(&listener);
    let probe = next_message(&stream);
    assert_eq!(probe["method"], "echo");
    let reply = json!({"id": probe["id"], "result": probe["params"], "error": null});
    stream.write_all(reply.to_string().as_bytes()).unwrap();
    assert_eq!(next_message(&stream), probe);
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);

    let databases = call(&accept(&listener), "list_dbs", json!([]));
    assert!(databases.as_array().unwrap().contains(&json!("Open_vSwitch")));
    assert!(daemon.log().contains("no response to an inactivity probe"));
}

#[test]
fn changing_a_managers_timers_keeps_its_connections() {
    let Some(daemon) = Daemon::start() else { return };
    set_manager(&daemon, "ptcp:0:127.0.0.1", 0);
    let client = dial(&daemon.status("manager", "bound_port"));
    daemon.vsctl("set manager ptcp:0:127.0.0.1 max_backoff=1000");
    assert_eq!(call(&client, "echo", json!([1])), json!([1]));
    daemon.vsctl("set manager ptcp:0:127.0.0.1 inactivity_probe=1000");
    assert_eq!(next_message(&client)["method"], "echo");
}
