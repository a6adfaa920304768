//! What scripts and monitors ask the daemon.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::harness::{Daemon, Process, accept, eventually, listen};

const FRAME: &str = "eth(src=02:00:00:00:00:01,dst=02:00:00:00:00:02),eth_type(0x0800),\
                     ipv4(src=10.0.0.1,dst=10.0.0.2,proto=17,tos=0x28,ttl=64),udp(src=1,dst=2)";

#[test]
fn the_figures_follow_the_traffic() {
    let Some(daemon) = Daemon::start() else { return };
    daemon.add_dummy("p1", "ofport_request=1");
    daemon.vsctl("add-port br0 vx -- set interface vx type=vxlan options:remote_ip=192.0.2.1");
    daemon.ofctl("del-flows br0");
    daemon.ofctl("add-flow br0 udp,actions=ct(commit),normal");
    daemon.appctl(&format!("netdev-dummy/receive p1 {FRAME} {FRAME} {FRAME}"));
    for (command, wanted) in [
        ("bridge/dump-flows br0", "n_packets=3, n_bytes=318, udp,actions=ct(commit),NORMAL"),
        ("coverage/show", "mac_learning_learned"),
        ("dpctl/ct-stats-show", "UDP: 1"),
        ("dpctl/dump-dps", "dummy@ovs-dummy"),
        ("dpif-netdev/pmd-rxq-show", "port: p1"),
        ("fdb/stats-show br0", "Total number of learned MAC entries     : 1"),
        ("memory/show", "ports:3 rules:1 udpif keys:1"),
        ("ovsdb-server/list-dbs", "Open_vSwitch"),
        ("tnl/ports/show", "vxlan_sys_4789"),
        ("upcall/show", "(current 1)"),
    ] {
        let shown = daemon.appctl(command);
        assert!(shown.contains(wanted), "{command}: {shown}");
    }
    assert_eq!(daemon.appctl("coverage/read-counter mac_learning_learned"), "1");
    daemon.appctl("vlog/set ofproto_dpif_xlate:dbg vconn:file:info");
}

#[test]
fn a_snooper_sees_a_controllers_messages_in_both_directions() {
    let Some(daemon) = Daemon::start() else { return };
    let (listener, target) = listen();
    daemon.vsctl(&format!("set-controller br0 {target}"));
    let mut controller = accept(&listener);
    controller.write_all(&[1, 0, 0, 8, 0, 0, 0, 0]).unwrap();
    let log = daemon.dir().join("snoop.log");
    let _snooper = Process::spawn(&mut daemon.tool("ovs-ofctl", "snoop br0"), &log);
    eventually(|| {
        controller.write_all(&[1, 18, 0, 8, 0, 0, 0, 9]).unwrap();
        fs::read_to_string(&log)
            .unwrap()
            .contains("OFPT_BARRIER_REQUEST (xid=0x9):\nOFPT_BARRIER_REPLY (xid=0x9):")
    });
}

#[test]
fn a_remarking_band_raises_the_drop_precedence_beyond_its_rate() {
    let Some(daemon) = Daemon::start() else { return };
    let capture = daemon.dir().join("p2.pcap");
    daemon.appctl("time/stop");
    daemon.add_dummy("p1", "ofport_request=1");
    daemon.add_dummy("p2", &format!("ofport_request=2 options:pcap={}", capture.display()));
    daemon.ofctl("-O OpenFlow13 add-meter br0 meter=1,pktps,burst,band=type=dscp_remark,rate=1,burst_size=2,prec_level=1");
    daemon.ofctl("-O OpenFlow13 add-flow br0 in_port=1,actions=meter:1,output:2");
    daemon.appctl(&format!("netdev-dummy/receive p1 {FRAME} {FRAME} {FRAME}"));
    daemon.appctl(&format!("netdev-dummy/receive p2 {FRAME}"));
    let frames = daemon.ofctl(&format!("parse-pcap {}", capture.display()));
    let classes = frames.split(',').filter_map(|field| field.strip_prefix("nw_tos="));
    // AF11 becomes AF12. The last frame is the one that came in.
    assert_eq!(Vec::from_iter(classes), ["40", "40", "48", "40"]);
}

#[test]
fn an_idle_bundle_lasts_as_long_as_is_set() {
    let Some(daemon) = Daemon::start() else { return };
    daemon.appctl("time/stop");
    daemon.vsctl("set open . other_config:bundle-idle-timeout=4");
    let mut stream = UnixStream::connect(daemon.dir().join("br0.mgmt")).unwrap();
    let mut exchange = |request: &str| {
        stream.write_all(&hex::decode(request).unwrap()).unwrap();
        let mut header = [0; 8];
        stream.read_exact(&mut header).unwrap();
        let mut body = vec![0; usize::from(header[3]) - header.len()];
        stream.read_exact(&mut body).unwrap();
        (header[1], hex::encode(body))
    };
    let (hello, open, barrier) =
        ("0500000800000001", "05210010000000020000000100000003", "0514000800000003");
    exchange(hello);
    exchange(open);
    daemon.appctl("time/warp 3000");
    assert_eq!(exchange(barrier).0, 21);
    daemon.appctl("time/warp 2000");
    assert_eq!(exchange(barrier), (1, format!("0011000e{open}")));
}
