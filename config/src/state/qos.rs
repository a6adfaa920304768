//! Limits on what an interface receives, and on what a port sends.

use std::collections::BTreeMap;

use vswitch_ovsdb::{Database, Row};

use super::Reader;
use crate::keyword::QosType;

const BURST_KBITS: u64 = 8000;
const BURST_KPACKETS: u64 = 16;
/// The kernel has no class for a higher one.
pub(crate) const MAX_QUEUE: u32 = 0xefff;
/// A petabit: no rate or burst overflows in the arithmetic on it.
const MAX_RATE: u64 = 1_000_000_000_000_000;

/// A token bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub per_second: u64,
    pub burst: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policing {
    pub bits: Option<Limit>,
    pub packets: Option<Limit>,
}

impl Policing {
    pub(super) fn read(row: &mut Reader) -> Self {
        let mut limit = |rate, burst, least_default| {
            let mut thousands = |column| row.number::<u64>(column).filter(|&it| it > 0);
            let (rate, burst) = (thousands(rate), thousands(burst));
            let units = |thousands: u64| thousands.saturating_mul(1000).min(MAX_RATE);
            let per_second = units(rate?);
            // A TCP sender that is policed pauses for 200 ms or twice that, and the bucket must hold what it has missed.
            let burst = burst.map_or(units(least_default).max(per_second / 2), units);
            Some(Limit { per_second, burst })
        };
        Self {
            bits: limit("ingress_policing_rate", "ingress_policing_burst", BURST_KBITS),
            packets: limit(
                "ingress_policing_kpkts_rate",
                "ingress_policing_kpkts_burst",
                BURST_KPACKETS,
            ),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Qos {
    pub discipline: Discipline,
    pub queues: BTreeMap<u32, Queue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discipline {
    /// The device keeps the one that it has.
    Untouched,
    /// In bits a second; by default the link's speed.
    Htb { max_rate: Option<u64> },
    /// In bytes, without the Ethernet header.
    Policer(Limit),
}

/// Rates are in bits a second, and the burst is in bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queue {
    pub dscp: Option<u8>,
    pub min_rate: Option<u64>,
    pub max_rate: Option<u64>,
    pub burst: Option<u64>,
    /// The lowest is the first to get spare bandwidth.
    pub priority: u32,
}

impl Qos {
    pub(super) fn read(db: &Database, qos: &Row, port: &mut Reader) -> Self {
        let mut row = Reader::new(db, qos);
        let [max_rate, cir, cbs] = ["max-rate", "cir", "cbs"].map(|key| amount(&mut row, key));
        let kind = row.text("type");
        let discipline = match (kind.parse(), cir.zip(cbs)) {
            _ if kind.is_empty() => Ok(Discipline::Untouched),
            (Ok(QosType::Noop), _) => Ok(Discipline::Untouched),
            (Ok(QosType::Htb), _) => Ok(Discipline::Htb { max_rate }),
            (Ok(QosType::Policer), Some((per_second, burst))) => {
                Ok(Discipline::Policer(Limit { per_second, burst }))
            }
            (Ok(QosType::Policer), None) => {
                Err(format!("type={kind} needs other_config:cir and cbs"))
            }
            (Err(expected), _) => Err(format!("type={kind:?} is not supported: {expected}")),
        };
        let limits_nothing = |why| row.report(format!("{why}; nothing is limited"));
        let discipline = discipline.map_err(limits_nothing).unwrap_or(Discipline::Untouched);

        let mut queues = BTreeMap::new();
        for (number, queue) in row.numbers::<u32>("queues").into_iter().zip(row.children("queues"))
        {
            let mut own = Reader::new(db, queue);
            match number {
                ..=MAX_QUEUE => drop(queues.insert(number, Queue::read(&mut own))),
                _ => own.report(format!("its number is above {MAX_QUEUE}")),
            }
            row.adopt(&format!("queue {number}"), own);
        }
        port.adopt("qos", row);
        Self { discipline, queues }
    }
}

impl Queue {
    fn read(row: &mut Reader) -> Self {
        Self {
            dscp: row.number("dscp"),
            min_rate: amount(row, "min-rate"),
            max_rate: amount(row, "max-rate"),
            burst: amount(row, "burst"),
            priority: row.other_number("priority", 0..=u32::MAX).unwrap_or(0),
        }
    }
}

/// Zero is the same as none.
fn amount(row: &mut Reader, key: &'static str) -> Option<u64> {
    row.other_number(key, 0..=u64::MAX).filter(|&it| it > 0).map(|it| it.min(MAX_RATE))
}
