//! What a crash keeps, and when that is not used.

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;

use crate::harness::{Daemon, eventually};
use crate::restarts::{COLD, DROP, ends, flows, receive, with_ports};

fn file(daemon: &Daemon, extension: &str) -> PathBuf {
    daemon.dir().join(format!("vswitch.{extension}"))
}

fn with_flow() -> Option<Daemon> {
    let daemon = with_ports()?;
    add_flow(&daemon);
    Some(daemon)
}

fn add_flow(daemon: &Daemon) {
    daemon.ofctl(&format!("add-flow br0 {}", DROP.replace(' ', ",")));
    daemon.ofctl("add-flow br0 tcp,actions=ct(commit)");
    let [a, b] = ends();
    receive(daemon, "p1", &vswitch_rig::frames::syn(a, b));
}

#[test]
fn every_kind_of_change_that_was_acknowledged_is_there() {
    let Some(mut daemon) = with_ports() else { return };
    let describe = |daemon: &Daemon| {
        let queries = "dump-flows dump-groups dump-meters dump-tlv-map dump-table-desc get-frags dump-ports-desc";
        Vec::from_iter(
            queries
                .split(' ')
                .map(|it| daemon.ofctl(&format!("-O OpenFlow15 --no-stats {it} br0"))),
        )
    };
    for change in [
        "add-tlv-map br0 {class=1,type=2,len=4}->tun_metadata3",
        "add-meter br0 meter=1,pktps,band=type=drop,rate=1",
        "add-group br0 group_id=1,type=all,bucket=output:1",
        "add-flow br0 tun_metadata3=7,actions=meter:1,group:1",
        "add-flow br0 table=3,cookie=9,udp,actions=output:2",
        "insert-buckets br0 group_id=1,command_bucket_id=last,bucket=bucket_id:9,output:2",
        "mod-meter br0 meter=1,pktps,band=type=drop,rate=2",
        "mod-flows br0 table=3,actions=output:1",
        "mod-port br0 p1 no-forward",
        "mod-table br0 5 evict",
        "set-frags br0 drop",
        "del-groups br0",
        "del-meters br0",
        "del-tlv-map br0",
        "del-flows br0",
    ] {
        let before = describe(&daemon);
        daemon.ofctl(&format!("-O OpenFlow15 {change}"));
        let after = describe(&daemon);
        assert_ne!(after, before, "{change}");
        daemon.resume();
        assert_eq!(describe(&daemon), after, "{change}");
    }
}

#[test]
fn flows_do_not_return_to_a_bridge_that_has_lost_them() {
    let Some(mut daemon) = with_flow() else { return };
    daemon.vsctl("set-fail-mode br0 secure");
    daemon.vsctl("set-fail-mode br0 standalone");
    daemon.resume();
    assert_eq!(flows(&daemon), COLD);

    add_flow(&daemon);
    daemon.vsctl("del-br br0");
    daemon.vsctl("add-br br0 -- set bridge br0 datapath_type=dummy");
    daemon.resume();
    assert_eq!(flows(&daemon), COLD);
}

#[test]
fn what_packets_have_taught_follows_by_itself() {
    let Some(mut daemon) = with_ports() else { return };
    daemon.ofctl("add-flow br0 udp,actions=learn(table=9,hard_timeout=60,eth_dst=eth_src),normal");
    let [a, b] = ends();
    receive(&daemon, "p1", &vswitch_rig::frames::udp(a, b));
    // Once in the learned flow, and once as a station.
    let has_address = |window: &&[u8]| *window == [2, 0, 0, 0, 0, 1];
    eventually(|| {
        fs::read(file(&daemon, "journal")).unwrap().windows(6).filter(has_address).count() >= 2
    });
    daemon.resume();
    assert!(flows(&daemon).contains("dl_dst=02:00:00:00:00:01"));
    assert!(daemon.appctl("fdb/show br0").contains("02:00:00:00:00:01"));
}

#[test]
fn the_journal_is_rewritten_before_it_grows_far_beyond_the_flows() {
    let Some(mut daemon) = with_ports() else { return };
    let (path, note) = (daemon.dir().join("flows"), "ab".repeat(2000));
    for round in 0..4 {
        let flow = |number| format!("metadata={number},actions=note:{note},output:{}\n", round + 1);
        fs::write(&path, (0..400).map(flow).collect::<String>()).unwrap();
        daemon.ofctl(&format!("--bundle add-flows br0 {}", path.display()));
    }
    eventually(|| fs::metadata(file(&daemon, "journal")).unwrap().len() < 2 << 20);
    daemon.resume();
    assert_eq!(flows(&daemon).matches("output:4").count(), 400);
}

#[test]
fn files_that_are_damaged_or_of_another_boot_give_a_cold_start() {
    let Some(mut daemon) = with_ports() else { return };
    type Damage = fn(&mut Vec<u8>);
    let cases: [(&str, Damage, &str); 7] = [
        ("journal", |it| it[150] ^= 1, "it is damaged"),
        ("journal", |it| it[120] ^= 1, "its length does not match its checksum"),
        ("journal", |it| it.truncate(200), "it is damaged: it is cut short"),
        ("journal", |it| it.fill(0), "it is damaged: it lacks the signature"),
        ("journal", |it| it[20] ^= 1, "it is from another boot"),
        (
            "connections",
            |it| it[128..].iter_mut().step_by(8).for_each(|it| *it ^= 8),
            "a wrong checksum",
        ),
        ("connections", |it| it.truncate(4096), "it is damaged: it is cut short"),
    ];
    for (extension, damage, complaint) in cases {
        add_flow(&daemon);
        daemon.kill(Signal::SIGKILL);
        let mut bytes = fs::read(file(&daemon, extension)).unwrap();
        damage(&mut bytes);
        fs::write(file(&daemon, extension), bytes).unwrap();
        daemon.resume();
        let log = daemon.log();
        assert!(log.contains("starting cold") && log.contains(complaint), "{log}");
        assert_eq!([flows(&daemon), daemon.appctl("dpctl/dump-conntrack")], [COLD, ""]);
    }
}

#[test]
fn three_faults_after_warm_starts_give_a_cold_one_and_kills_do_not() {
    let Some(mut daemon) = with_flow() else { return };
    use Signal::{SIGABRT, SIGKILL, SIGSEGV};
    for signal in [SIGKILL, SIGKILL, SIGKILL, SIGKILL, SIGABRT, SIGSEGV] {
        daemon.kill(signal);
        daemon.resume();
        assert!(flows(&daemon).contains(DROP));
    }
    daemon.kill(SIGABRT);
    daemon.resume();
    assert!(daemon.log().contains("has crashed 3 times"));
    assert_eq!(flows(&daemon), COLD);

    add_flow(&daemon);
    daemon.kill(SIGABRT);
    daemon.resume();
    assert!(flows(&daemon).contains(DROP));
}
