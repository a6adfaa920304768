//! OpenFlow messages of every version, in both directions, and what a switch does with them.
//!
//! An input chooses a version, and each of its parts is a message.

use vswitch_openflow::message::text::{parse_flow, parse_group};
use vswitch_openflow::message::{
    self, BundleAdd, BundleCommand, BundleControl, BundleFlags, Change, Codec, Event, FlowEncoding,
    FlowFilter, FormatRequest, FromSwitch, PacketInFormat, PacketOut, Reply, Request, TlvMapping,
    Versions, Xid,
};
use vswitch_openflow::{Match, Names, OfPort, Version};
use vswitch_rig::controller::{monitor_request, nicira_message, raw_message, tlv_mods};

use crate::input::{self, Choices};
use crate::testbed::{self, Testbed};
use crate::{flow_text, scenarios};

pub fn run(input: &[u8]) {
    let mut input = Choices(input);
    let mut codec = Codec::new(input.one_of(&Version::ALL));
    let messages: Vec<_> = input::parts(input.0).map(framed).collect();
    let mut is_worth_sending = false;
    for message in &messages {
        let _ = message::negotiate(Versions::all(), message);
        let _ = codec.decode_from_switch(message).map(|message| print(&message, codec.version));
        if let Ok((_, request)) = codec.decode_request(message) {
            assert_encodes_again(&codec, &request);
            if let Request::SetDialect(dialect) = request {
                codec.apply(dialect);
            }
            is_worth_sending = true;
        }
    }
    // A switch costs a hundred times what decoding does.
    if is_worth_sending {
        let testbed = Testbed::populated();
        let mut controller = testbed.connect(codec.version);
        controller.send(&messages.concat());
        testbed.exercise();
        controller.send(&[]);
    }
}

/// Gives a message its true length, unless it asks to keep its own by setting the top bit of that.
fn framed(part: &[u8]) -> Vec<u8> {
    let mut message = part.to_vec();
    if let [_, _, high, low, ..] = &mut message[..] {
        [*high, *low] = match *high & 0x80 {
            0 => (part.len() as u16).to_be_bytes(),
            _ => [*high & 0x7f, *low],
        };
    }
    message
}

/// What our client sends for a request must be accepted, and be sent the same way again.
fn assert_encodes_again(codec: &Codec, request: &Request) {
    let Some(message) = encode(codec, request) else { return };
    let (_, decoded) = codec.decode_request(&message).unwrap_or_else(|error| {
        panic!("{request:?} was encoded as {}, which is refused: {error}", hex::encode(&message))
    });
    assert_eq!(encode(codec, &decoded), Some(message), "{request:?} became {decoded:?}");
}

fn encode(codec: &Codec, request: &Request) -> Option<Vec<u8>> {
    let mut message = Vec::new();
    codec.encode_request(Xid(1), request, &mut message).ok().map(|()| message)
}

fn print(message: &FromSwitch, version: Version) -> Vec<String> {
    let names = &Names::default();
    let FromSwitch::Reply { reply, .. } = message else { return Vec::new() };
    match reply {
        Reply::Flows(flows) => {
            flows.iter().map(|own| own.display(names, true).to_string()).collect()
        }
        Reply::Groups(all) => {
            all.iter().map(|own| own.display(names, version).to_string()).collect()
        }
        Reply::PortDescs(ports) => ports.iter().map(ToString::to_string).collect(),
        _ => Vec::new(),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let lines: Vec<_> = scenarios::all().into_iter().flat_map(|scenario| scenario.lines).collect();
    let mut seeds = Vec::new();
    for (choice, version) in Version::ALL.into_iter().enumerate() {
        let generated = flow_text::generated(version);
        let lines = lines.iter().skip(choice).step_by(2 * Version::ALL.len()).chain(&generated);
        let changes = lines.filter_map(|line| change(line)).enumerate();
        let mut sessions: Vec<_> = changes.map(|(nth, own)| session(version, nth, own)).collect();
        sessions.extend(blanks(version).into_iter().map(|message| vec![message]));
        sessions.extend(answers(version).into_iter().map(|message| vec![message]));
        let sessions = sessions.iter().map(|messages| input::join(messages));
        seeds.extend(sessions.map(|messages| [vec![choice as u8], messages].concat()));
    }
    seeds
}

fn change(line: &str) -> Option<Change> {
    let names = &Names::default();
    let flow = parse_flow(line, None, names).map(Change::Flow);
    flow.or_else(|_| parse_group(line, None, names).map(Change::Group)).ok()
}

/// Makes `change` in one of the ways that a controller can, and asks for the result.
fn session(version: Version, way: usize, change: Change) -> Vec<Vec<u8>> {
    let (bundle, flags) = (1, BundleFlags::all());
    let requests = match (way % 4, change) {
        (0, Change::Flow(flow)) => {
            let (in_port, metadata, [packet, ..]) =
                (OfPort(1), Match::default(), testbed::traffic());
            let out = PacketOut { in_port, metadata, actions: flow.actions, packet };
            vec![Request::Change(Change::PacketOut(out))]
        }
        (1, change) if version > Version::V10 => vec![
            Request::BundleAdd(BundleAdd { bundle, flags, change }),
            Request::BundleControl(BundleControl { bundle, command: BundleCommand::Commit, flags }),
        ],
        (_, change @ Change::Group(_)) => vec![Request::Change(change), Request::Groups(None)],
        (_, change) => vec![Request::Change(change), Request::Flows(FlowFilter::default())],
    };
    let mut codec = Codec::new(version);
    let nxm = FormatRequest::FlowFormat(FlowEncoding::Nxm);
    let first = encode(&codec, &Request::SetDialect(nxm)).filter(|_| !way.is_multiple_of(3));
    first.iter().for_each(|_| codec.apply(nxm));
    let monitor = way.is_multiple_of(5).then(|| monitor_request(version));
    first
        .into_iter()
        .chain(monitor)
        .chain(requests.iter().filter_map(|request| encode(&codec, request)))
        .collect()
}

/// The shortest request of each type that is all zeros, or failing that, one that is refused.
fn blanks(version: Version) -> Vec<Vec<u8>> {
    let codec = Codec::new(version);
    let shortest = |make: &dyn Fn(&[u8]) -> Vec<u8>| {
        let mut candidates = (0..=72).step_by(4).map(|len| make(&vec![0; len]));
        candidates.find(|message| codec.decode_request(message).is_ok()).unwrap_or(make(&[0; 32]))
    };
    let multipart = if version == Version::V10 { 16 } else { 18 };
    let plain = (0..35).map(|kind| shortest(&|body| raw_message(version, kind, body)));
    let nicira = (10..33).map(|subtype| shortest(&|body| nicira_message(version, subtype, body)));
    let statistics = (0..18).map(|kind| {
        shortest(&|body| raw_message(version, multipart, &[&[0, kind], &[0, 0], body].concat()))
    });
    let option = TlvMapping { class: 1, kind: 2, len: 8, index: 3 };
    plain.chain(nicira).chain(statistics).chain(tlv_mods(version, &[option])).collect()
}

/// What a switch sends, and the resume of a packet that it has paused.
fn answers(version: Version) -> Vec<Vec<u8>> {
    const FLOWS: &str = "ip,hard_timeout=1,send_flow_rem,actions=controller,push:ip_src,\
        resubmit(,1),pop:ip_dst,output:3,write_actions(output:2)\ntable=1,actions=controller(pause),2";
    let (testbed, mut codec) = (Testbed::populated(), Codec::new(version));
    let mut controller = testbed.connect(version);
    testbed.flows(FLOWS).expect("sound flows");
    let dialect = FormatRequest::PacketInFormat(PacketInFormat::Nxt2);
    let first = [Request::SetDialect(dialect), Request::Flows(FlowFilter::default())];
    let requests = first.iter().filter_map(|request| encode(&codec, request)).collect::<Vec<_>>();
    let mut heard = controller.send(&requests.concat());
    codec.apply(dialect);
    testbed.exercise();
    heard.extend(controller.send(&blanks(version).concat()));
    let resume = |message: &Vec<u8>| match codec.decode_from_switch(message) {
        Ok(FromSwitch::Event(Event::PacketIn(paused))) => encode(&codec, &Request::Resume(paused)),
        _ => None,
    };
    let resumes: Vec<_> = heard.iter().filter_map(resume).take(2).collect();
    heard.retain(|message| message.len() < 512 && codec.decode_from_switch(message).is_ok());
    heard.dedup_by_key(|message| (message[1], message.len()));
    [heard, resumes].concat()
}
