//! One client's long request, and the other clients.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use serde_json::json;

use crate::harness::{Daemon, TIMEOUT, eventually};

const FLOWS: u32 = 20_000;
const OPENFLOW_1_4: u8 = 5;
const HELLO: u8 = 0;
const ECHO_REQUEST: u8 = 2;
const ECHO_REPLY: u8 = 3;
const PACKET_OUT: u8 = 13;
const FLOW_MOD: u8 = 14;
const BARRIER_REQUEST: u8 = 20;
const BARRIER_REPLY: u8 = 21;
const BUNDLE_CONTROL: u8 = 33;
const BUNDLE_ADD: u8 = 34;

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    let [high, low] = (8 + body.len() as u16).to_be_bytes();
    [&[OPENFLOW_1_4, kind, high, low, 0, 0, 0, 1], body].concat()
}

/// Adds a flow for one value of `metadata`.
fn add_flow(number: u32) -> Vec<u8> {
    let metadata = [&[0, 1, 0, 16, 0x80, 0, 4, 8][..], &u64::from(number).to_be_bytes()].concat();
    message(FLOW_MOD, &[&[0; 24][..], &[0xff; 12], &[0; 4], &metadata].concat())
}

/// Deletes the flows that output to port 9, which are none.
fn delete_nothing() -> Vec<u8> {
    let no_cookie = [0; 16];
    let (all_tables_delete, any) = ([0xff, 3, 0, 0, 0, 0, 0, 0], [0xff; 4]);
    let rest = [0, 0, 0, 0, 0, 1, 0, 4, 0, 0, 0, 0];
    message(
        FLOW_MOD,
        &[&no_cookie[..], &all_tables_delete, &any, &[0, 0, 0, 9], &any, &rest].concat(),
    )
}

struct Client(UnixStream);

impl Client {
    fn connect(daemon: &Daemon) -> Self {
        let mut client = Self(UnixStream::connect(daemon.dir().join("br0.mgmt")).unwrap());
        client.0.set_read_timeout(Some(TIMEOUT * 5)).unwrap();
        client.call(&message(HELLO, &[]), HELLO);
        client
    }

    fn call(&mut self, request: &[u8], reply: u8) {
        self.0.write_all(request).unwrap();
        let mut header = [0xff; 8];
        while header[1] != reply {
            self.0.read_exact(&mut header).unwrap();
            let mut body = vec![0; usize::from(u16::from_be_bytes([header[2], header[3]])) - 8];
            self.0.read_exact(&mut body).unwrap();
        }
    }

    fn carry_out(&mut self, requests: impl IntoIterator<Item = Vec<u8>>) {
        let all = requests.into_iter().chain([message(BARRIER_REQUEST, &[])]);
        self.call(&all.flatten().collect::<Vec<u8>>(), BARRIER_REPLY);
    }
}

/// How many echoes, each behind a packet-out, are answered while `job` runs. A job that held the daemon would let through a
/// few at its ends, however slow the machine is, since `job` itself only writes once and waits.
fn echoes_during(daemon: &Daemon, job: impl FnOnce() + Send) -> usize {
    let mut client = Client::connect(daemon);
    std::thread::scope(|scope| {
        let job = scope.spawn(job);
        let packet_out = message(PACKET_OUT, &[&[0xff; 8][..], &[0; 68]].concat());
        let requests = [packet_out, message(ECHO_REQUEST, &[])].concat();
        let echo = |_| client.call(&requests, ECHO_REPLY);
        (0..).take_while(|_| !job.is_finished()).map(echo).count()
    })
}

#[test]
fn echoes_are_answered_during_a_commit_and_during_pipelined_deletes() {
    let Some(daemon) = Daemon::start() else { return };
    let mut busy = Client::connect(&daemon);
    let add = |flow: Vec<u8>| message(BUNDLE_ADD, &[&[0, 0, 0, 1, 0, 0, 0, 3][..], &flow].concat());
    busy.carry_out((0..FLOWS).map(add_flow).map(add));
    let commit = vec![message(BUNDLE_CONTROL, &[0, 0, 0, 1, 0, 4, 0, 3])];
    for requests in [commit, vec![delete_nothing(); 100]] {
        let answered = echoes_during(&daemon, || busy.carry_out(requests));
        assert!(answered > 20, "{answered}");
    }
    assert!(daemon.ofctl("dump-aggregate br0").contains(&format!("flow_count={}", FLOWS + 1)));
}

#[test]
fn a_log_that_nobody_reads_stops_nothing() {
    let Some(mut daemon) = Daemon::start() else { return };
    let (_unread, log) = std::io::pipe().unwrap();
    daemon.relaunch_with_log(Stdio::from(log));
    // Each is logged with its error, which fills the pipe several times.
    let long = "x".repeat(200);
    let ports =
        (0..1000).map(|it| format!("-- add-port br0 p{it} -- set interface p{it} type={long} "));
    let ports: Vec<_> = ports.collect();
    ports.chunks(250).for_each(|ports| _ = daemon.vsctl(&ports.concat()));
    assert!(daemon.ofctl("dump-flows br0").contains("NORMAL"));
    daemon.exit();
    assert!(fs::exists(daemon.dir().join("conf.db.state")).unwrap());
}

#[test]
fn requests_count_though_their_client_leaves_at_once() {
    let Some(daemon) = Daemon::start() else { return };
    let send = |socket, bytes: Vec<u8>| {
        UnixStream::connect(daemon.dir().join(socket)).unwrap().write_all(&bytes).unwrap();
    };
    let with_reply = |number| [add_flow(number), message(BARRIER_REQUEST, &[])].concat();
    send(
        "br0.mgmt",
        message(HELLO, &[]).into_iter().chain((0..999).flat_map(with_reply)).collect(),
    );
    eventually(|| daemon.ofctl("dump-aggregate br0").contains("flow_count=1000"));

    let mutation = |key| json!(["external_ids", "insert", ["map", [[format!("k{key}"), "v"]]]]);
    let request = |key| {
        let mutate =
            json!({"op": "mutate", "table": "Bridge", "where": [], "mutations": [mutation(key)]});
        json!({"id": key, "method": "transact", "params": ["Open_vSwitch", mutate]}).to_string()
    };
    send("db.sock", (0..20).map(request).collect::<String>().into_bytes());
    eventually(|| daemon.vsctl("get bridge br0 external_ids").matches("=v").count() == 20);
}
