//! The cost of tracking a TCP packet, in batches and with prefetching, as a poll thread does it.
//!
//! Packets are addressed through their keys, and their checksums count as verified, so that
//! nothing but tracking and translation is timed. Times are for one packet of an
//! established connection, and for a million new connections.

use std::hint::black_box;
use std::ops::Range;
use std::time::{Duration, Instant};

use criterion::{
    BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use dashmap::DashMap;
use etherparse::PacketBuilder;
use vswitch_conntrack::{
    ConnectionHint, Conntrack, Nat, NatRange, Request, probably_same_connection, untrack,
};
use vswitch_packet::key::{self, CtState};
use vswitch_packet::{Checksum, Packet, Pool, Time, VlanLimit};

const BATCH: usize = 32;
/// Not 0, which is the switch itself and is exempt from the share of each port.
const INPUT_PORT: u32 = 1;
const TABLE_SIZES: [u32; 3] = [1, 10_000, 1_000_000];
const FIRST_CLIENT: u32 = 0x0b00_0000;
const SERVER: [u8; 4] = [10, 0, 0, 2];
const CLIENT_PORT: u16 = 4000;
const NEW_CONNECTIONS: u32 = 1_000_000;

/// Packets between numbered clients and their servers.
struct Traffic {
    packets: [Box<Packet>; BATCH],
    /// Gives a packet the tuple of a client's connection.
    address: fn(&mut Packet, u32),
}

impl Traffic {
    fn new(address: fn(&mut Packet, u32)) -> Self {
        let mut frame = Vec::new();
        let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([0; 4], SERVER, 64);
        ip.tcp(CLIENT_PORT, 80, 1, 1000).ack(1).write(&mut frame, &[]).unwrap();
        let packets = [(); BATCH].map(|()| {
            let mut packet = Pool::default().copy_in(&frame);
            packet.extract(VlanLimit::One);
            packet.offload.checksum = Checksum::Verified;
            packet
        });
        Self { packets, address }
    }

    /// Sends a packet for each client, and checks that all come out with the flags of `expected`.
    fn send(
        &mut self,
        ct: &Conntrack,
        request: &Request,
        mut clients: impl Iterator<Item = u32>,
        expected: CtState,
    ) {
        let (mut hints, mut guesses) = ([None; BATCH], [None; BATCH]);
        let mut guess = ConnectionHint::default();
        loop {
            let mut len = 0;
            for (packet, client) in self.packets.iter_mut().zip(&mut clients) {
                untrack(packet);
                (self.address)(packet, client);
                len += 1;
            }
            // As in the engine, a train of packets of one connection shares its first one's guess.
            let mut previous: Option<&Packet> = None;
            for (hint, packet) in hints.iter_mut().zip(&self.packets[..len]) {
                let is_in_train =
                    previous.replace(packet).is_some_and(|it| probably_same_connection(it, packet));
                *hint = (!is_in_train).then(|| ct.prefetch_bucket(packet, request.zone));
            }
            for (guess, hint) in guesses.iter_mut().zip(&hints[..len]) {
                *guess = hint.map(|hint| ct.guess_connection(hint));
            }
            for (packet, own_guess) in self.packets[..len].iter_mut().zip(&guesses) {
                guess = own_guess.unwrap_or(guess);
                ct.execute_from(INPUT_PORT, packet, request, guess, Time(0)).unwrap();
                let state = CtState::from_bits_retain(packet.key.get(key::CT_STATE) as u8);
                assert!(state.contains(expected));
            }
            if len < BATCH {
                return;
            }
        }
    }
}

fn set_tuple(packet: &mut Packet, (src, src_port): (u32, u16), (dst, dst_port): (u32, u16)) {
    packet.key.set(key::IPV4_SRC, src.into());
    packet.key.set(key::IPV4_DST, dst.into());
    packet.key.set(key::TP_SRC, src_port.into());
    packet.key.set(key::TP_DST, dst_port.into());
}

/// A thousand clients share each server, so that behind one address they need different ports.
fn server_of(client: u32) -> (u32, u16) {
    (u32::from_be_bytes(SERVER) + client / 1000, 80)
}

fn from_client(packet: &mut Packet, client: u32) {
    set_tuple(packet, (FIRST_CLIENT + client, CLIENT_PORT), server_of(client));
}

fn from_server(packet: &mut Packet, client: u32) {
    set_tuple(packet, server_of(client), (FIRST_CLIENT + client, CLIENT_PORT));
}

fn from_backend(packet: &mut Packet, client: u32) {
    set_tuple(packet, (u32::from_be_bytes(SERVER), 8080), (FIRST_CLIENT + client, CLIENT_PORT));
}

fn commit(nat: Option<Nat>) -> Request {
    Request { commit: true, nat, ..Request::default() }
}

fn dnat() -> Option<Nat> {
    let addresses = Some(SERVER.into()..=SERVER.into());
    Some(Nat::Destination(NatRange { addresses, ports: Some(8080..=8080), ..NatRange::default() }))
}

fn snat() -> Option<Nat> {
    let addresses = Some([192, 0, 2, 1].into()..=[192, 0, 2, 1].into());
    Some(Nat::Source(NatRange { addresses, ..NatRange::default() }))
}

/// Numbers below `count`, in an order that the processor's prefetcher cannot follow.
fn scattered(count: u32) -> impl Iterator<Item = u32> {
    let mut state = 1u64;
    std::iter::repeat_with(move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (((state >> 32) * u64::from(count)) >> 32) as u32
    })
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn established(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("conntrack/established");
    group.throughput(Throughput::Elements(1));
    let lookup = Request { nat: Some(Nat::Existing), ..Request::default() };
    let kinds =
        [("plain", None, from_server as fn(&mut Packet, u32)), ("dnat", dnat(), from_backend)];
    for (name, nat, from_far_end) in kinds {
        for count in TABLE_SIZES {
            let (ct, mut traffic) = (Conntrack::default(), Traffic::new(from_client));
            traffic.send(&ct, &commit(nat.clone()), 0..count, CtState::NEW);
            Traffic::new(from_far_end).send(&ct, &lookup, 0..count, CtState::REPLY);
            let mut clients = scattered(count);
            group.bench_function(BenchmarkId::new(name, count), |bencher| {
                bencher.iter_custom(|packets| {
                    let clients = clients.by_ref().take(packets as usize);
                    timed(|| traffic.send(&ct, &lookup, clients, CtState::ESTABLISHED))
                });
            });
        }
    }
}

/// Two addresses, and a word for the protocol, zone and ports.
type MapKey = (u128, u128, u64);

/// With its key, as large as a connection in our table.
#[derive(Default)]
struct MapEntry {
    expires: u32,
    _rest: [u32; 19],
}

const _: () = assert!(size_of::<(MapKey, MapEntry)>() == 128);

fn map_key(client: u32) -> MapKey {
    let (server, port) = server_of(client);
    ((FIRST_CLIENT + client).into(), server.into(), u64::from(CLIENT_PORT) << 16 | u64::from(port))
}

/// The least that a tracker built on `DashMap` would do for a packet: one lookup and a new expiry.
/// It has no reply tuples, TCP state or packets, and `DashMap` offers no way to prefetch.
fn dashmap_baseline(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("conntrack/dashmap");
    group.throughput(Throughput::Elements(1));
    for count in TABLE_SIZES {
        let map: DashMap<_, _, foldhash::fast::RandomState> =
            (0..count).map(|client| (map_key(client), MapEntry::default())).collect();
        let mut clients = scattered(count);
        group.bench_function(BenchmarkId::from_parameter(count), |bencher| {
            bencher.iter_custom(|packets| {
                let (clients, expires) = (clients.by_ref().take(packets as usize), black_box(1));
                timed(|| {
                    for client in clients {
                        map.get_mut(&map_key(client)).unwrap().expires = expires;
                    }
                })
            });
        });
    }
}

/// Fills an empty table, so the time includes its growth and its page faults.
fn fill(request: &Request, threads: u32) -> Duration {
    let ct = Conntrack::default();
    let open =
        |clients: Range<u32>| Traffic::new(from_client).send(&ct, request, clients, CtState::NEW);
    let share = |thread| NEW_CONNECTIONS * thread / threads;
    timed(|| {
        std::thread::scope(|scope| {
            for thread in 0..threads {
                scope.spawn(move || open(share(thread)..share(thread + 1)));
            }
        });
    })
}

fn new_connections(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("conntrack/new");
    group.throughput(Throughput::Elements(NEW_CONNECTIONS.into()));
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    let cases =
        [("plain", None, 1), ("dnat", dnat(), 1), ("snat", snat(), 1), ("two_threads", None, 2)];
    for (name, nat, threads) in cases {
        let request = commit(nat);
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|rounds| (0..rounds).map(|_| fill(&request, threads)).sum());
        });
    }
}

criterion_group!(benches, established, dashmap_baseline, new_connections);
criterion_main!(benches);
