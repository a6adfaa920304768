//! From rows to the typed state.

use std::time::Duration;

use vswitch_config::*;
use vswitch_ovsdb::{Datum, Transaction};

use crate::Host;

#[test]
fn a_file_reaches_the_typed_state() {
    let config = Host::new(include_str!("host.toml")).config();
    assert_eq!((config.pmd_cpus, config.vlan_limit), (vec![1, 2], 2));
    assert_eq!((config.flow_limit, config.kernel_conntrack_mirror), (Some(1000), false));
    assert_eq!(config.stats_update_interval, Duration::from_secs(6));
    let [bridge] = &config.bridges[..] else { panic!("one bridge") };
    assert_eq!((bridge.fail_mode, bridge.datapath_id), (FailMode::Secure, Some(0xab)));
    assert_eq!(bridge.protocols, [Protocol::OpenFlow13, Protocol::OpenFlow15]);
    let listener = bridge.controllers.iter().find(|it| it.target == "ptcp:6654").unwrap();
    assert_eq!(listener.kind, ControllerType::Service);

    let [local, eth1, tun0, uplink] = &bridge.ports[..] else { panic!("four ports") };
    assert_eq!(local.interfaces[0].kind, Ok(InterfaceKind::Internal { tx_pcap: None }));
    assert_eq!((eth1.vlan_mode, eth1.tag), (VlanMode::Access, Some(10)));
    let interface = &eth1.interfaces[0];
    assert_eq!((interface.ofport_request, interface.mtu_request), (Some(1), Some(9000)));
    let tunnel = Tunnel {
        remote_ip: TunnelField::Flow,
        local_ip: None,
        in_key: TunnelField::Fixed(42),
        out_key: Some(TunnelField::Fixed(42)),
        gbp: false,
        csum: Some(true),
        egress_pkt_mark: None,
        dst_port: 6081,
        tos: Inheritable::Fixed(0),
        ttl: Inheritable::Fixed(64),
        df_default: true,
    };
    assert_eq!(tun0.interfaces[0].kind, Ok(InterfaceKind::Geneve(tunnel)));
    assert_eq!((uplink.interfaces.len(), uplink.bond.primary.as_deref()), (2, Some("eth2")));
    let mirror = &bridge.mirrors[0];
    assert_eq!((mirror.select_src_ports[0], mirror.output_port), (eth1.uuid, Some(tun0.uuid)));
    assert!(!format!("{bridge:?}").contains("not supported") && config.unsupported.is_empty());
}

#[test]
fn what_is_invalid_missed_or_contradictory_is_listed() {
    let mut host = Host::new(
        "[bridge.br0.port.p]\nbond = ['x', 'y']\n[bridge.br1.port.q]\n[bridge.br1.mirror.m]\noutput_port = 'q'",
    );
    let other = [
        ("mac-aging-time", "1"),
        ("hwaddr", "x"),
        ("disable-in-band", "true"),
        ("mac_table_size", "1"),
    ];
    host.set("Bridge", "br0", "other_config", Datum::map(other));
    host.set("Bridge", "br0", "rstp_enable", true);
    host.set("Port", "p", "bond_mode", "balance-tcp");
    host.set("Port", "p", "other_config", Datum::map([("bond-primary", "z")]));
    host.set("Port", "p", "tag", 10);
    host.set("Port", "p", "trunks", 20);
    host.set("Interface", "x", "type", "vxlan");
    host.set(
        "Interface",
        "x",
        "options",
        Datum::map([("n_rxq", "2"), ("remote_ip", "flow"), ("dstport", "1")]),
    );
    host.set("Interface", "x", "bfd", Datum::map([("enable", "true"), ("oma", "true")]));
    host.set("Interface", "x", "ofport", -1);
    host.set("Mirror", "m", "output_port", host.row("Port", "p").uuid());

    let [bridge, other] = &host.config().bridges[..] else { panic!("two bridges") };
    assert_eq!((bridge.mac_aging_time, bridge.hwaddr), (Duration::from_secs(15), None));
    assert!(bridge.unsupported[0].starts_with("other_config:hwaddr=x is invalid"));
    assert_eq!(
        bridge.unsupported[1..],
        ["other_config:mac_table_size is no setting; did you mean mac-table-size?"]
    );
    assert_eq!(
        bridge.ports[1].unsupported,
        [
            "trunks is not used, since the port's VLAN mode is access",
            "other_config:bond-primary=\"z\" names no member",
            "bond_mode=balance-tcp needs lacp, so the bond is active-backup",
            "rstp does not run on bonds, so it cannot see a loop through this port",
        ]
    );
    let interface = &bridge.ports[1].interfaces[0];
    assert_eq!(
        interface.unsupported,
        ["bfd:oma is not supported", "options:dstport is no setting; did you mean dst_port?"]
    );
    assert_eq!(interface.last_ofport, None);
    assert_eq!(other.mirrors[0].unsupported, ["port \"p\" is on another bridge"]);
}

#[test]
fn bfd_is_read_when_enabled_and_a_bad_key_leaves_its_default() {
    let mut host = Host::new("[bridge.br0]");
    let mut read = |enable| {
        let keys = [
            ("enable", enable),
            ("min_rx", "250"),
            ("mult", "0"),
            ("bfd_local_dst_mac", "01:00:5e:90:00:01"),
        ];
        host.set("Interface", "br0", "bfd", Datum::map(keys));
        host.config().bridges[0].ports[0].interfaces[0].clone()
    };
    assert_eq!(read("false").bfd, None);
    let Interface { bfd: Some(bfd), unsupported, .. } = read("True") else { panic!("no BFD") };
    assert_eq!((bfd.min_rx, bfd.mult), (Some(Duration::from_millis(250)), None));
    assert_eq!(bfd.local_dst_mac, Some([1, 0, 0x5e, 0x90, 0, 1]));
    assert!(matches!(&unsupported[..], [only] if only.ends_with("a number from 1 to 255")));
}

#[test]
fn the_notes_of_controllers_are_not_settings() {
    let mut host = Host::new("[bridge.br0]");
    let notes = [
        "ovn-chassis-idx-hv1",
        "net_uuid",
        "network_type",
        "physical_network",
        "segmentation_id",
        "tag",
    ];
    for table in ["Bridge", "Port", "Interface"] {
        host.set(table, "br0", "other_config", Datum::map(notes.map(|key| (key, "1"))));
    }
    assert!(!format!("{:?}", host.config()).contains("other_config"));
}

#[test]
fn a_bad_interface_says_why() {
    let mut host = Host::new("[bridge.b.port.p]");
    for (kind, options, cause) in [
        ("stt", "", "unknown interface type \"stt\""),
        ("gre", "remote_ip=flow seq=true", "no sequence numbers"),
        ("gre", "remote_ip=flow packet_type=legacy_l3", "only Ethernet frames"),
        ("vxlan", "remote_ip=flow exts=gbp,gpe", "no other extension"),
        ("vxlan", "remote-ip=flow", "remote_ip is required, and \"remote-ip\" is not it"),
        ("patch", "", "options:peer is required"),
        ("vxlan", "remote_ip=224.0.0.1", "expected a unicast IP address"),
        ("vxlan", "remote_ip=::1 local_ip=10.0.0.1", "remote_ip's family"),
        ("vxlan", "remote_ip=flow key=0x1000000", "from 0 to 16777215"),
        ("geneve", "remote_ip=flow tos=1", "ECN"),
        ("geneve", "remote_ip=flow psk=secret", "IPsec"),
    ] {
        host.set("Interface", "p", "type", kind);
        host.set(
            "Interface",
            "p",
            "options",
            Datum::map(options.split(' ').filter_map(|it| it.split_once('='))),
        );
        let error = host.config().bridges[0].ports[1].interfaces[0].kind.clone().unwrap_err();
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn rows_that_the_switch_cannot_honour_are_left_out() {
    let mut host = Host::new("[bridge.a.port.p]\n[bridge.b]");
    let mut transaction = Transaction::default();
    let escaping = transaction.insert("Bridge", [("name", "../x".into())]);
    transaction.mutate(root(host.server.database()).unwrap(), "bridges", "insert", escaping);
    transaction.mutate(host.row("Bridge", "b"), "ports", "insert", host.row("Port", "p").uuid());
    let table = transaction.insert("Flow_Table", [("flow_limit", 5.into())]);
    transaction.update(host.row("Bridge", "b"), [("flow_tables", Datum::map([(7, table)]))]);
    host.commit(&transaction);

    let config = host.config();
    assert!(config.unsupported[0].contains("slash"));
    let [a, b] = &config.bridges[..] else { panic!("two bridges") };
    assert_eq!((a.ports.len(), b.ports.len(), b.unsupported.len()), (2, 1, 1));
    assert_eq!(b.flow_tables[&7].flow_limit, Some(5));
}
