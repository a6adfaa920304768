//! What a clean stop keeps, and when it is not used.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use vswitch_openflow::Version;
use vswitch_openflow::generate::{GROUPS, Generator, METERS, TLV_MAP};
use vswitch_rig::frames::{Endpoint, syn, udp};

use crate::harness::{Daemon, eventually, listen};

pub const DROP: &str = "priority=5,udp actions=drop";
pub const COLD: &str = "priority=0 actions=NORMAL";

fn state_file(daemon: &Daemon) -> PathBuf {
    daemon.dir().join("conf.db.state")
}

pub fn with_ports() -> Option<Daemon> {
    let daemon = Daemon::start()?;
    ["p1", "p2"].into_iter().for_each(|name| daemon.add_dummy(name, ""));
    Some(daemon)
}

pub fn ends() -> [Endpoint; 2] {
    [("02:00:00:00:00:01", "10.0.0.1:4000"), ("02:00:00:00:00:02", "10.0.0.2:80")]
        .map(|(mac, socket)| Endpoint::new(mac, socket))
}

pub fn receive(daemon: &Daemon, port: &str, frame: &[u8]) {
    daemon.appctl(&format!("netdev-dummy/receive {port} {}", hex::encode(frame)));
}

/// Whether a packet from `p1` comes out of `p2`.
pub fn forwards(daemon: &Daemon) -> bool {
    let sent = || {
        let ports = daemon.ofctl("dump-ports br0 p2");
        ports.split_once("tx pkts=").unwrap().1.split(',').next().unwrap().to_owned()
    };
    let ([a, b], before) = (ends(), sent());
    receive(daemon, "p1", &syn(a, b));
    sent() != before
}

pub fn flows(daemon: &Daemon) -> String {
    daemon.ofctl("--no-stats dump-flows br0")
}

pub fn without_durations(text: &str) -> String {
    let words =
        text.split(' ').map(|word| word.split(',').filter(|it| !it.starts_with("duration")));
    words.flatten().collect::<Vec<_>>().join(" ")
}

#[test]
fn flows_of_every_version_are_dumped_as_before() {
    let Some(mut daemon) = with_ports() else { return };
    daemon.ofctl(&format!("add-tlv-map br0 {TLV_MAP}"));
    for id in GROUPS {
        daemon.ofctl(&format!("add-group br0 group_id={id},type=all,bucket=mod_vlan_vid:{id},1"));
    }
    for id in METERS {
        daemon.ofctl(&format!("-O OpenFlow13 add-meter br0 meter={id},kbps,band=type=drop,rate=9"));
    }
    let (mut generator, file) = (Generator::new(1), daemon.dir().join("flows"));
    for version in Version::ALL {
        fs::write(&file, (0..400).map(|_| generator.flow(version) + "\n").collect::<String>())
            .unwrap();
        daemon.ofctl(&format!("-O {} add-flows br0 {}", version.name(), file.display()));
    }
    let dumps = |daemon: &Daemon| {
        let dumps = Version::ALL.map(|version| {
            let dump = |what| daemon.ofctl(&format!("-O {} {what} br0", version.name()));
            dump("--no-stats dump-flows") + "\n" + &dump("dump-groups")
        });
        dumps.join("\n")
    };
    let before = dumps(&daemon);
    daemon.restart();
    assert!(daemon.log().contains("restored 2401 flows"));
    let after = dumps(&daemon);
    before.lines().zip(after.lines()).for_each(|(before, after)| assert_eq!(after, before));
    assert_eq!(after.len(), before.len());
}

#[test]
fn counters_settings_and_all_that_was_learned_are_kept() {
    assert_all_is_kept(Daemon::restart);
}

#[test]
fn a_take_over_keeps_the_same() {
    assert_all_is_kept(Daemon::take_over);
}

fn assert_all_is_kept(replace: fn(&mut Daemon)) {
    let Some(mut daemon) = with_ports() else { return };
    daemon.vsctl(
        "add-bond br0 bond b1 b2 -- set interface b1 type=dummy -- set interface b2 type=dummy",
    );
    daemon.vsctl("-- --id=@m create mirror name=m select_all=true output_vlan=7 -- add bridge br0 mirrors @m");
    for change in [
        "add-meter br0 meter=1,pktps,burst,band=type=drop,rate=1,burst_size=2",
        "add-group br0 group_id=1,type=select,selection_method=hash,fields(ip_src),\
         bucket=bucket_id:7,weight:3,watch_port:2,normal",
        "add-flow br0 cookie=7,importance=3,send_flow_rem,tcp,actions=meter:1,\
         ct(commit,zone=3,nat(dst=10.0.0.9:81)),group:1",
        "add-flow br0 udp,actions=learn(table=9,NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[],\
         load:NXM_OF_IN_PORT[]->NXM_NX_REG1[0..15]),normal",
        "mod-port br0 p1 no-packet-in",
        "mod-table br0 5 evict",
        "mod-table br0 6 name:six",
        "set-frags br0 drop",
    ] {
        daemon.ofctl(&format!("-O OpenFlow15 {change}"));
    }
    for command in [
        "netdev-dummy/set-admin-state b1 down",
        "netdev-dummy/set-admin-state b1 up",
        "fdb/add br0 p2 0 02:00:00:00:00:99",
        "netdev-dummy/ip4addr br0 192.0.2.1/24",
        "ovs/route/add 198.51.100.0/24 br0 192.0.2.9",
        "tnl/neigh/set br0 192.0.2.9 02:00:00:00:00:09",
        "dpctl/ct-set-limits default=70 zone=3,limit=5",
    ] {
        daemon.appctl(command);
    }
    let [a, b] = ends();
    (0..4).for_each(|_| receive(&daemon, "p1", &syn(a, b)));
    receive(&daemon, "p2", &udp(b, a));

    let describe = |daemon: &Daemon| {
        let queries = "dump-flows dump-groups dump-group-stats dump-meters meter-stats dump-ports \
                       dump-ports-desc dump-tables dump-table-desc dump-table-features get-frags";
        let ask = |query| daemon.ofctl(&format!("-O OpenFlow14 {query} br0"));
        let mut all: Vec<_> = queries.split(' ').map(ask).collect();
        all.push(daemon.ofctl("dump-groups br0"));
        let commands =
            ["dpctl/dump-conntrack -m", "dpctl/ct-get-limits", "tnl/neigh/show", "bond/show"];
        all.extend(commands.map(|command| daemon.appctl(command)));
        let routes = daemon.appctl("ovs/route/show");
        all.extend(routes.lines().filter(|it| it.starts_with("User")).map(String::from));
        let ageless =
            |line: &str| line.trim_end_matches(|it: char| it.is_ascii_digit()).trim().into();
        all.extend(
            daemon.appctl("fdb/show br0").lines().map(ageless).collect::<BTreeSet<String>>(),
        );
        daemon.appctl("time/warp 5000");
        all.push(daemon.vsctl("get mirror m statistics"));
        without_durations(&all.join("\n"))
    };
    let before = describe(&daemon);
    for part in
        ["n_packets=4", "table=9", "10.0.0.9", "00:00:99", "00:00:01", "198.51", "\"six\"", "(b2)"]
    {
        assert!(before.contains(part), "no {part} in {before}");
    }
    replace(&mut daemon);
    let after = describe(&daemon);
    before.lines().zip(after.lines()).for_each(|(before, after)| assert_eq!(after, before));
    assert_eq!(after.len(), before.len());
}

#[test]
fn timeouts_go_on_from_where_they_were() {
    let Some(mut daemon) = with_ports() else { return };
    daemon.ofctl("add-flow br0 priority=1,hard_timeout=1000,tcp,actions=normal");
    daemon.ofctl("add-flow br0 priority=2,idle_timeout=1000,tcp,actions=normal");
    daemon.appctl("time/warp 600000");
    assert!(forwards(&daemon));
    daemon.appctl("time/warp 200000");
    daemon.restart();
    let mut left_after = |seconds: u32| {
        daemon.appctl(&format!("time/warp {}", seconds * 1000));
        daemon.restart();
        let (flows, stations) = (flows(&daemon), daemon.appctl("fdb/show br0"));
        [flows.contains("hard_timeout"), flows.contains("idle_timeout"), stations.contains(":01")]
    };
    assert_eq!(left_after(1), [true, true, true]);
    assert_eq!(left_after(200), [false, true, false]);
    assert_eq!(left_after(400), [false, true, false]);
    assert_eq!(left_after(200), [false, false, false]);
}

#[test]
fn flows_return_that_a_controller_could_not_add_again() {
    let Some(mut daemon) = with_ports() else { return };
    daemon.ofctl("add-flow br0 check_overlap,priority=9,udp,actions=drop");
    daemon.ofctl("add-flow br0 priority=9,ip,actions=drop");
    daemon.vsctl("-- --id=@t create flow_table flow_limit=1 -- set bridge br0 flow_tables:0=@t");
    let before = flows(&daemon);
    daemon.restart();
    assert_eq!((flows(&daemon), before.lines().count()), (before.clone(), 3));
}

#[test]
fn a_learned_flow_that_openflow_cannot_say_is_left_out_rather_than_changed() {
    let Some(mut daemon) = with_ports() else { return };
    daemon.ofctl("add-flow br0 ip,actions=learn(table=9,NXM_OF_ETH_TYPE[8..15]),normal");
    let programmed = flows(&daemon);
    assert!(forwards(&daemon) && flows(&daemon) != programmed);
    daemon.restart();
    assert_eq!(flows(&daemon), programmed);
}

#[test]
fn the_number_of_a_deleted_port_is_not_given_to_another() {
    let Some(mut daemon) = with_ports() else { return };
    daemon.vsctl("del-port p1");
    daemon.restart();
    daemon.add_dummy("p3", "");
    assert_eq!(daemon.vsctl("get interface p3 ofport"), "3");
}

#[test]
fn a_bridge_that_had_given_up_on_its_controller_does_not_wait_again() {
    let Some(mut daemon) = with_ports() else { return };
    let (_silent, target) = listen();
    daemon.vsctl(&format!(
        "set-controller br0 {target} -- set controller br0 inactivity_probe=600000"
    ));
    assert!(!forwards(&daemon));
    daemon.appctl("time/warp 1800000");
    eventually(|| forwards(&daemon));
    daemon.restart();
    assert!(forwards(&daemon));
}

#[test]
fn state_is_used_once_and_not_kept_by_a_cleanup() {
    let Some(mut daemon) = with_ports() else { return };
    daemon.ofctl(&format!("add-flow br0 {}", DROP.replace(' ', ",")));
    daemon.restart();
    assert!(flows(&daemon).contains(DROP));
    assert!(!state_file(&daemon).exists());

    daemon.appctl("exit --cleanup");
    eventually(|| !daemon.dir().join("ovs-vswitchd.pid").exists());
    daemon.resume();
    assert_eq!(flows(&daemon), COLD);
}

#[test]
fn a_file_that_cannot_be_used_is_set_aside_and_the_fail_mode_holds() {
    let (Some(mut daemon), Some(mut other)) = (with_ports(), with_ports()) else { return };
    daemon.vsctl("set-fail-mode br0 secure");
    daemon.ofctl("add-flow br0 actions=normal");
    daemon.exit();
    other.exit();
    let [good, foreign] = [&daemon, &other].map(|it| fs::read(state_file(it)).unwrap());
    let changed = |at: usize| {
        let mut bytes = good.clone();
        bytes[at] += 1;
        bytes
    };
    for (bytes, complaint) in [
        (Vec::new(), "it is damaged: it lacks the signature"),
        (good[..good.len() - 1].to_vec(), "it is damaged: it is cut short"),
        (good[..good.len() - 10].to_vec(), "it is damaged: it is cut short"),
        (changed(24), "it is damaged: it does not match its checksum"),
        (changed(15), "format version 3, which is newer"),
        (foreign, "it is stale: it was saved with another database"),
    ] {
        fs::write(state_file(&daemon), &bytes).unwrap();
        daemon.resume();
        let log = daemon.log();
        assert!(log.contains("starting cold") && log.contains(complaint), "{log}");
        assert_eq!(fs::read(daemon.dir().join("conf.db.state.rejected")).unwrap(), bytes);
        assert!(!state_file(&daemon).exists() && !forwards(&daemon));
    }
    fs::write(state_file(&daemon), good).unwrap();
    daemon.resume();
    assert!(forwards(&daemon));
}

#[test]
fn a_bridge_that_was_changed_meanwhile_starts_cold_if_its_flows_would_mislead() {
    let update = |table, name, row| {
        format!(
            r#"["Open_vSwitch",{{"op":"update","table":"{table}","where":[["name","==","{name}"]],"row":{row}}}]"#
        )
    };
    for (change, complaint, flows_after) in [
        (
            update("Interface", "p2", r#"{"ofport_request":1}"#),
            r#"port 1 was "p1" and is now "p2""#,
            COLD,
        ),
        (update("Bridge", "br0", r#"{"fail_mode":"secure"}"#), "its fail mode have changed", ""),
        (update("Port", "p2", r#"{"tag":5}"#), "restored 1 flows", DROP),
    ] {
        let Some(mut daemon) = with_ports() else { return };
        daemon.ofctl("del-flows br0");
        daemon.ofctl(&format!("add-flow br0 {}", DROP.replace(' ', ",")));
        daemon.exit();
        let database = daemon.dir().join("conf.db");
        let edit = daemon.run("ovsdb-tool", &format!("transact {} {change}", database.display()));
        assert!(edit.status.success(), "{edit:?}");
        daemon.resume();
        assert!(daemon.log().contains(complaint));
        assert_eq!(flows(&daemon), flows_after);
    }
}
