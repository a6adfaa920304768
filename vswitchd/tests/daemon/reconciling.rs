use crate::harness::Daemon;

#[test]
fn what_is_not_done_is_reported() {
    let Some(daemon) = Daemon::start() else { return };
    let tunnel = "type=vxlan options:remote_ip=192.0.2.1";
    daemon.vsctl(&format!("add-port br0 t2 -- set interface t2 {tunnel}"));
    daemon.vsctl(&format!("add-port br0 t1 -- set interface t1 {tunnel}"));
    assert_eq!(daemon.vsctl("get interface t2 ofport -- get interface t1 ofport"), "1\n-1");
    assert!(daemon.vsctl("get interface t1 error").contains("same endpoints and key"));

    daemon.vsctl("set bridge br0 stp_enable=true -- set port t2 bond_mode=balance-tcp");
    assert!(daemon.vsctl("get bridge br0 status:unsupported").contains("stp_enable"));
    assert!(daemon.vsctl("get port t2 status:unsupported").contains("bond_mode"));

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
