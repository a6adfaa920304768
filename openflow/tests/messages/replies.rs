//! What the switch sends: `ovs-ofctl` must read it as meant, and so must our own client.

use vswitch_openflow::Version::{self, V10, V11, V12, V13, V14, V15};
use vswitch_openflow::message::*;
use vswitch_openflow::{ErrorCode, GroupId, MeterId, OfPort, PacketInReason, TableId};

use crate::oracle::assert_reads;
use crate::samples::*;

/// Checks the reply to `request` with the oracle, and that decoding it loses nothing.
#[track_caller]
fn check(codec: Codec, request: Request, reply: Reply, phrases: &[&str]) {
    let request = encode(&codec, &request);
    let sent = answer(&codec, &request, &reply);
    assert_reads(&sent, phrases);
    let Ok(FromSwitch::Reply { reply, more: false }) = codec.decode_from_switch(&sent) else {
        panic!("cannot decode {}", hex::encode(sent))
    };
    assert_eq!(answer(&codec, &request, &reply), sent);
    (0..sent.len())
        .for_each(|len| drop(codec.decode_from_switch(&crate::malformed::cut(&sent, len))));
}

#[track_caller]
fn check_event(codec: Codec, event: Event, phrases: &[&str]) {
    let encode = |event| {
        let mut out = Vec::new();
        codec.encode_event(&event, &mut out).map(|()| out).unwrap()
    };
    let sent = encode(event);
    assert_reads(&sent, phrases);
    let Ok(FromSwitch::Event(event)) = codec.decode_from_switch(&sent) else { panic!("no event") };
    assert_eq!(encode(event), sent);
}

fn every_form() -> impl Iterator<Item = Codec> {
    Version::ALL.map(Codec::new).into_iter().chain([nxm(V10)])
}

#[test]
fn flows_and_totals() {
    let line = "cookie=9,table=2,priority=5,idle_timeout=6,hard_timeout=7,importance=8,\
                send_flow_rem,tcp,tp_dst=80,actions=output:1";
    for codec in every_form() {
        let rest = match (codec.version, codec.flow_format) {
            (V10, FlowEncoding::Standard) | (V11 | V12, _) => "",
            (V10, FlowEncoding::Nxm) => "idle_age=1, hard_age=2, ",
            (V13, _) => "send_flow_rem ",
            (V14, _) => "send_flow_rem importance=8, ",
            (V15, _) => "send_flow_rem importance=8, idle_age=1, ",
        };
        let dumped = format!(
            "cookie=0x9, duration=5.250s, table=2, n_packets=3, n_bytes=180, idle_timeout=6, \
             hard_timeout=7, {rest}priority=5,tcp,tp_dst=80 actions=output:1"
        );
        let all = FlowFilter::default;
        check(codec, Request::Flows(all()), Reply::Flows(vec![flow(line)]), &[&dumped]);
        let totals = Reply::Aggregate(Aggregate { counts: COUNTS, flows: 4 });
        check(
            codec,
            Request::Aggregate(all()),
            totals,
            &["packet_count=3 byte_count=180 flow_count=4"],
        );
    }
}

/// OVS lacks this reply, so the bytes come from the specification.
#[test]
fn flow_counters_of_openflow_15() {
    let all = "0011 0000 00000000  ff000000 ffffffff ffffffff 00000000 \
               0000000000000000 0000000000000000  0001 0004 00000000";
    let reply = Reply::Flows(vec![flow("table=2,priority=5,actions=drop")]);
    let expected = "0011 0000 00000000  0048 0000 02 00 0005  0001 0004 00000000  0000 0034 \
                    80020008 00000005 0ee6b280  80020208 00000001 00000000 \
                    80020808 0000000000000003  80020a08 00000000000000b4 00000000";
    assert_eq!(
        answer(&Codec::new(V15), &message(V15, 18, all), &reply),
        message(V15, 19, expected)
    );
}

#[test]
fn switch_and_ports() {
    let described = "1(p1): addr:02:00:00:00:00:01 config: NO_FWD state: LINK_DOWN current: 10GB-FD \
                     COPPER supported: 10GB-FD COPPER speed: 10000 Mbps now, 10000 Mbps max";
    let mut stats = PortStats { duration: Some(AGE), ..PortStats::new(OfPort(1)) };
    (stats.rx.packets, stats.tx.errors, stats.ethernet.crc) = (Some(1), Some(2), Some(3));
    stats.custom.push(("ring_full".into(), 4));
    for version in Version::ALL {
        let codec = Codec::new(version);
        let features = Reply::Features(Features::new(0xab, vec![port()]));
        let last = [described, "GROUP_STATS", "BUNDLES"]
            [usize::from(version > V12) + usize::from(version > V13)];
        check(codec, Request::Features, features, &["dpid:00000000000000ab n_tables:254", last]);
        check(codec, Request::PortDescs(None), Reply::PortDescs(vec![port()]), &[described]);
        let status = PortStatus { change: PortChange::Modify, desc: port() };
        check_event(codec, Event::PortStatus(status), &["MOD:", described]);

        let custom =
            if version >= V14 { "duration=5.250s CUSTOM Statistics ring_full=4" } else { "" };
        let counters = ["rx pkts=1, bytes=?", "crc=3 tx pkts=?, bytes=?, drop=?, errs=2", custom];
        check(codec, Request::PortStats(None), Reply::PortStats(vec![stats.clone()]), &counters);

        let config = SwitchConfig {
            fragments: FragmentHandling::Drop,
            miss_send_len: 9,
            ..Default::default()
        };
        check(codec, Request::Config, Reply::Config(config), &["frags=drop miss_send_len=9"]);
        let description = Description {
            serial_number: "é".repeat(40),
            datapath: "br0".into(),
            ..Default::default()
        };
        check(
            codec,
            Request::Description,
            Reply::Description(description),
            &["é DP Description: br0"],
        );
    }
}

#[test]
fn tables() {
    for version in Version::ALL {
        let stats = TableStats {
            features: table(3),
            miss: TableMiss::Drop,
            active: 1,
            lookups: 2,
            matches: 3,
        };
        let name = if version < V13 { "(\"t3\")" } else { "table 3" };
        let phrases = [
            name,
            if version == V12 { "config=drop" } else { "" },
            "active=1, lookup=2, matched=3",
        ];
        check(Codec::new(version), Request::TableStats, Reply::TableStats(vec![stats]), &phrases);
    }
    for version in [V13, V14, V15] {
        let request = Request::TableFeatures(TableFeaturesRequest::default());
        let mut phrases = vec!["table 3 (\"t3\")", "max_entries=1000"];
        if version < V15 {
            phrases.extend([
                "next tables: 4-253",
                "goto_table",
                "push_mpls",
                "reg0...reg15",
                "ct_{state",
            ]);
        }
        check(Codec::new(version), request, Reply::TableFeatures(vec![table(3)]), &phrases);
    }
}

#[test]
fn groups_and_meters() {
    let line = "group_id=1,type=select,selection_method=hash,selection_method_param=3,\
                fields(ip_src=255.0.0.0,tcp_src),bucket=bucket_id:4,weight:2,watch_port:1,actions=output:1";
    let stats = GroupStats {
        group: GroupId(1),
        references: 2,
        counts: COUNTS,
        duration: AGE,
        buckets: vec![COUNTS],
    };
    for version in Version::ALL {
        let codec = Codec::new(version);
        let plain = "group_id=1,type=select,bucket=weight:2,watch_port:1,actions=output:1";
        let dumped = if has_bucket_ids(version) { line } else { plain };
        check(codec, Request::Groups(None), Reply::Groups(vec![group(line)]), &[dumped]);
        let counted =
            "ref_count=2,packet_count=3,byte_count=180,bucket0:packet_count=3,byte_count=180";
        check(codec, Request::GroupStats(None), Reply::GroupStats(vec![stats.clone()]), &[counted]);
    }
    let stats = MeterStats {
        meter: MeterId(1),
        flows: 2,
        input: COUNTS,
        duration: AGE,
        bands: vec![COUNTS],
    };
    let counted = "meter:1 flow_count:2 packet_in_count:3 byte_in_count:180 duration:5.250s bands: 0: packet_count:3";
    check(Codec::new(V13), Request::MeterStats(None), Reply::MeterStats(vec![stats]), &[counted]);
}

#[test]
fn replies_take_the_form_of_their_request() {
    let role = || Reply::Role(RoleStatus { role: Role::Primary, generation: Some(5) });
    let commit =
        BundleControl { bundle: 3, command: BundleCommand::Commit, flags: BundleFlags::ATOMIC };
    let meter = Meter {
        id: MeterId(1),
        flags: MeterFlags::PKTPS,
        bands: vec![Band { rate: 5, burst: 0, remark: None }],
    };
    let limits =
        MeterFeatures { max_meters: 9, max_bands: 8, can_remark: true, flags: MeterFlags::all() };
    let option = TlvMapping { class: 0x102, kind: 0x80, len: 4, index: 1 };
    let config = TableConfig { eviction: true, vacancy: None };
    let evicting =
        Reply::TableDescs(vec![TableDesc { table: TableId(1), config, percent_free: 100 }]);
    let queues = || Reply::Queues { port: Some(OfPort(1)), queues: Vec::new() };
    let defaults = |version| Reply::Async(AsyncConfig::new(version));
    #[rustfmt::skip]
    let cases = [
        (V13, 24, "00000002 00000000 0000000000000005", role(), "OFPT_ROLE_REPLY (OF1.3) (xid=0x7): role=primary generation_id=5"),
        (V13, 4, "00002320 0000000a 00000001", role(), "NXT_ROLE_REPLY (OF1.3) (xid=0x7): role=primary"),
        (V13, 4, "4f4e4600 000008fc 00000003 0004 0001", Reply::BundleControl(commit), "ONFT_BUNDLE_CONTROL (OF1.3) (xid=0x7): bundle_id=0x3 type=COMMIT_REPLY"),
        (V15, 33, "00000003 0004 0001", Reply::BundleControl(commit), "OFPT_BUNDLE_CONTROL (OF1.5) (xid=0x7): bundle_id=0x3 type=COMMIT_REPLY"),
        (V10, 18, "", Reply::Barrier, "OFPT_BARRIER_REPLY (xid=0x7)"),
        (V13, 2, "cafe", Reply::Echo(vec![0xca, 0xfe]), "OFPT_ECHO_REPLY (OF1.3) (xid=0x7): 2 bytes"),
        (V13, 26, "", defaults(V13), "primary: PACKET_IN: no_match action PORT_STATUS: add delete modify FLOW_REMOVED: idle hard delete group_delete ROLE"),
        (V14, 26, "", defaults(V14), "secondary: PACKET_IN: (off) PORT_STATUS: add delete modify FLOW_REMOVED: (off)"),
        (V13, 18, "000a0000 00000000 ffffffff 00000000", Reply::Meters(vec![meter]), "meter=1 pktps bands= type=drop rate=5"),
        (V13, 18, "000b0000 00000000", Reply::MeterFeatures(limits), "max_meter:9 max_bands:8 max_color:0 band_types: drop dscp_remark capabilities: kbps pktps burst stats"),
        (V13, 18, "00080000 00000000", Reply::GroupFeatures, "Types: 0xf Capabilities: 0x7 all group: max_groups=0xffffff00 actions: output group set_field"),
        (V10, 16, "ffff0000 00002320 00000009 00000000", Reply::GroupFeatures, "NXST_GROUP_FEATURES reply"),
        (V14, 18, "000e0000 00000000", evicting, "table 1: eviction=on eviction_flags=OTHER|IMPORTANCE|LIFETIME vacancy=off"),
        (V15, 4, "00002320 00000019", Reply::TlvTable(vec![option]), "0x102 0x80 4 tun_metadata1"),
        (V10, 20, "00010000", queues(), "OFPT_QUEUE_GET_CONFIG_REPLY (xid=0x7)"),
        (V13, 22, "00000001 00000000", queues(), "OFPT_QUEUE_GET_CONFIG_REPLY (OF1.3)"),
        (V14, 18, "000f0000 00000000 00000001 ffffffff", queues(), "OFPST_QUEUE_DESC reply"),
        (V10, 16, "00050000 fffc0000 ffffffff", queues(), "0 queues"),
    ];
    for (version, kind, request, reply, phrase) in cases {
        assert_reads(
            &answer(&Codec::new(version), &message(version, kind, request), &reply),
            &[phrase],
        );
    }
}

#[test]
fn packet_ins() {
    for mut codec in Version::ALL.map(Codec::new) {
        let full =
            "table_id=2 cookie=0x77 total_len=16 reg1=0x5,in_port=1 (via action) data_len=16";
        let standard = match codec.version {
            V10 => "total_len=16 in_port=1 (via action)",
            V11 => "table_id=2 total_len=16 in_port=1 (via action)",
            V12 => "table_id=2 total_len=16 reg1=0x5,in_port=1 (via action)",
            _ => full,
        };
        check_event(codec, Event::PacketIn(packet_in()), &[standard]);
        codec.packet_in_format = PacketInFormat::Nxt;
        check_event(codec, Event::PacketIn(packet_in()), &["NXT_PACKET_IN ", full]);
        codec.packet_in_format = PacketInFormat::Nxt2;
        let paused = PacketIn { userdata: vec![1, 2], continuation: vec![9; 5], ..packet_in() };
        check_event(codec, Event::PacketIn(paused), &["NXT_PACKET_IN2", full, "userdata=01.02"]);
    }
}

#[test]
fn removals_roles_and_errors() {
    let FlowStats { table, priority, cookie, .. } =
        flow("table=2,priority=5,cookie=9,actions=drop");
    let (reason, matches) = (RemovalReason::HardTimeout, matches("arp"));
    let removed = FlowRemoved {
        reason,
        table,
        priority,
        matches,
        cookie,
        idle_timeout: 6,
        hard_timeout: 7,
        duration: AGE,
        counts: COUNTS,
    };
    for codec in every_form() {
        let table = if codec == Codec::new(V10) { "" } else { "table_id=2 " };
        let hard = if codec.version == V10 { "" } else { "hard7 " };
        let told = format!(
            "priority=5,arp reason=hard {table}cookie:0x9 duration5.250s idle6 {hard}pkts3 bytes180"
        );
        check_event(codec, Event::FlowRemoved(removed.clone()), &[&told]);

        let mut error = Vec::new();
        codec.encode_error(
            ErrorCode::OFPBMC_BAD_PREREQ,
            &encode(&codec, &Request::Barrier),
            &mut error,
        );
        assert_reads(&error, &["(xid=0x7): OFPBMC_BAD_PREREQ OFPT_BARRIER_REQUEST"]);
    }
    for version in [V13, V15] {
        let status = RoleStatus { role: Role::Secondary, generation: Some(5) };
        let told = "role=secondary generation_id=5 reason=primary_request";
        check_event(Codec::new(version), Event::RoleStatus(status), &[told]);
    }
}

#[test]
fn events_go_to_those_who_want_them() {
    let wanted = |config: &AsyncConfig, reason, version, role| {
        config.wants(&Event::PacketIn(PacketIn { reason, ..packet_in() }), version, role)
    };
    let mut config = AsyncConfig::new(V13);
    assert!(wanted(&config, PacketInReason::ExplicitMiss, V13, Role::Equal));
    assert!(wanted(&config, PacketInReason::ImplicitMiss, V10, Role::Equal));
    assert!(!wanted(&config, PacketInReason::ImplicitMiss, V13, Role::Equal));
    assert!(!wanted(&config, PacketInReason::InvalidTtl, V13, Role::Primary));
    assert!(!wanted(&config, PacketInReason::Action, V13, Role::Secondary));

    let masks = message(V13, 28, "00000004 00000002 00000000 00000000 00000000 00000000");
    let Ok((_, Request::SetAsync(update))) = Codec::new(V13).decode_request(&masks) else {
        panic!()
    };
    config.apply(update);
    assert!(wanted(&config, PacketInReason::InvalidTtl, V13, Role::Primary));
    assert!(wanted(&config, PacketInReason::Group, V13, Role::Secondary));
    assert!(!wanted(&config, PacketInReason::Action, V13, Role::Primary));
}
