//! sFlow version 5: the headers of some packets, and each interface's counters.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::BufMut;
use parking_lot::Mutex;
use vswitch_packet::{Packet, Time, key};

use crate::{Counts, Exporter, Link, Occasion, Output, Passage, batches, uptime};

const VERSION: u32 = 5;
const MAX_WAITING_BYTES: usize = 4 << 20;
/// With the rest of its sample, this much of a frame fits in a datagram.
const MAX_HEADER_LEN: usize = 1200;
const DATAGRAM_HEADER_LEN: usize = 40;

const FLOW_SAMPLE: u32 = 1;
const COUNTER_SAMPLE: u32 = 2;
const RAW_HEADER: u32 = 1;
const SWITCH_DATA: u32 = 1001;
const VNI_INGRESS: u32 = 1030;
const INTERFACE_COUNTERS: u32 = 1;
const OPENFLOW_PORT: u32 = 1004;
const PORT_NAME: u32 = 1005;

/// A bridge samples as a whole, so its source is a logical entity. OVS numbers those from 1000.
const BRIDGE_SOURCE: u32 = 2 << 24 | 1000;
const ETHERNET: u32 = 1;
const ETHERNET_INTERFACE: u32 = 6;
const FCS_LEN: u32 = 4;
const DISCARDED: u32 = 1 << 30 | 256;
const SEVERAL: u32 = 2 << 30;
const UNKNOWN_COUNT: u32 = u32::MAX;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub targets: Vec<SocketAddr>,
    /// One packet in so many.
    pub sampling: u32,
    pub polling: Option<Duration>,
    pub header_len: usize,
    /// By default the address that datagrams are sent from.
    pub agent: Option<IpAddr>,
    /// Tells apart the bridges of one agent.
    pub sub_agent: u16,
}

pub struct InterfaceCounters {
    pub link: Link,
    pub datapath_id: u64,
    pub bits_per_second: u64,
    pub is_admin_up: bool,
    pub has_carrier: bool,
    pub received: Traffic,
    pub sent: Traffic,
}

#[derive(Clone, Copy)]
pub struct Traffic {
    pub bytes: u64,
    pub packets: u64,
    pub dropped: u64,
    pub errors: u64,
}

pub struct Sflow {
    pub spec: Spec,
    state: Mutex<State>,
    counts: Counts,
}

#[derive(Default)]
struct State {
    waiting: Vec<Vec<u8>>,
    waiting_bytes: usize,
    flow_samples: u32,
    polls: u32,
    next_poll: Time,
    datagrams: u32,
}

impl Sflow {
    pub fn new(spec: Spec) -> Self {
        Self { spec, state: Mutex::default(), counts: Counts::default() }
    }

    pub fn sample(&self, packet: &Packet, passage: &Passage) {
        let output = match &passage.output {
            Output::Dropped => DISCARDED,
            Output::Unknown => 0,
            Output::One(link) => link.ifindex,
            Output::Several(count) => SEVERAL | count,
        };
        let (frame, mut state) = (packet.bytes(), self.state.lock());
        state.flow_samples = state.flow_samples.wrapping_add(1);
        let (number, rate, lost) =
            (state.flow_samples, self.spec.sampling, self.counts.lost.load(Relaxed));
        let source = BRIDGE_SOURCE + u32::from(self.spec.sub_agent);
        let vni = passage.input.tunnel.map(|_| packet.key.get(key::TUN_ID) as u32);
        let mut out = Vec::new();
        put_structure(&mut out, FLOW_SAMPLE, |out| {
            put_words(out, &[number, source, rate, number.wrapping_mul(rate), lost as u32]);
            put_words(out, &[passage.input.ifindex, output, 2 + u32::from(vni.is_some())]);
            put_structure(out, RAW_HEADER, |out| {
                put_words(out, &[ETHERNET, frame.len() as u32 + FCS_LEN, FCS_LEN]);
                put_opaque(
                    out,
                    &frame[..frame.len().min(self.spec.header_len).min(MAX_HEADER_LEN)],
                );
            });
            put_structure(out, SWITCH_DATA, |out| {
                for tci in [packet.key.get(key::VLAN_TCI) as u32, passage.output_tci.into()] {
                    put_words(out, &[tci & 0xfff, tci >> 13]);
                }
            });
            vni.into_iter().for_each(|vni| put_structure(out, VNI_INGRESS, |out| out.put_u32(vni)));
        });
        self.enqueue(&mut state, out);
    }

    /// Sends the interfaces' counters, if it is time to.
    pub fn poll(&self, now: Time, read: impl FnOnce() -> Vec<InterfaceCounters>) {
        let Some(interval) = self.spec.polling.filter(|_| self.state.lock().next_poll <= now)
        else {
            return;
        };
        let (interfaces, mut state) = (read(), self.state.lock());
        (state.polls, state.next_poll) = (state.polls.wrapping_add(1), now + interval);
        for interface in interfaces {
            let mut out = Vec::new();
            put_structure(&mut out, COUNTER_SAMPLE, |out| interface.put(state.polls, out));
            self.enqueue(&mut state, out);
        }
    }

    fn enqueue(&self, state: &mut State, sample: Vec<u8>) {
        if state.waiting_bytes < MAX_WAITING_BYTES {
            state.waiting_bytes += sample.len();
            state.waiting.push(sample);
        } else {
            self.counts.lost.fetch_add(1, Relaxed);
        }
    }

    fn datagram(&self, samples: &[Vec<u8>], occasion: &Occasion) -> Vec<u8> {
        let (mut out, mut state) = (Vec::from(VERSION.to_be_bytes()), self.state.lock());
        match self.spec.agent.unwrap_or(occasion.source) {
            IpAddr::V4(agent) => put_words(&mut out, &[1, agent.to_bits()]),
            IpAddr::V6(agent) => out.extend(2u32.to_be_bytes().into_iter().chain(agent.octets())),
        }
        state.datagrams = state.datagrams.wrapping_add(1);
        let sub_agent = self.spec.sub_agent.into();
        put_words(
            &mut out,
            &[sub_agent, state.datagrams, uptime(occasion.now), samples.len() as u32],
        );
        out.extend(samples.iter().flatten());
        out
    }
}

impl InterfaceCounters {
    fn put(&self, sequence: u32, out: &mut Vec<u8>) {
        const FULL_DUPLEX: u32 = 1;
        let put_traffic = |out: &mut Vec<u8>, Traffic { bytes, packets, dropped, errors }| {
            out.put_u64(bytes);
            put_words(
                out,
                &[packets as u32, UNKNOWN_COUNT, UNKNOWN_COUNT, dropped as u32, errors as u32],
            );
        };
        put_words(out, &[sequence, self.link.ifindex, 3]);
        put_structure(out, INTERFACE_COUNTERS, |out| {
            put_words(out, &[self.link.ifindex, ETHERNET_INTERFACE]);
            out.put_u64(self.bits_per_second);
            put_words(
                out,
                &[FULL_DUPLEX, u32::from(self.is_admin_up) | u32::from(self.has_carrier) << 1],
            );
            put_traffic(out, self.received);
            // Frames of unknown protocols.
            out.put_u32(UNKNOWN_COUNT);
            put_traffic(out, self.sent);
            // Whether it is promiscuous, which OVS leaves at 0 too.
            out.put_u32(0);
        });
        put_structure(out, OPENFLOW_PORT, |out| {
            out.put_u64(self.datapath_id);
            out.put_u32(self.link.port.into());
        });
        put_structure(out, PORT_NAME, |out| put_opaque(out, self.link.short_name()));
    }
}

impl Exporter for Sflow {
    fn targets(&self) -> &[SocketAddr] {
        &self.spec.targets
    }

    fn take_datagrams(&self, occasion: &Occasion) -> Vec<Vec<u8>> {
        let mut state = self.state.lock();
        let samples = std::mem::take(&mut state.waiting);
        state.waiting_bytes = 0;
        drop(state);
        self.counts.records.fetch_add(samples.len() as u64, Relaxed);
        let datagrams = batches(&samples, DATAGRAM_HEADER_LEN, Vec::len);
        datagrams.map(|samples| self.datagram(samples, occasion)).collect()
    }

    fn counts(&self) -> &Counts {
        &self.counts
    }
}

fn put_words(out: &mut Vec<u8>, words: &[u32]) {
    words.iter().for_each(|&word| out.put_u32(word));
}

fn put_opaque(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32(bytes.len() as u32);
    out.put_slice(bytes);
    out.resize(out.len().next_multiple_of(4), 0);
}

fn put_structure(out: &mut Vec<u8>, format: u32, body: impl FnOnce(&mut Vec<u8>)) {
    put_words(out, &[format, 0]);
    let start = out.len();
    body(out);
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
}
