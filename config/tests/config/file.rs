//! Reading and applying configuration files.

use std::path::Path;
use std::time::Instant;

use vswitch_config::ConfigFile;
use vswitch_ovsdb::Datum;

use crate::Host;

const HOST: &str = include_str!("host.toml");

#[test]
fn the_way_a_file_was_saved_does_not_matter() {
    let mut host = Host::new(HOST);
    let generation = host.server.generation();
    let words = ["secure", "OpenFlow13", "afxdp", "flow", "trunk", "0x6", "tcp:127"];
    let shouted = words.iter().fold(HOST.to_owned(), |text, word| {
        text.replace(&format!("\"{word}"), &format!("\"{}", word.to_uppercase()))
    });
    host.apply(&format!("\u{feff}{}", shouted.replace('\n', "\r\n"))).unwrap();
    assert_eq!(host.server.generation(), generation);
}

#[test]
fn a_file_is_utf_8_or_says_that_it_is_utf_16() {
    let read = |bytes: &[u8]| ConfigFile::read(Path::new("f"), bytes).map_err(|it| it.to_string());
    let host = Host::new(HOST);
    let wide: Vec<_> =
        format!("\u{feff}{HOST}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(read(&wide).unwrap().plan(host.server.database()).unwrap().transaction.is_empty());
    assert!(read(b"\n[bridge.'b\xfcro']").unwrap_err().starts_with("f:2:11: this is not UTF-8"));
}

#[test]
fn an_error_names_its_place_and_cause() {
    let mut host = Host::new("");
    for (text, expected) in [
        ("[bridge.b]\nfail_mod = 1", "f:2:1: unknown field `fail_mod`; did you mean `fail_mode`?"),
        ("[switch]\nvlan_limit =\u{a0}2", "f:2:13: this blank is U+00A0"),
        ("[switch]\nvlan_limit\u{a0}= 2", "f:2:11: this blank is U+00A0"),
        ("[Bridges.b]", "f:1:2: unknown field `Bridges`; did you mean `bridge`?"),
        (
            "[bridge.b.port.p]\nremote = 1",
            "f:2:1: unknown field `remote`; did you mean `remote_ip`?",
        ),
        ("[switch]\ncolour = 1", "f:2:1: unknown field `colour`, expected one of `pmd_cpu_mask`"),
        (
            "[bridge.b.port.eth1]\n[bridge.b.mirror.m]\noutput_port = 'eht1'",
            "f:3:15: this file gives the bridge no port eht1; did you mean eth1?",
        ),
        ("\u{feff}bridge = ", "f:1:10:"),
        ("[bridge.b]\r\nfail_mode = 'x'", "f:2:13: expected one of standalone, secure"),
        ("[bridge.b]\ndatapath_id = 0", "f:2:15: expected 16 hex digits"),
        ("[bridge.b]\ncontrollers = ['10.0.0.1']", "f:2:16: expected a target"),
        ("[switch]\nmanagers = ['ptcp:', 'PTCP:']", "f:2:22: this manager is named twice"),
        ("[ssl]\nprivate_key = '/k'", "f:1:1: missing field `certificate`"),
        (
            "[ssl]\nprivate_key = '/k'\ncertificate = 'c'\nca_cert = '/a'",
            "f:3:15: expected an absolute path",
        ),
        ("[zone.05]", "f:1:7: expected a number from 0 to 65535"),
        (
            "[bridge.b.netflow]\ntargets = ['192.0.2.1']",
            "f:2:11: expected an IP address and a port",
        ),
        ("[bridge.b.sflow]\nsampling = 1", "f:2:12: missing field `targets`"),
        ("[bridge.b.port.p.qos]\ntype = 'egress-policer'", "f:2:8: missing field `cir`"),
        ("[bridge.'a/b']", "f:1:9: \"a/b\" cannot name a bridge"),
        ("[bridge.b.port.p]\ntag = 4096", "f:2:7: expected a number from 0 to 4095"),
        (
            "[bridge.b.port.p]\nmtu = '1500'",
            "f:2:7: expected a number from 68 to 65535, found a TOML string",
        ),
        ("[bridge.b.port.p]\nmac = 'ff:0:0:0:0:1'", "f:2:7: expected a unicast"),
        ("[bridge.b.port.p]\npeer = 'q'", "f:2:8: peer does not apply to a port of type system"),
        ("[bridge.b.port.p]\ntype = 'vxlan'", "f:1:16: remote_ip is required"),
        ("[bridge.b.port.p]\ntype = 'vxlan'\nremote_ip = 'x'", "f:3:13: remote_ip=x is invalid"),
        ("[bridge.b.port.p]\nofport = 1\n[bridge.b.port.q]\nofport = 1", "f:4:10: another port"),
        ("[bridge.a.port.p]\n[bridge.b.port.p]", "f:2:16: port p is named twice"),
        (
            "[bridge.b.port.p]\n[bridge.b.port.q]\nbond = ['p', 'r']",
            "f:3:9: interface p is named twice",
        ),
        ("[bridge.b.port.b]\ntype = 'tap'", "f:1:16: a bridge's local port is internal"),
        ("[bridge.b.mirror.m]\noutput_port = 'p'", "f:2:15: this file gives the bridge no port p"),
    ] {
        let error = host.apply(text).unwrap_err();
        assert!(error.starts_with(expected), "{text}: {error}");
    }
}

#[test]
fn rows_keep_their_identity_when_they_change_or_move() {
    let mut host = Host::new(HOST);
    host.set("Interface", "eth2", "ofport", 7);
    let uuids =
        |host: &Host| [("Port", "eth1"), ("Interface", "eth2")].map(|(t, n)| host.row(t, n).uuid());
    let before = uuids(&host);
    host.apply("[bridge.br1.port.eth1]\n[bridge.br1.port.eth2]").unwrap();
    assert_eq!(uuids(&host), before);
    assert_eq!(host.row("Interface", "eth2").get("ofport").as_integer(), Some(7));
    assert!(host.row("Port", "eth1").get("tag").is_empty());
    assert_eq!(host.names("Interface"), ["br1", "eth1", "eth2"]);
    assert_eq!((host.config().vlan_limit, host.names("Mirror").len()), (1, 0));
}

#[test]
fn what_others_made_is_left_alone() {
    let mut host = Host::new(HOST);
    let pod = host.add_port("br0", "pod");
    host.set("Bridge", "br0", "other_config", Datum::map([("dp-desc", "theirs")]));
    host.set("Port", "pod", "tag", 3);
    host.apply("[bridge.br0.port.pod]\nmtu = 1400").unwrap();
    host.apply("[bridge.br0]").unwrap();
    assert_eq!(host.names("Port"), ["br0", "pod"]);
    let bridge = &host.config().bridges[0];
    assert_eq!((bridge.description.as_deref(), bridge.controllers.len()), (Some("theirs"), 0));
    assert_eq!((bridge.ports[1].uuid, bridge.ports[1].tag), (pod, Some(3)));

    for text in ["[bridge.br1.port.pod]", "[bridge.br0.port.bond]\nbond = ['pod', 'x']"] {
        assert!(host.apply(text).unwrap_err().contains("pod is already part of"), "{text}");
    }
    assert!(host.apply("").unwrap()[0].contains("someone else added port pod"));
    assert_eq!(host.names("Port"), ["br0", "pod"]);
}

#[test]
fn managers_and_tls_files_come_and_go_with_the_file() {
    let mut host = Host::new(HOST);
    let manager = host.config().managers[0].uuid;
    host.apply(&HOST.replace("ca.pem", "new.pem")).unwrap();
    let config = host.config();
    assert_eq!(config.ssl.unwrap().ca_cert, Path::new("/etc/vswitch/new.pem"));
    assert_eq!((config.managers[0].uuid, &*config.managers[0].target), (manager, "pssl:6640"));
    host.apply("").unwrap();
    assert_eq!((host.config().ssl, host.config().managers), (None, Vec::new()));
}

#[test]
fn a_plan_fails_if_its_rows_changed_meanwhile() {
    let mut host = Host::new(HOST);
    let plan = ConfigFile::parse(Path::new("f"), "").unwrap().plan(host.server.database()).unwrap();
    host.add_port("br0", "pod");
    assert!(host.server.transact(&plan.transaction, Instant::now()).unwrap_err().is_timeout());
}

#[test]
fn a_plan_says_nothing_of_the_rows_that_it_leaves_alone() {
    let text = |tag| format!("[bridge.br0.port.p]\ntag = {tag}\n[bridge.br0.port.q]");
    let host = Host::new(&text(1));
    let file = ConfigFile::parse(Path::new("f"), &text(2)).unwrap();
    let plan = format!("{:?}", file.plan(host.server.database()).unwrap());
    let mentions = |port| plan.contains(&host.row("Port", port).uuid().to_string());
    assert!(mentions("p") && !mentions("q"), "{plan}");
}

#[test]
fn a_datapath_type_that_the_switch_would_refuse_is_corrected() {
    let text = "[bridge.br0]\ndatapath_type = 'netdev'";
    let mut host = Host::new(text);
    host.set("Bridge", "br0", "datapath_type", "NETDEV");
    host.apply(text).unwrap();
    assert_eq!(host.config().bridges[0].datapath_type, "netdev");
}

#[test]
fn the_rows_of_qos_come_and_go_with_the_file() {
    let port = |name, rate| {
        format!("[bridge.b.port.{name}.qos]\ntype = 'linux-htb'\nqueue.1.max_rate = {rate}\n")
    };
    let rows =
        |host: &Host| ["QoS", "Queue"].map(|table| host.server.database().rows(table).count());
    let mut host = Host::new(&port("p", 8));
    host.add_port("b", "q");
    host.set("Port", "q", "qos", host.row("Port", "p").get("qos").clone());
    host.apply(&(port("p", 16) + &port("q", 16))).unwrap();
    assert_eq!(rows(&host), [1, 1]);

    // Ports that have shared a row part when the file makes them differ.
    host.apply(&(port("p", 16) + &port("q", 24))).unwrap();
    let rate =
        |at: usize| host.config().bridges[0].ports[at].qos.as_ref().unwrap().queues[&1].max_rate;
    assert_eq!([rate(1), rate(2)], [Some(16), Some(24)]);
    host.apply("[bridge.b]").unwrap();
    assert_eq!(rows(&host), [0, 0]);
}
