//! What controllers send: we must read `ovs-ofctl` as it means, and it must read our client.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Mutex;
use std::thread;

use vswitch_openflow::Version::{self, V10, V13, V14, V15};
use vswitch_openflow::message::*;
use vswitch_openflow::{ErrorCode, MeterId, OfPort, TableId};

use crate::malformed::assert_survives_damage;
use crate::oracle::{assert_reads, ofctl};
use crate::samples::*;

/// Plays a switch for one connection, noting each request. Returns whether the peer said anything.
fn serve(mut stream: UnixStream, seen: &Mutex<Vec<Request>>) -> bool {
    let (mut input, mut out, mut codec) = (Vec::new(), Vec::new(), None);
    encode_hello(Versions::all(), Xid(0), &mut out);
    let mut chunk = [0; 4096];
    while let Ok(len @ 1..) =
        stream.write_all(&std::mem::take(&mut out)).and_then(|()| stream.read(&mut chunk))
    {
        input.extend(&chunk[..len]);
        while let Some(message) = frame(&input).unwrap().map(<[u8]>::to_vec) {
            input.drain(..message.len());
            let codec = codec
                .get_or_insert_with(|| Codec::new(negotiate(Versions::all(), &message).unwrap()));
            let (to, request) = codec.decode_request(&message).unwrap();
            assert_survives_damage(codec, &message);
            if let Some(reply) = react(codec, &request) {
                codec.encode_reply(to, &reply, &mut out);
            }
            seen.lock().unwrap().push(request);
        }
    }
    codec.is_some()
}

fn react(codec: &mut Codec, request: &Request) -> Option<Reply> {
    let stats = TableStats {
        features: table(0),
        miss: TableMiss::default(),
        active: 0,
        lookups: 0,
        matches: 0,
    };
    Some(match request {
        Request::SetDialect(dialect) => return (codec.apply(*dialect), None).1,
        Request::Barrier => Reply::Barrier,
        Request::BundleControl(control) => Reply::BundleControl(*control),
        Request::Features => Reply::Features(Features::new(1, vec![port()])),
        Request::PortDescs(_) => Reply::PortDescs(vec![port()]),
        Request::TableStats => Reply::TableStats(vec![stats]),
        Request::TableFeatures(_) => Reply::TableFeatures(vec![table(0)]),
        Request::TableDescs => Reply::TableDescs(vec![TableDesc {
            table: TableId(0),
            config: TableConfig::default(),
            percent_free: 100,
        }]),
        Request::Flows(_) => Reply::Flows(Vec::new()),
        _ => return None,
    })
}

/// Checks that `ovs-ofctl COMMAND SWITCH ARGUMENTS...` sends a request that decodes as `expected`.
#[track_caller]
fn assert_sends(version: Version, command: &str, arguments: &[&str], expected: Request) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("switch");
    let (listener, seen) =
        (UnixListener::bind(&path).unwrap(), std::sync::Arc::new(Mutex::default()));
    let noted = seen.clone();
    // `ovs-ofctl` opens one connection after another; a silent one ends the switch.
    let switch = thread::spawn(move || while serve(listener.accept().unwrap().0, &noted) {});
    let target = format!("unix:{}", path.display());
    let start = ["-O", version.name()].into_iter().chain(command.split(' ')).chain([&*target]);
    let ran = ofctl(&start.chain(arguments.iter().copied()).collect::<Vec<_>>());
    drop(UnixStream::connect(&path));
    switch.join().unwrap();
    let seen = seen.lock().unwrap();
    assert!(ran.is_none() || seen.contains(&expected), "{expected:#?} is not among {seen:#?}");
}

fn flow_request(flow: FlowMod) -> Request {
    Request::Change(Change::Flow(flow))
}

#[test]
fn flow_mods_from_ovs() {
    for version in Version::ALL {
        // The match of OpenFlow 1.1 has no place for a register.
        for fields in
            ["tcp,tp_dst=80", if version == Version::V11 { "metadata=1" } else { "reg0=1" }]
        {
            let line = format!(
                "table=1,cookie=9,priority=5,idle_timeout=6,hard_timeout=7,importance=8,send_flow_rem,{fields},actions=output:1"
            );
            let mut added = flow_mod(&line);
            added.flags.set(FlowFlags::RESET_COUNTS, version < Version::V12);
            added.importance = if version >= V14 { 8 } else { 0 };
            assert_sends(version, "add-flow", &[&line], flow_request(added));
        }
        let mut modified = flow_mod("modify ip,actions=drop");
        if version > V10 {
            (modified.cookie, modified.filter.table) = (None, Some(TableId(0)));
        }
        if version == Version::V11 {
            (modified.cookie, modified.keeps_cookies) = (Some(0), true);
        }
        assert_eq!(modified.adds_if_missing(), version < Version::V12);
        assert_sends(version, "mod-flows", &["ip,actions=drop"], flow_request(modified));

        let line = "cookie=0x10/0xf0,out_port=1,arp";
        let mut deleted = flow_mod(&format!("delete {line}"));
        assert_sends(version, "dump-flows", &[line], Request::Flows(deleted.filter.clone()));
        deleted.filter.table = (version == Version::V11).then_some(TableId(0));
        assert_sends(version, "del-flows", &[line], flow_request(deleted));
    }
    for version in [V13, V14, V15] {
        let (line, flags) = ("table=0,actions=output:1", BundleFlags::all());
        let add = BundleAdd { bundle: 0, flags, change: Change::Flow(flow_mod(line)) };
        assert_sends(version, "--bundle add-flow", &[line], Request::BundleAdd(add));
    }
}

#[test]
fn group_mods_from_ovs() {
    let failover = "group_id=1,type=ff,bucket=watch_port:1,output:1,bucket=watch_group:2,drop";
    let hashed = "group_id=1,type=select,selection_method=hash,fields(eth_dst,reg0=0xff),bucket=weight:3,output:1";
    for (versions, command, keyword, line) in [
        (&Version::ALL[..], "add-group", "add", failover),
        (&Version::ALL[..], "--may-create mod-group", "add_or_mod", failover),
        (&Version::ALL[..], "del-groups", "delete", "group_id=all"),
        (&[V10, V15], "mod-group", "modify", hashed),
        (
            &[V10, V15],
            "insert-buckets",
            "insert_bucket",
            "group_id=1,command_bucket_id=last,bucket=bucket_id:7,weight:2,output:1",
        ),
        (&[V10, V15], "remove-buckets", "remove_bucket", "group_id=1,command_bucket_id=7"),
    ] {
        let request = Request::Change(Change::Group(group_mod(&format!("{keyword} {line}"))));
        for &version in versions {
            assert_sends(version, command, &[line], request.clone());
            let codec = Codec::new(version);
            assert_eq!(codec.decode_request(&encode(&codec, &request)).unwrap().1, request);
        }
    }
}

#[test]
fn other_changes_from_ovs() {
    for version in Version::ALL {
        let (config, mask) = (PortConfig::NO_RECV, PortConfig::NO_RECV);
        let change = PortMod {
            port: OfPort(1),
            mac: port().mac,
            config,
            mask,
            advertise: LinkModes::empty(),
        };
        assert_sends(
            version,
            "mod-port",
            &["p1", "no-receive"],
            Request::Change(Change::Port(change)),
        );

        let fields = if version == V15 { "reg3=5" } else { "" };
        let actions = flow_mod("actions=output:2").actions;
        let packet = PacketOut {
            in_port: OfPort(1),
            metadata: matches(fields),
            actions,
            packet: bytes(FRAME),
        };
        let request = Request::Change(Change::PacketOut(packet));
        assert_reads(
            &encode(&Codec::new(version), &request),
            &["in_port=1 actions=output:2 data_len=16", &fields.replace('5', "0x5")],
        );
        assert_sends(
            version,
            "packet-out",
            &[&format!("in_port=1 {fields} packet={FRAME} actions=output:2")],
            request,
        );
    }
    let flags = MeterFlags::KBPS | MeterFlags::BURST;
    let meter = Request::MeterMod(MeterMod::Add(Meter {
        id: MeterId(1),
        flags,
        bands: vec![Band { rate: 2, burst: 3, remark: None }],
    }));
    assert_reads(
        &encode(&Codec::new(V13), &meter),
        &["ADD meter=1 kbps burst bands= type=drop rate=2 burst_size=3"],
    );
    assert_sends(
        V13,
        "add-meter",
        &["meter=1,kbps,burst,band=type=drop,rate=2,burst_size=3"],
        meter,
    );

    let option = TlvMapping { class: 0x102, kind: 0x80, len: 4, index: 1 };
    let mapping = "{class=0x102,type=0x80,len=4}->tun_metadata1";
    assert_sends(V10, "add-tlv-map", &[mapping], Request::TlvMod(TlvMod::Add(vec![option])));

    let config = Some(TableConfig { eviction: true, vacancy: None });
    assert_sends(
        V14,
        "mod-table",
        &["0", "evict"],
        Request::TableMod(TableMod { table: Some(TableId(0)), miss: None, config }),
    );
    for (version, replace) in [(V13, true), (V15, false)] {
        let tables = vec![TableFeatures { name: "Arp".into(), ..table(0) }];
        let request = TableFeaturesRequest { more: false, replace, tables };
        assert_sends(version, "mod-table", &["0", "name:Arp"], Request::TableFeatures(request));
    }
}

#[test]
fn conntrack_flushes_from_ovs() {
    let mut flush = CtFlush { zone: Some(5), ..CtFlush::default() };
    assert_sends(V10, "ct-flush-zone", &["5"], Request::CtFlush(flush));
    (flush.protocol, flush.original.src, flush.reply.src_port) =
        (Some(17), Some([10, 0, 0, 1].into()), Some(53));
    let tuples = ["zone=5", "ct_nw_src=10.0.0.1,ct_nw_proto=17", "ct_tp_src=53"];
    assert_sends(V15, "ct-flush", &tuples, Request::CtFlush(flush));
}

#[test]
fn flow_mods_are_pinned() {
    let flow = flow_mod(
        "cookie=9,table=1,priority=5,idle_timeout=6,hard_timeout=7,send_flow_rem,arp,actions=output:1",
    );
    let standard = "0000000000000009 0000000000000000 01 00 0006 0007 0005 ffffffff ffffffff ffffffff 0001 0000 \
                    0001 000a 80000a02 0806 000000000000  0004 0018 00000000 0000 0010 00000001 0000 000000000000";
    assert_eq!(encode(&Codec::new(V13), &flow_request(flow.clone())), message(V13, 14, standard));
    let nicira = "00002320 0000000d 0000000000000009 01 00 0006 0007 0005 ffffffff ffff 0001 0006 000000000000 \
                  00000602 0806 0000  0000 0008 0001 0000";
    let codec = Codec { flow_mod_table_id: true, ..nxm(V10) };
    assert_eq!(encode(&codec, &flow_request(flow)), message(V10, 4, nicira));
}

/// As Antrea sends it: with a buffer id and a cookie, and with padding counted in the length.
#[test]
fn a_continuation_comes_back_whole() {
    let body = format!(
        "00002320 0000001c  0000 0014 {FRAME} 00000000  0002 0008 ffffffff  0003 0005 02 000000 \
         0004 0010 00000000 0000000000000077  0005 0005 01 000000 \
         0006 0018 80000004 00000001 80010008 0000000000000005 \
         0008 0018 00000000 f000 0009 0102030405 00000000000000"
    );
    let resumed = Request::Resume(PacketIn {
        continuation: vec![1, 2, 3, 4, 5],
        metadata: matches("in_port=1,xreg0=5"),
        ..packet_in()
    });
    let codec = Codec::new(V15);
    assert_eq!(codec.decode_request(&message(V15, 4, &body)).unwrap().1, resumed);
    assert_eq!(codec.decode_request(&encode(&codec, &resumed)).unwrap().1, resumed);
    assert_survives_damage(&codec, &message(V15, 4, &body));
}

#[test]
fn versions_are_negotiated() {
    let ours = Versions::from_iter([V10, V13, V15]);
    let mut hello = Vec::new();
    encode_hello(ours, XID, &mut hello);
    assert_eq!(hello, message(V15, 0, "0001 0008 00000052"));
    for (theirs, agreed) in [
        ("0600001000000001 0001000800000042", Ok(V15)),
        ("0500000800000001", Ok(V13)),
        ("0300000800000001", Ok(V10)),
        ("ff00000800000001", Ok(V15)),
        ("0400000b00000001 ffffff", Ok(V13)),
        ("0600001800000001 7777000500000000 0001000800000010", Ok(V13)),
        ("0500001000000001 0001000800000020", Err(ErrorCode::OFPHFC_INCOMPATIBLE)),
        ("0405000800000001", Err(ErrorCode::OFPHFC_INCOMPATIBLE)),
    ] {
        let outcome = negotiate(ours, &bytes(theirs));
        assert_eq!(outcome.clone().map_err(|error| error.code), agreed, "{theirs}");
        if let Err(error) = outcome {
            let mut refusal = Vec::new();
            encode_hello_failure(&bytes(theirs), &error, &mut refusal);
            assert_reads(&refusal, &["OFPHFC_INCOMPATIBLE", &error.detail]);
        }
    }
}
