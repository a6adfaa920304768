//! Replies that do not fit in one message.

use vswitch_openflow::message::*;
use vswitch_openflow::{Action, ErrorCode, OfPort, Version};

use crate::samples::*;

/// The parts of a reply, all but the last of which must promise more.
fn parts(codec: &Codec, mut stream: &[u8]) -> Vec<Reply> {
    let mut parts = Vec::new();
    while !stream.is_empty() {
        let message = frame(stream).unwrap().unwrap();
        stream = &stream[message.len()..];
        let Ok(FromSwitch::Reply { reply, more }) = codec.decode_from_switch(message) else {
            panic!()
        };
        assert_eq!((Xid::of(message), more), (XID, !stream.is_empty()));
        parts.push(reply);
    }
    parts
}

#[test]
fn a_dump_in_slices_leaves_out_only_what_can_never_fit() {
    let small = flow("tcp,actions=output:1");
    let huge = FlowStats { actions: vec![Action::output(OfPort(1)); 9000].into(), ..small.clone() };
    let numbered = |priority| FlowStats { priority, ..small.clone() };
    for codec in Version::ALL.map(Codec::new) {
        let (to, _) =
            codec.decode_request(&encode(&codec, &Request::Flows(FlowFilter::default()))).unwrap();
        let mut out = Vec::new();
        assert_eq!(codec.encode_flows(to, (0..1500).map(numbered), true, &mut out), 0);
        let rest = [huge.clone()].into_iter().chain((1500..3000).map(numbered));
        assert_eq!(codec.encode_flows(to, rest, false, &mut out), 1);
        let flows = |part| if let Reply::Flows(flows) = part { flows } else { panic!() };
        assert!(
            parts(&codec, &out).into_iter().flat_map(flows).map(|flow| flow.priority).eq(0..3000)
        );
    }
}

#[test]
fn a_large_group_is_repeated_with_the_rest_of_its_buckets() {
    let large = group(&format!(
        "group_id=1,type=select,selection_method=dp_hash{}",
        ",bucket=output:1".repeat(5000)
    ));
    for codec in Version::ALL.map(Codec::new) {
        let sent = answer(
            &codec,
            &encode(&codec, &Request::Groups(None)),
            &Reply::Groups(vec![large.clone()]),
        );
        let groups = |part| if let Reply::Groups(groups) = part { groups } else { panic!() };
        let pieces: Vec<_> = parts(&codec, &sent).into_iter().flat_map(groups).collect();
        assert!(pieces.len() > 1 && pieces.iter().all(|piece| piece.id == large.id));
        assert_eq!(pieces.iter().map(|piece| piece.buckets.len()).sum::<usize>(), 5000);
    }
}

#[test]
fn all_tables_fit_one_message_in_openflow_15() {
    let (codec, request) = (Codec::new(Version::V15), Request::TableFeatures(Default::default()));
    let reply = Reply::TableFeatures((0..TABLE_COUNT).map(table).collect());
    assert_eq!(parts(&codec, &answer(&codec, &encode(&codec, &request), &reply)), [reply]);
}

#[test]
fn what_is_too_long_never_corrupts_the_stream() {
    let (codec, mut out) = (Codec::new(Version::V13), vec![0xaa]);
    let jumbo = Event::PacketIn(PacketIn { packet: vec![0; MAX_LEN], ..packet_in() });
    assert!(codec.encode_event(&jumbo, &mut out).is_err());
    assert_eq!(out, [0xaa]);

    let longest = encode(&codec, &Request::Echo(vec![1; MAX_LEN - 8]));
    codec.encode_error(ErrorCode::OFPBRC_EPERM, &longest, &mut out);
    assert_eq!(frame(&out[1..]).unwrap().map(<[u8]>::len), Some(out.len() - 1));
    assert_eq!(out[13..], longest[..MAX_LEN - 12]);
}
