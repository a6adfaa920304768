//! The refusals at the limits of what a controller can make.

use std::sync::Arc;

use vswitch_dataplane::DropReason;
use vswitch_ofproto::{Session, SessionError, SessionKind, SessionOptions};
use vswitch_openflow::message::text::{parse_flow, parse_group};
use vswitch_openflow::message::{
    self, Band, BundleAdd, BundleCommand, BundleControl, BundleFlags, Change, Codec, GroupMod,
    MeterFlags, MeterMod, PacketOut, Request, Xid,
};
use vswitch_openflow::{GroupId, Match, MeterId, Names, OfPort, Version};
use vswitch_rig::Rig;
use vswitch_rig::frames::udp;

use crate::{FLOW_LIMIT, forward, host};

/// How many of the requests are accepted before the first refusal, and that refusal.
#[track_caller]
fn until_refused(rig: &Rig, request: impl FnMut(u32) -> Request) -> (usize, String) {
    let mut outcomes = (0..2_000_000).map(request).map(|it| rig.command(&it)).enumerate();
    outcomes.find_map(|(count, outcome)| Some((count, outcome.err()?))).expect("there is a limit")
}

fn flow(text: &str) -> Change {
    Change::Flow(parse_flow(text, None, &Names::default()).unwrap())
}

fn group(text: &str) -> GroupMod {
    parse_group(text, None, &Names::default()).unwrap()
}

fn control(bundle: u32, command: BundleCommand) -> Request {
    Request::BundleControl(BundleControl { bundle, command, flags: BundleFlags::ATOMIC })
}

#[test]
fn open_bundles_are_counted() {
    let refusal = until_refused(&Rig::new(1), |id| control(id, BundleCommand::Open));
    assert_eq!(refusal, (65_536, "OFPBFC_OUT_OF_BUNDLES".into()));
}

#[test]
fn a_bundle_that_outgrows_its_room_changes_nothing() {
    let rig = Rig::new(1);
    let change = flow(&format!("actions=note:{}", "00".repeat(60_000)));
    let add = Request::BundleAdd(BundleAdd { bundle: 1, flags: BundleFlags::ATOMIC, change });
    let (count, error) = until_refused(&rig, |_| add.clone());
    assert_eq!(((count * 60_000).div_ceil(1 << 20), &*error), (128, "OFPBFC_MSG_TOO_MANY"));
    assert!(rig.command(&control(1, BundleCommand::Commit)).is_err());
    assert!(rig.dump().is_empty());
}

#[test]
fn a_bundled_packet_counts_as_the_memory_that_a_commit_gives_it() {
    for (len, most) in [(60, 32_768), (2000, 2048)] {
        let (packet, actions) = (vec![0; len], Default::default());
        let out = PacketOut { in_port: OfPort(1), metadata: Match::default(), actions, packet };
        let (flags, change) = (BundleFlags::ATOMIC, Change::PacketOut(out));
        let add = Request::BundleAdd(BundleAdd { bundle: 1, flags, change });
        let (count, error) = until_refused(&Rig::new(1), |_| add.clone());
        assert_eq!(error, "OFPBFC_MSG_TOO_MANY");
        assert!((most * 9 / 10..most).contains(&count), "{count} packets of {len} bytes");
    }
}

#[test]
fn copies_of_a_deep_stack_count_as_actions() {
    for copy in ["ct(table=2),", "clone(output:2),"] {
        let rig = Rig::new(2);
        let (push, fill) = ("push:reg0[],".repeat(1000), "resubmit(,1),".repeat(8));
        rig.flows(&format!("table=1,actions={push}\ntable=2,actions=2")).unwrap();
        let sent = [10, 500].map(|copies| {
            rig.flows(&format!("ip,actions={fill}{}", copy.repeat(copies))).unwrap();
            forward(&rig, &mut rig.engine(FLOW_LIMIT), 1, &[udp(host(1, 1), host(2, 2))]).len()
        });
        assert_eq!((sent, rig.port(1).drops.get(DropReason::TranslationLimit)), ([10, 0], 1));
    }
}

#[test]
fn the_buckets_of_a_group_are_counted() {
    let rig = Rig::new(1);
    rig.groups("group_id=1,type=all").unwrap();
    let insert = |step: u32| {
        let buckets: String = (step * 2048..(step + 1) * 2048)
            .map(|id| format!(",bucket=bucket_id:{id},actions=drop"))
            .collect();
        let text = format!("insert_bucket group_id=1,command_bucket_id=last{buckets}");
        Request::Change(Change::Group(group(&text)))
    };
    assert_eq!(until_refused(&rig, insert), (65_536 / 2048, "OFPGMFC_OUT_OF_BUCKETS".into()));
}

#[test]
fn meters_and_their_bands_are_counted() {
    let rig = Rig::new(1);
    let add = |id, bands| {
        let bands = (1..=bands).map(|rate| Band { rate, burst: 0, remark: None }).collect();
        let meter = message::Meter { id: MeterId(id), flags: MeterFlags::PKTPS, bands };
        Request::MeterMod(MeterMod::Add(meter))
    };
    assert_eq!(until_refused(&rig, |n| add(n + 1, n + 1)), (8, "OFPMMFC_OUT_OF_BANDS".into()));
    assert_eq!(
        until_refused(&rig, |n| add(n + 9, 1)),
        (262_144 - 8, "OFPMMFC_OUT_OF_METERS".into())
    );
}

#[test]
#[ignore = "takes minutes without --release, which is how .ci/run runs it"]
fn groups_and_flows_are_counted() {
    let GroupMod::Add(empty) = group("group_id=0,type=all") else { panic!("it adds") };
    let add = |id| GroupMod::Add(message::Group { id: GroupId(id), ..empty.clone() });
    let refusal = until_refused(&Rig::new(1), |id| Request::Change(Change::Group(add(id))));
    assert_eq!(refusal, (1_000_000, "OFPGMFC_OUT_OF_GROUPS".into()));
    let add = |n| Request::Change(flow(&format!("reg0={n},actions=drop")));
    assert_eq!(until_refused(&Rig::new(1), add), (1_000_000, "OFPFMFC_TABLE_FULL".into()));
}

#[test]
fn many_events_wait_only_for_a_controller_that_reads() {
    let rig = Rig::new(1);
    let options =
        SessionOptions { kind: SessionKind::Primary, probe_interval: None, async_messages: true };
    let [mut reader, mut deaf] = [(); 2].map(|()| {
        let mut session = Session::new(
            Arc::clone(&rig.switch),
            "br0",
            vswitch_ofproto::history::Author("a test".into()),
            options,
            || {},
        )
        .unwrap();
        let mut hello = Vec::new();
        message::encode_hello([Version::V15].into_iter().collect(), Xid(0), &mut hello);
        session.handle_bytes(&hello);
        session.poll().unwrap();
        session
    });
    let (mut requests, codec) = (Vec::new(), Codec::new(Version::V15));
    let flows = (0..70_000).map(|n| format!("send_flow_rem,reg0={n},actions=drop"));
    for change in flows.chain(["delete".into()]) {
        codec.encode_request(Xid(1), &Request::Change(flow(&change)), &mut requests).unwrap();
    }
    reader.handle_bytes(&requests);
    reader.consume(reader.output().len());
    while reader.output().is_empty() {
        reader.poll().unwrap();
    }
    while deaf.deadline().is_none() && deaf.output().len() < 1 << 18 {
        deaf.poll().unwrap();
    }
    std::thread::sleep(deaf.deadline().unwrap() - rig.switch.dataplane().clock.real());
    assert!(matches!(deaf.poll(), Err(SessionError::Overflowed)));
    reader.consume(1);
    reader.poll().unwrap();
}
