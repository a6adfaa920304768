use std::io::Write;
use std::os::unix::net::UnixStream;

use crate::harness::{Daemon, eventually};

#[test]
fn what_is_not_done_is_reported() {
    let Some(daemon) = Daemon::start() else { return };
    let tunnel = "type=vxlan options:remote_ip=192.0.2.1";
    daemon.vsctl(&format!("add-port br0 t2 -- set interface t2 {tunnel}"));
    daemon.vsctl(&format!("add-port br0 t1 -- set interface t1 {tunnel}"));
    assert_eq!(daemon.vsctl("get interface t2 ofport -- get interface t1 ofport"), "1\n-1");
    assert!(daemon.vsctl("get interface t1 error").contains("same endpoints and key"));

    daemon.vsctl("set bridge br0 other_config:mac-aging-time=soon -- set port t2 tag=1 trunks=2");
    assert!(daemon.vsctl("get bridge br0 status:unsupported").contains("mac-aging-time"));
    assert!(daemon.vsctl("get port t2 status:unsupported").contains("trunks"));

    daemon.vsctl("add-br br1 -- set bridge br1 datapath_type=nonesuch");
    assert!(daemon.vsctl("get bridge br1 status:error").contains("unknown datapath_type"));
}

#[test]
fn a_bridge_without_rows_has_a_local_port() {
    let Some(daemon) = Daemon::start() else { return };
    daemon.vsctl("--id=@b create bridge name=bare datapath_type=dummy -- add open . bridges @b");
    assert!(daemon.ofctl("dump-ports-desc bare").contains("LOCAL(bare)"));
}

#[test]
fn a_dummy_bridge_captures_on_its_local_port_and_shows_its_own_cache_entries() {
    let Some(daemon) = Daemon::start() else { return };
    let capture = daemon.dir().join("local.pcap");
    daemon.vsctl(&format!("set interface br0 options:tx_pcap={}", capture.display()));
    daemon.vsctl("add-br br1 -- set bridge br1 datapath_type=dummy");
    daemon.add_dummy("p1", "");
    let frame = "ffffffffffff02000000000188b5";
    // Learning from the first frame outdates its cache entry.
    daemon.appctl(&format!("netdev-dummy/receive p1 {frame} {frame}"));
    assert!(hex::encode(std::fs::read(capture).unwrap()).ends_with(frame));

    assert_eq!(daemon.appctl("ofproto/list"), "br0\nbr1");
    let entries = |bridge| daemon.appctl(&format!("dpif/dump-flows {bridge}")).lines().count();
    assert_eq!(["br0", "br1"].map(entries), [1, 0]);
}

#[test]
fn a_port_mod_fails_a_bond_over() {
    let Some(daemon) = Daemon::start() else { return };
    daemon.vsctl(
        "add-bond br0 bond m1 m2 other_config:bond-primary=m1 \
         -- set interface m1 type=dummy -- set interface m2 type=dummy",
    );
    let is_active = |member: &str| {
        daemon.vsctl("get port bond bond_active_slave")
            == daemon.vsctl(&format!("get interface {member} mac_in_use"))
    };
    assert!(is_active("m1"));
    daemon.ofctl("mod-port br0 m1 down");
    daemon.vsctl("wait-until interface m1 admin_state=down link_resets=1");
    assert!(is_active("m2"));
    assert!(daemon.appctl("bond/show bond").contains("member m2: enabled\n  active member"));
}

#[test]
fn a_mirror_is_counted_when_statistics_are_due() {
    let Some(daemon) = Daemon::start() else { return };
    daemon.appctl("time/stop");
    ["p1", "span"].into_iter().for_each(|name| daemon.add_dummy(name, ""));
    daemon.vsctl(
        "set open . other_config:stats-update-interval=60000 -- --id=@span get port span \
         -- --id=@m create mirror name=m select_all=true output_port=@span \
         -- add bridge br0 mirrors @m",
    );
    daemon.appctl("netdev-dummy/receive p1 ffffffffffff02000000000188b5 --len 60");
    daemon.appctl("time/warp 6000");
    assert_eq!(daemon.vsctl("get mirror m statistics"), "{tx_bytes=0, tx_packets=0}");
    daemon.appctl("time/warp 54000");
    assert_eq!(daemon.vsctl("get mirror m statistics"), "{tx_bytes=60, tx_packets=1}");
}

#[test]
fn a_datapath_row_gets_the_capabilities() {
    let Some(daemon) = Daemon::start() else { return };
    daemon.vsctl(
        "--id=@d create datapath datapath_version=0 \
         -- set open . datapaths:system=@d other_config:vlan-limit=0",
    );
    let row = daemon.vsctl("get open . datapaths:system");
    let capability = |key| daemon.vsctl(&format!("get datapath {row} capabilities:{key}"));
    assert_eq!(capability("ct_zero_snat"), "\"true\"");
    assert_eq!(capability("max_vlan_headers"), "\"2\"");
}

#[test]
fn a_capture_goes_only_to_a_regular_file() {
    let Some(daemon) = Daemon::start() else { return };
    let fifo = daemon.dir().join("fifo");
    nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let capture = format!("options:tx_pcap={}", fifo.display());
    daemon.add_dummy("unread", &capture);
    assert_eq!(daemon.vsctl("get interface unread ofport"), "-1");

    let _reader = std::fs::File::options().read(true).write(true).open(fifo).unwrap();
    daemon.add_dummy("read", &capture);
    assert!(daemon.vsctl("get interface read error").contains("not a regular file"));
}

#[test]
fn absent_cpus_get_no_thread() {
    let Some(daemon) = Daemon::start() else { return };
    daemon.vsctl(&format!("set open . other_config:pmd-cpu-mask=ff{}1", "0".repeat(2499)));
    assert!(daemon.log().contains("CPUs that do not exist (8, from CPU 10000)"));
    assert_eq!(daemon.appctl("dpif-netdev/pmd-stats-show").matches("thread").count(), 1);
}

#[test]
fn lowering_a_flow_limit_evicts_at_once() {
    let Some(daemon) = Daemon::start() else { return };
    for port in 1..=5 {
        daemon.ofctl(&format!(
            "add-flow br0 table=1,hard_timeout={port}000,in_port={port},actions=drop"
        ));
    }
    daemon.vsctl(
        "--id=@t create flow_table name=t flow_limit=9 overflow_policy=evict -- set bridge br0 flow_tables:1=@t",
    );
    daemon.vsctl("set flow_table t flow_limit=2");
    let left = daemon.ofctl("--no-stats dump-flows br0 table=1");
    assert!(
        left.lines().count() == 2 && left.contains("=4000") && left.contains("=5000"),
        "{left}"
    );
}

#[test]
fn the_addresses_of_a_deleted_port_are_forgotten_on_every_bridge() {
    let Some(daemon) = Daemon::start() else { return };
    daemon.vsctl(
        "add-br br1 -- set bridge br1 datapath_type=dummy \
         -- add-port br0 near -- set interface near type=patch options:peer=far \
         -- add-port br1 far -- set interface far type=patch options:peer=near",
    );
    for (port, mac) in [("p1", "020000000001"), ("p2", "020000000002")] {
        daemon.add_dummy(port, "");
        daemon.appctl(&format!("netdev-dummy/receive {port} ffffffffffff{mac}88b5 --len 60"));
    }
    let known = || [":01", ":02"].map(|mac| daemon.appctl("fdb/show br1").contains(mac));
    assert_eq!(known(), [true, true]);
    daemon.vsctl("del-port p1");
    assert_eq!(known(), [false, true]);
}

#[test]
fn a_bridge_that_is_made_again_is_a_new_one_however_soon() {
    let Some(daemon) = Daemon::start() else { return };
    let transact = |operations: &str| {
        format!(r#"{{"id":1,"method":"transact","params":["Open_vSwitch",{operations}]}}"#)
    };
    let set_bridges = |value| {
        format!(
            r#"{{"op":"update","table":"Open_vSwitch","where":[],"row":{{"bridges":{value}}}}}"#
        )
    };
    let insert = r#"{"op":"insert","table":"Bridge","uuid-name":"new","row":{"name":"br0","datapath_type":"dummy"}}"#;
    let remake = format!("{insert},{}", set_bridges(r#"["named-uuid","new"]"#));
    daemon.ofctl("add-flow br0 udp,actions=drop");
    let mut database = UnixStream::connect(daemon.dir().join("db.sock")).unwrap();
    let requests = transact(&set_bridges(r#"["set",[]]"#)) + &transact(&remake);
    database.write_all(requests.as_bytes()).unwrap();
    eventually(|| {
        let flows = daemon.run("ovs-ofctl", "--no-stats dump-flows br0").stdout;
        flows.trim_ascii() == b"priority=0 actions=NORMAL"
    });
}
