//! NetFlow version 5: every IPv4 flow, with exact counts.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::BufMut;
use parking_lot::Mutex;
use vswitch_packet::Time;

use crate::cache::{FlowCache, Limits, MAX_FLOWS, Totals};
use crate::{Counts, Exporter, Occasion, Output, Passage, uptime};

const VERSION: u16 = 5;
/// The protocol allows 30, which would make a longer datagram than the other exporters send.
const RECORDS_PER_DATAGRAM: usize = 28;
/// As long as OVS keeps an idle flow in its datapath.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// OVS's numbers for outputs that are not one port.
const FLOODED: u16 = 0xfffd;
const DROPPED: u16 = 0xffff;
/// With `adds_id_to_interface`, the engine has the bits above these.
const PORT_BITS: u32 = 9;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub targets: Vec<SocketAddr>,
    pub engine_type: u8,
    pub engine_id: u8,
    pub adds_id_to_interface: bool,
    pub active_timeout: Option<Duration>,
}

/// For ICMP, the destination port has the type and the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    pub addresses: [u32; 2],
    pub ports: [u16; 2],
    pub protocol: u8,
    pub tos: u8,
}

/// The packets of a flow since it was last counted.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub packets: u64,
    pub bytes: u64,
    pub tcp_flags: u16,
    pub last: Time,
}

/// A flow with its input and output.
type Key = (Flow, [u16; 2]);

pub struct Netflow {
    pub spec: Spec,
    flows: Mutex<FlowCache<Key>>,
    /// How many records have been sent.
    sequence: Mutex<u32>,
    counts: Counts,
}

impl Netflow {
    pub fn new(spec: Spec) -> Self {
        let limits =
            Limits { flows: MAX_FLOWS, idle: Some(IDLE_TIMEOUT), active: spec.active_timeout };
        Self {
            spec,
            flows: FlowCache::new(limits).into(),
            sequence: 0.into(),
            counts: Counts::default(),
        }
    }

    pub fn count(&self, flow: Flow, passage: &Passage, traffic: Traffic) {
        let output = match &passage.output {
            Output::One(link) => link.port,
            Output::Several(_) => FLOODED,
            Output::Dropped => DROPPED,
            Output::Unknown => 0,
        };
        let Traffic { packets, bytes, tcp_flags, last } = traffic;
        let totals = Totals { packets, bytes, ip_bytes: 0, tcp_flags, first: last, last };
        self.flows.lock().add((flow, [passage.input.port, output]), totals, &self.counts);
    }

    fn put_record(&self, (flow, links): Key, totals: Totals, out: &mut Vec<u8>) {
        let engine = u16::from(self.spec.engine_id) << PORT_BITS;
        let with_engine = |port| engine | port & ((1 << PORT_BITS) - 1);
        flow.addresses.into_iter().chain([0]).for_each(|address| out.put_u32(address));
        let links = if self.spec.adds_id_to_interface { links.map(with_engine) } else { links };
        links.into_iter().for_each(|link| out.put_u16(link));
        let numbers =
            [totals.packets as u32, totals.bytes as u32, uptime(totals.first), uptime(totals.last)];
        numbers.into_iter().for_each(|number| out.put_u32(number));
        flow.ports.into_iter().for_each(|port| out.put_u16(port));
        out.put_slice(&[0, totals.tcp_flags as u8, flow.protocol, flow.tos]);
        // The autonomous systems and prefix lengths, of which a switch knows nothing.
        out.put_bytes(0, 8);
    }
}

/// Parts of `whole` whose counts fit in 32 bits.
fn parts(whole: Totals) -> impl Iterator<Item = Totals> {
    let count = whole.bytes.max(whole.packets).div_ceil(u32::MAX.into()).max(1);
    let share = move |total: u64, index| total / count + u64::from(index < total % count);
    (0..count).map(move |at| Totals {
        packets: share(whole.packets, at),
        bytes: share(whole.bytes, at),
        ..whole
    })
}

impl Exporter for Netflow {
    fn targets(&self) -> &[SocketAddr] {
        &self.spec.targets
    }

    fn take_datagrams(&self, occasion: &Occasion) -> Vec<Vec<u8>> {
        let ended = self.flows.lock().take_ended(occasion, &self.counts).into_iter();
        let records: Vec<_> =
            ended.flat_map(|(key, totals, _)| parts(totals).map(move |it| (key, it))).collect();
        let mut sequence = self.sequence.lock();
        let datagram = |records: &[(Key, Totals)]| {
            let (mut out, date) = (Vec::new(), occasion.date);
            [VERSION, records.len() as u16].into_iter().for_each(|number| out.put_u16(number));
            let numbers =
                [uptime(occasion.now), date.as_secs() as u32, date.subsec_nanos(), *sequence];
            numbers.into_iter().for_each(|number| out.put_u32(number));
            out.put_slice(&[self.spec.engine_type, self.spec.engine_id, 0, 0]);
            records.iter().for_each(|&(key, totals)| self.put_record(key, totals, &mut out));
            *sequence = sequence.wrapping_add(records.len() as u32);
            out
        };
        records.chunks(RECORDS_PER_DATAGRAM).map(datagram).collect()
    }

    fn counts(&self) -> &Counts {
        &self.counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_beyond_32_bits_are_split_and_add_up() {
        let (first, last, bytes) = (Time(0), Time(1), 3 * u64::from(u32::MAX) + 1);
        let parts = Vec::from_iter(parts(Totals {
            packets: 1001,
            bytes,
            ip_bytes: 0,
            tcp_flags: 0,
            first,
            last,
        }));
        assert!(parts.len() == 4 && parts.iter().all(|it| u32::try_from(it.bytes).is_ok()));
        let sum = |count: fn(&Totals) -> u64| parts.iter().map(count).sum::<u64>();
        assert_eq!((sum(|it| it.packets), sum(|it| it.bytes)), (1001, bytes));
    }
}
