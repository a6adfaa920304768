use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::harness::{Daemon, TIMEOUT, eventually};

fn ask(daemon: &Daemon, request: &str) -> UnixStream {
    let path = daemon.dir().join(format!("ovs-vswitchd.{}.ctl", daemon.pid()));
    let mut stream = UnixStream::connect(path).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    stream
}

#[test]
fn a_long_reply_waits_for_its_reader_and_holds_up_nobody() {
    let Some(daemon) = Daemon::start() else { return };
    // A reply repeats the id, which makes it longer than a socket holds.
    let id = "x".repeat(2 << 20);
    let mut slow = ask(&daemon, &json!({"id": id, "method": "version", "params": []}).to_string());
    let mut reply = vec![0];
    slow.read_exact(&mut reply).unwrap();
    assert!(daemon.appctl("dpif/show").contains("br0"));
    slow.read_to_end(&mut reply).unwrap();
    assert!(serde_json::from_slice::<Value>(&reply).unwrap()["id"] == id);
}

#[test]
fn a_client_that_is_dropped_leaves_the_reason_in_the_log() {
    let Some(daemon) = Daemon::start() else { return };
    let _client = ask(&daemon, &format!("{{\"id\":{}", "[".repeat(100)));
    eventually(|| daemon.log().contains("dropping an appctl client: message nests deeper"));
}
