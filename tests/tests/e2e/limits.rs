//! What bad clients can cost the daemon, and that good ones are served meanwhile.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::{Value, json};
use vswitch_tests::{Host, Switch, TIMEOUT, require, wait_until};

const MIB: usize = 1 << 20;
const MAX_GROWTH: usize = 128 * MIB;
const MAX_CLIENTS: usize = 512;

/// OpenFlow 1.0's message types.
const HELLO: u8 = 0;
const SET_CONFIG: u8 = 9;
const PACKET_OUT: u8 = 13;
const STATS_REQUEST: u8 = 16;

fn start() -> Switch {
    let switch = Switch::run(Host::new(), "prlimit --data=4294967296 vswitchd --enable-dummy");
    switch.add_bridge("br0", "datapath_type=dummy fail_mode=secure");
    switch
}

fn with_many_flows() -> Switch {
    let switch = start();
    let flow = |n| format!("table=1,reg0={n},actions=note:{}\n", "00".repeat(200));
    switch.add_flows("br0", &(0..10_000).map(flow).collect::<String>());
    switch
}

fn control_socket(switch: &Switch) -> String {
    format!("ovs-vswitchd.{}.ctl", switch.daemon().id())
}

fn connect(switch: &Switch, socket: &str) -> UnixStream {
    let stream = UnixStream::connect(switch.folder().join(socket)).expect("the daemon listens");
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

/// Sends `opening`, then `filler` until 64 MiB are sent or the daemon takes no more. Never reads.
fn pester(switch: &Switch, socket: &str, opening: &[u8], filler: &[u8]) -> UnixStream {
    let mut stream = connect(switch, socket);
    // The database reads until it hangs up. The other sockets may simply stop reading.
    let timeout = if socket == "db.sock" { TIMEOUT } else { Duration::from_secs(3) };
    stream.set_write_timeout(Some(timeout)).unwrap();
    let filler = filler.repeat(MIB.div_ceil(filler.len().max(1)));
    let mut parts = std::iter::once(opening).chain(std::iter::repeat_n(&*filler, 64));
    let _ = parts.try_for_each(|part| stream.write_all(part));
    stream
}

fn openflow(kind: u8, body: &[u8]) -> Vec<u8> {
    let len = u16::try_from(8 + body.len()).unwrap();
    [&[1, kind][..], &len.to_be_bytes(), &[0; 4], body].concat()
}

fn rpc(method: &str, params: Value) -> Vec<u8> {
    json!({"id": 0, "method": method, "params": params}).to_string().into_bytes()
}

/// A line of the daemon's status, in bytes.
fn memory(switch: &Switch, name: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", switch.daemon().id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<usize>().unwrap() << 10
}

fn assert_served(switch: &Switch) {
    switch.sh("ovs-vsctl set Bridge br0 external_ids:served=$$
               ovs-ofctl add-flow br0 actions=drop
               ovs-appctl version");
}

/// Noise, and JSON that never ends or is costly to parse. The connections stay open.
fn send_malformed(switch: &Switch) -> Vec<UnixStream> {
    let noise: Vec<u8> =
        (0..60_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let each_type: Vec<u8> = (0..30).flat_map(|kind| openflow(kind, &noise)).collect();
    let mut streams = vec![
        pester(switch, "br0.mgmt", &[], &noise),
        pester(switch, "br0.mgmt", &openflow(HELLO, &[]), &each_type),
    ];
    for socket in ["db.sock", &control_socket(switch)] {
        streams.push(pester(switch, socket, &[], &noise));
        for filler in ["[", "0,", r#"{"a":0},"#, "\"\\"] {
            streams.push(pester(switch, socket, br#"{"id":0,"params":["#, filler.as_bytes()));
        }
        // Whole messages of a length that is allowed.
        for (junk, count) in
            [(json!({"a": 0}), 80_000), (json!({"a": 0}), 400_000), (json!(0), 900_000)]
        {
            let params = [json!("Open_vSwitch")].into_iter().chain(vec![junk; count]).collect();
            streams.push(pester(switch, socket, &rpc("transact", params), &[]));
        }
    }
    streams
}

/// `abuse` returns its connections, which stay open while others must be served.
#[track_caller]
fn assert_bounded(switch: &Switch, abuse: impl FnOnce() -> [UnixStream; 3]) {
    // Forgets the peak so far.
    fs::write(format!("/proc/{}/clear_refs", switch.daemon().id()), "5").unwrap();
    let before = memory(switch, "VmHWM");
    let _connections = (abuse(), send_malformed(switch));
    assert_served(switch);
    let growth = memory(switch, "VmHWM") - before;
    println!("peak memory grew by {} MiB", growth / MIB);
    assert!(growth <= MAX_GROWTH);
}

#[test]
fn controllers_that_never_read_cost_little() {
    require!("prlimit");
    let switch = with_many_flows();
    let listen = [openflow(HELLO, &[]), openflow(SET_CONFIG, &[0, 0, 0xff, 0xff])].concat();
    let (any_flow, any_table_and_port) = ([0, 0x3f, 0xff, 0xff], [0xff, 0, 0xff, 0xff]);
    let dump = [&[0, 1, 0, 0][..], &any_flow, &[0; 36], &any_table_and_port].concat();
    let (unbuffered, to_controller) = ([0xff; 6], [0, 0, 0, 8, 0xff, 0xfd, 0xff, 0xff]);
    let packet = [&unbuffered[..], &[0, 8], &to_controller, &[2; 60_000]].concat();
    assert_bounded(&switch, || {
        let deaf =
            [(); 3].map(|()| pester(&switch, "br0.mgmt", &listen, &openflow(STATS_REQUEST, &dump)));
        let mut sender = connect(&switch, "br0.mgmt");
        sender.write_all(&openflow(HELLO, &[])).unwrap();
        (0..4000).for_each(|_| sender.write_all(&openflow(PACKET_OUT, &packet)).unwrap());
        wait_until("packet-ins to be dropped", || switch.drops("controller_busy") > 3000);
        deaf
    });
}

#[test]
fn monitors_that_never_read_cost_little() {
    require!("prlimit");
    let switch = start();
    let monitor = |id| rpc("monitor", json!(["Open_vSwitch", id, {"Bridge": {}}]));
    assert_bounded(&switch, || {
        let deaf = [0, 1, 2].map(|id| pester(&switch, "db.sock", &monitor(id), &[]));
        let mut writer = connect(&switch, "db.sock");
        let replies = serde_json::Deserializer::from_reader(writer.try_clone().unwrap());
        let mut replies = replies.into_iter::<Value>();
        for round in 0..200 {
            let row =
                json!({"external_ids": ["map", [["note", format!("{round:03}").repeat(50_000)]]]});
            let update = json!({"op": "update", "table": "Bridge", "where": [], "row": row});
            writer.write_all(&rpc("transact", json!(["Open_vSwitch", update]))).unwrap();
            assert_eq!(replies.next().unwrap().unwrap()["result"], json!([{"count": 1}]));
        }
        deaf
    });
}

#[test]
fn database_clients_that_only_write_are_disconnected() {
    require!("prlimit");
    let switch = start();
    let echo = rpc("echo", json!(["x".repeat(15 * MIB)]));
    assert_bounded(&switch, || {
        let deaf = [(); 3].map(|()| pester(&switch, "db.sock", &[], &echo));
        wait_until("all to be cut off", || deaf.iter().all(|mut it| it.write(b" ").is_err()));
        deaf
    });
}

#[test]
fn appctl_clients_that_never_read_cost_little() {
    require!("prlimit");
    let switch = start();
    switch.add_port("br0", "p1", "type=dummy");
    let note = "00".repeat(30_000);
    let resubmits = ["resubmit(,1)"; 50].join(",");
    switch.add_flows("br0", &format!("actions={resubmits}\ntable=1,actions=note:{note}"));
    let trace = rpc("ofproto/trace", json!(["br0", "in_port=p1"]));
    assert!(switch.sh("ovs-appctl ofproto/trace br0 in_port=p1").len() > 2 * MIB);
    assert_bounded(&switch, || {
        [(); 3].map(|()| pester(&switch, &control_socket(&switch), &[], &trace))
    });
}

#[test]
fn each_socket_refuses_clients_beyond_its_limit() {
    require!("prlimit");
    let switch = start();
    for socket in ["db.sock", "br0.mgmt", &control_socket(&switch)] {
        let admitted: Vec<_> = (0..MAX_CLIENTS).map(|_| connect(&switch, socket)).collect();
        assert_eq!(connect(&switch, socket).read(&mut [0]).unwrap(), 0, "{socket}");
        let mut last = &admitted[MAX_CLIENTS - 2];
        last.write_all(&rpc("version", json!([]))).unwrap();
        assert_eq!(last.read(&mut [0]).unwrap(), 1, "{socket}");
    }
    switch.daemon().await_log("refusing clients beyond the limit of 512");
    wait_until("room for a client", || switch.try_sh("ovs-appctl version").is_ok());
    assert_served(&switch);
}

#[test]
fn few_packets_wait_for_a_next_hop() {
    require!("prlimit");
    let switch = start();
    switch.add_bridge("br-phy", "datapath_type=dummy");
    switch.add_port("br0", "p1", "type=dummy");
    switch.add_port("br0", "t1", "type=vxlan options:remote_ip=192.0.2.2");
    switch.add_flows("br0", "in_port=p1,actions=output:t1");
    switch.sh("ovs-appctl time/stop
               ovs-appctl netdev-dummy/ip4addr br-phy 192.0.2.1/24
               ovs-appctl ovs/route/add 192.0.2.0/24 br-phy");
    let frames = format!(" {}", "02".repeat(60)).repeat(70);
    switch.sh(&format!("ovs-appctl netdev-dummy/receive p1{frames}"));
    switch.await_drops("no_neighbour", 70 - 64);
    switch.sh("ovs-appctl time/warp 4000");
    switch.await_drops("no_neighbour", 70);
}
