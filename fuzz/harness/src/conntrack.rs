//! Connection tracking with reassembly, NAT and helpers.
//!
//! An input is a conversation. Each part chooses a request and a pause, and has a frame.

use std::cell::Cell;
use std::net::IpAddr;
use std::time::Duration;

use vswitch_conntrack::{Conntrack, Filter, Helper, Nat, NatRange, Reassembly, Request, Zone};
use vswitch_packet::key::{self, eth_type};
use vswitch_packet::{Checksum, Key, Packet, Pool, Time};

use crate::frames::{self, Cut, ENDS, ETHERNET_LEN, PLAIN, extracted, has_right_checksums};
use crate::input::{self, Choices};
use crate::scenarios;

const MAX_CONNECTIONS: usize = 8;
const FRAGMENT_TIMEOUT: Duration = Duration::from_secs(60);
const COMMIT: u8 = 1;
const ANSWER: u8 = 2;

pub fn run(input: &[u8]) {
    thread_local! {
        /// Making a tracker costs twenty times what a conversation does, so one is emptied instead.
        static TRACKER: (Conntrack, Cell<Time>) = (Conntrack::new(MAX_CONNECTIONS), Cell::default());
    }
    TRACKER.with(|(conntrack, clock)| {
        conntrack.flush(&Filter::default());
        let start = clock.get() + FRAGMENT_TIMEOUT;
        conntrack.sweep(start);
        clock.set(converse(conntrack, input::parts(input), start));
        assert!(conntrack.len(clock.get()) <= MAX_CONNECTIONS);
    });
}

/// Returns the time at the end.
pub(crate) fn converse<'a>(
    conntrack: &Conntrack,
    parts: impl Iterator<Item = &'a [u8]>,
    mut now: Time,
) -> Time {
    let (pool, mut last) = (&mut Pool::default(), Key::ZERO);
    for mut part in parts.map(Choices) {
        let [commit, is_answer, force, zone, check_sequence] = part.flags();
        let (nat, helper, pause) = (part.byte(), part.byte(), part.byte());
        let mut packet = frames::receive(part);
        if is_answer {
            turn_round(&mut packet, &last);
        }
        let helper = [None, Some(Helper::Ftp), Some(Helper::Tftp)][usize::from(helper) % 3];
        let (zone, nat) = (Zone(zone.into()), translation(nat, &packet));
        let request = Request { zone, commit, force, nat, helper, ..Request::default() };
        conntrack.set_tcp_sequence_check(check_sequence);
        now = now + Duration::from_secs(pause.into());
        last = track(conntrack, packet, &request, pool, now).unwrap_or(last);
    }
    conntrack.sweep(now);
    conntrack.dump(None, now).iter().for_each(|connection| _ = connection.to_string());
    now
}

/// Returns the key that the packet leaves with, if it does.
fn track(
    conntrack: &Conntrack,
    mut packet: Box<Packet>,
    request: &Request,
    pool: &mut Pool,
    now: Time,
) -> Option<Key> {
    let is_fragment = packet.key.get(key::IP_FRAG) != 0;
    if is_fragment {
        let Reassembly::Whole(whole) = conntrack.reassemble(packet, request.zone, 1, pool, now)
        else {
            return None;
        };
        packet = whole;
    }
    let is_complete = !matches!(packet.offload.checksum, Checksum::Partial { .. });
    let was_right = is_complete && has_right_checksums(&packet);
    conntrack.execute(&mut packet, request, now).ok()?;
    frames::assert_key_is_fresh(&packet);
    let is_right = || {
        let mut sent = Pool::default().duplicate(&packet);
        sent.finish_checksum();
        has_right_checksums(&sent)
    };
    assert!(!was_right || is_right(), "tracking spoiled a checksum");
    if is_fragment {
        frames::pieces(&packet, Cut::Fragments);
    }
    Some(packet.key)
}

/// Addresses `packet` to the sender of `last`, which the fuzzer cannot guess after a translation.
fn turn_round(packet: &mut Packet, last: &Key) {
    let mut pairs = vec![[key::IPV4_SRC, key::IPV4_DST], [key::IPV6_SRC, key::IPV6_DST]];
    if packet.key.get(key::IP_PROTO) == last.get(key::IP_PROTO) {
        pairs.push([key::TP_SRC, key::TP_DST]);
    }
    for [source, destination] in pairs {
        packet.set(source, last.get(destination));
        packet.set(destination, last.get(source));
    }
}

fn translation(choice: u8, packet: &Packet) -> Option<Nat> {
    let is_ipv4 = packet.key.get(key::ETH_TYPE) == eth_type::IPV4.into();
    let address = if is_ipv4 { "192.168.100.200" } else { "2001:db8:1234::5678" };
    let address: IpAddr = address.parse().expect("an address");
    let ports = (choice & 4 != 0).then_some(9..=10);
    let range = NatRange { addresses: Some(address..=address), ports, ..NatRange::default() };
    match choice % 4 {
        0 => None,
        1 => Some(Nat::Existing),
        2 => Some(Nat::Source(range)),
        _ => Some(Nat::Destination(range)),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let commands = [
        ("PORT 10,0,0,1,4,1\r\n", "227 Entering Passive Mode (10,0,0,2,4,1)\r\n"),
        ("EPRT |2|fd00::1|1025|\r\n", "229 Entering Extended Passive Mode (|||1025|)\r\n"),
    ];
    let mut conversations = Vec::new();
    for (ends, (command, reply)) in ENDS.into_iter().zip(commands) {
        conversations.extend([ftp(ends, command, reply), error(ends), fragments(ends)]);
    }
    conversations.extend(scenarios::frames().into_iter().map(|frame| vec![frame; 2]));
    let mut seeds = Vec::new();
    for (number, frames) in conversations.iter().enumerate() {
        let is_fragment = |frame: &[u8]| extracted(frame).key.get(key::IP_FRAG) != 0;
        let nats = if frames.len() > 2 { vec![2, 7] } else { vec![number as u8 % 8] };
        seeds.extend(nats.into_iter().map(|nat| {
            let part = |(index, frame): (usize, &Vec<u8>)| {
                let flags = if index == 0 || is_fragment(frame) { COMMIT } else { ANSWER };
                let helper = if frames.len() > 2 { 1 } else { number as u8 };
                [&[flags, nat, helper, 0][..], &PLAIN, frame].concat()
            };
            input::join(&frames.iter().enumerate().map(part).collect::<Vec<_>>())
        }));
    }
    seeds
}

/// The two ends take turns.
fn ftp(ends: [&str; 2], command: &str, reply: &str) -> Vec<Vec<u8>> {
    let (mut next, mut frames) = ([100, 500], Vec::new());
    let turns = [("S", ""), ("S.", ""), (".", command), (".", reply), ("F.", ""), ("F.", "")];
    for (flags, text) in turns {
        frames.push(frames::tcp(ends, flags, next, text.as_bytes()));
        next = [next[1], next[0] + text.len() as u32 + u32::from(flags != ".")];
    }
    frames
}

/// A SYN, and "time exceeded" that quotes it.
fn error(ends: [&str; 2]) -> Vec<Vec<u8>> {
    let syn = frames::tcp(ends, "S", [100, 0], &[]);
    let l4 = extracted(&syn).l4_offset().expect("it is IP");
    let (protocol_at, protocol, kind) =
        if l4 == ETHERNET_LEN + 20 { (9, 1, 11) } else { (6, 58, 3) };
    let mut error = [&syn[..l4], &[kind, 0, 0, 0, 0, 0, 0, 0], &syn[ETHERNET_LEN..]].concat();
    error[ETHERNET_LEN + protocol_at] = protocol;
    vec![syn, error]
}

fn fragments(ends: [&str; 2]) -> Vec<Vec<u8>> {
    let mut whole = extracted(&frames::tcp(ends, ".", [1, 1], &[7; 100]));
    whole.fragment_size = 80;
    frames::pieces(&whole, Cut::Fragments).iter().map(|piece| piece.bytes().to_vec()).collect()
}
