//! A copy of each connection in memory that outlives the process.
//!
//! A cell's record is written under the cell's lock, before the packet that changed it goes on. The
//! process may be killed between any two stores, so what can change has two places. The one that is not
//! in use is filled, and then one store of the head makes it count. Expiry is left out, since every
//! packet moves it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::entry::{Entry, Role, Side};
use crate::packed::PackedU128;
use crate::tcp::{Scale, Tcp, TcpState};
use crate::tuple::{Direction, Tuple};
use crate::{Helper, Zone};

pub const WORDS: usize = 16;
const TUPLES: std::ops::Range<usize> = 1..10;
const PLACES: [std::ops::Range<usize>; 2] = [10..13, 13..16];

/// The head's bits. Above them are the protocol at bit 8, the zone at 16 and the checksum at 32.
const IS_IN_USE: u64 = 1;
const USES_SECOND_PLACE: u64 = 2;
const IS_IPV6: u64 = 4;

/// Zeroed memory for records.
pub trait RecordMemory: Send + Sync {
    /// It may grow between calls, and never shrinks.
    fn words(&self) -> &[AtomicU64];
}

#[inline]
pub fn write(record: &[AtomicU64; WORDS], entry: &Entry) {
    let (old_head, original) = (record[0].load(Relaxed), entry.original());
    let (tuples, state) = (tuple_words(&entry.tuples), state_words(entry));
    let store = |words: &[AtomicU64], values: &[u64]| {
        words.iter().zip(values).for_each(|(word, &value)| word.store(value, Relaxed));
    };
    if old_head == 0 {
        store(&record[TUPLES], &tuples);
    }
    let place = old_head & (IS_IN_USE | USES_SECOND_PLACE) == IS_IN_USE;
    store(&record[PLACES[usize::from(place)].clone()], &state);
    let head = IS_IN_USE
        | (u64::from(place) * USES_SECOND_PLACE)
        | (u64::from(original.ipv6()) * IS_IPV6)
        | u64::from(original.protocol()) << 8
        | u64::from(original.zone().0) << 16;
    record[0].store(sealed(head, &tuples, &state), Release);
}

#[inline]
pub fn erase(record: &[AtomicU64; WORDS]) {
    record[0].store(0, Release);
}

/// The error completes "the connection has". The result has no expiry yet.
pub fn read(record: &[u64; WORDS]) -> Result<Option<Entry>, &'static str> {
    let head = record[0];
    if head == 0 {
        return Ok(None);
    }
    let place = PLACES[usize::from(head & USES_SECOND_PLACE != 0)].clone();
    let (tuples, state) = (&record[TUPLES], &record[place]);
    if head != sealed(head as u32 as u64, tuples, state) {
        return Err("a wrong checksum");
    }
    let (zone, protocol) = (Zone((head >> 16) as u16), (head >> 8) as u8);
    let tuple = |addresses: &[u64], ports: u64| {
        let (src, dst) = (joined(&addresses[..2]), joined(&addresses[2..]));
        Tuple::new(zone, head & IS_IPV6 != 0, protocol, src, dst)
            .with_ports((ports >> 16) as u16, ports as u16)
    };
    let bits = |from: u32, count: u32| (state[2] >> from) as usize % (1 << count);
    let tcp_state = |from| TcpState::ALL.get(bits(from, 3)).copied().ok_or("an unknown TCP state");
    let mut entry = Entry {
        tuples: [tuple(&tuples[..4], tuples[8]), tuple(&tuples[4..8], tuples[8] >> 32)],
        label: joined(state),
        mark: state[2] as u32,
        expires: Default::default(),
        nat: [None, Some(Side::Source), Some(Side::Destination), None][bits(32, 2)],
        replied: bits(34, 1) != 0,
        tcp: Tcp {
            states: [tcp_state(36)?, tcp_state(39)?],
            scales: [42, 46].map(|from| Scale(bits(from, 4) as u8)),
            stray_syn: [None, Some(Direction::Original), Some(Direction::Reply), None][bits(50, 2)],
        },
        until_stream: 0,
        extra: None,
    };
    let roles =
        [Helper::Ftp, Helper::Tftp].into_iter().filter_map(|it| Role::control(it, protocol));
    roles.filter(|_| bits(35, 1) != 0).for_each(|role| entry.set_role(role));
    Ok(Some(entry))
}

#[inline]
fn tuple_words([original, reply]: &[Tuple; 2]) -> [u64; 9] {
    let ports = |tuple: &Tuple| u64::from(tuple.src_port()) << 16 | u64::from(tuple.dst_port());
    let [[a, b], [c, d], [e, f], [g, h]] =
        [original.src, original.dst, reply.src, reply.dst].map(halves);
    [a, b, c, d, e, f, g, h, ports(original) | ports(reply) << 32]
}

#[inline]
fn state_words(entry: &Entry) -> [u64; 3] {
    let ([low, high], Tcp { states, scales, stray_syn }) = (halves(entry.label), entry.tcp);
    let state = u64::from(entry.mark)
        | entry.nat.map_or(0, |side| side as u64 + 1) << 32
        | u64::from(entry.replied) << 34
        | u64::from(matches!(entry.role(), Some(Role::Control(_)))) << 35
        | (states[0] as u64) << 36
        | (states[1] as u64) << 39
        | u64::from(scales[0].0) << 42
        | u64::from(scales[1].0) << 46
        | stray_syn.map_or(0, |direction| direction as u64 + 1) << 50;
    [low, high, state]
}

/// A CRC would take as long as the rest of a commit.
#[inline]
fn sealed(head: u64, tuples: &[u64], state: &[u64]) -> u64 {
    let mix = |sum: u64, word: &u64| (sum ^ sum >> 32 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    head | tuples.iter().chain(state).chain([&0]).fold(head, mix) >> 32 << 32
}

#[inline]
fn halves(value: PackedU128) -> [u64; 2] {
    [value.get() as u64, (value.get() >> 64) as u64]
}

fn joined(halves: &[u64]) -> PackedU128 {
    (u128::from(halves[1]) << 64 | u128::from(halves[0])).into()
}
