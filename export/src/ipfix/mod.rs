//! IPFIX (RFC 7011): flows, as estimated from samples.
//!
//! Every message has the template of its records, so a collector that starts late, or loses a datagram, can
//! read the next one.

mod fields;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::BufMut;
use parking_lot::Mutex;
use vswitch_packet::key::{self, eth_type};
use vswitch_packet::{Packet, Time};

use self::fields::Fields;
use crate::cache::{FlowCache, Limits, MAX_FLOWS, Record, Totals};
use crate::{Counts, Exporter, Occasion, Passage, batches};

const VERSION: u16 = 10;
const TEMPLATE_SET: u16 = 2;
/// Those of the message, of its two sets and of the template.
const HEADERS_LEN: usize = 16 + 4 + 4 + 4;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spec {
    pub targets: Vec<SocketAddr>,
    /// One packet in so many. This and the next four are for a bridge's own exporter.
    pub sampling: u32,
    pub domain: u32,
    pub point: u32,
    pub samples_input: bool,
    pub samples_output: bool,
    pub describes_tunnels: bool,
    /// With either of these at zero, each sample is a record.
    pub active_timeout: Duration,
    pub max_flows: usize,
    pub virtual_id: Option<String>,
}

/// Where, and how rarely, packets are sampled.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub domain: u32,
    pub point: u32,
    pub is_egress: bool,
    /// How many packets each sample stands for.
    pub weight: f64,
}

/// For `ovs-ofctl dump-ipfix-bridge` and `dump-ipfix-flow`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    pub current_flows: u64,
    pub samples: u64,
    pub ipv4_samples: u64,
    pub ipv6_samples: u64,
}

/// An observation domain, and what tells a flow from the others in it.
type Key = (u32, Fields);

pub struct Ipfix {
    pub spec: Spec,
    state: Mutex<(FlowCache<Key>, Statistics)>,
    /// How many records each domain has had.
    sequences: Mutex<HashMap<u32, u32>>,
    counts: Counts,
}

impl Ipfix {
    pub fn new(spec: Spec) -> Self {
        let flows = if spec.active_timeout.is_zero() { 0 } else { spec.max_flows };
        let cache = FlowCache::new(Limits { flows, idle: None, active: Some(spec.active_timeout) });
        let (statistics, sequences, counts) = Default::default();
        Self { spec, state: Mutex::new((cache, statistics)), sequences, counts }
    }

    pub fn sample(&self, packet: &Packet, passage: &Passage, probe: Probe, now: Time) {
        let scaled = |count: usize| (count as f64 * probe.weight).round() as u64;
        let ip_len =
            packet.l4_offset().zip(packet.l3_offset()).map(|(l4, l3)| l4 - l3 + packet.l4().len());
        let totals = Totals {
            packets: scaled(1),
            bytes: scaled(packet.frame_len()),
            ip_bytes: scaled(ip_len.unwrap_or(0)),
            tcp_flags: packet.key.get(key::TCP_FLAGS) as u16,
            first: now,
            last: now,
        };
        let fields = Fields::of(packet, passage, probe, &self.spec);
        let ((flows, statistics), kind) =
            (&mut *self.state.lock(), packet.key.get(key::ETH_TYPE) as u16);
        statistics.samples += 1;
        statistics.ipv4_samples += u64::from(kind == eth_type::IPV4);
        statistics.ipv6_samples += u64::from(kind == eth_type::IPV6);
        flows.add((probe.domain, fields), totals, &self.counts);
    }

    pub fn statistics(&self) -> Statistics {
        let (flows, statistics) = &*self.state.lock();
        Statistics { current_flows: flows.len() as u64, ..*statistics }
    }

    /// `records` have one domain and one template.
    fn message(&self, records: &[(u32, Fields)], occasion: &Occasion) -> Vec<u8> {
        let ((domain, first), mut sequences) = (&records[0], self.sequences.lock());
        if sequences.len() >= MAX_FLOWS {
            sequences.clear();
        }
        let (sequence, mut out) = (sequences.entry(*domain).or_default(), Vec::new());
        put_sized(&mut out, VERSION, |out| {
            [occasion.date.as_secs() as u32, *sequence, *domain]
                .into_iter()
                .for_each(|it| out.put_u32(it));
            put_sized(out, TEMPLATE_SET, |out| first.put_template(out));
            put_sized(out, first.template_id(), |out| {
                records.iter().for_each(|(_, fields)| out.put_slice(&fields.values));
            });
        });
        *sequence = sequence.wrapping_add(records.len() as u32);
        out
    }
}

impl Exporter for Ipfix {
    fn targets(&self) -> &[SocketAddr] {
        &self.spec.targets
    }

    fn take_datagrams(&self, occasion: &Occasion) -> Vec<Vec<u8>> {
        let ended = self.state.lock().0.take_ended(occasion, &self.counts);
        let complete = |((domain, fields), totals, end): Record<Key>| {
            (domain, fields.with(totals, end, occasion))
        };
        let mut records: Vec<_> = ended.into_iter().map(complete).collect();
        let kind = |(domain, fields): &Key| (*domain, fields.template_id());
        records.sort_by_key(kind);
        let kinds = records.chunk_by(|one, other| kind(one) == kind(other));
        let messages = kinds.flat_map(|records| {
            batches(records, HEADERS_LEN + records[0].1.template_len(), |record| {
                record.1.values.len()
            })
        });
        messages.map(|records| self.message(records, occasion)).collect()
    }

    fn counts(&self) -> &Counts {
        &self.counts
    }
}

/// A message and a set both start with a number and their length.
fn put_sized(out: &mut Vec<u8>, number: u16, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_u32(u32::from(number) << 16);
    body(out);
    let len = (out.len() - start) as u16;
    out[start + 2..start + 4].copy_from_slice(&len.to_be_bytes());
}
