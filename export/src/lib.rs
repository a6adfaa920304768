//! Telling collectors about traffic, in sFlow, NetFlow and IPFIX.
//!
//! An exporter owns no socket, thread or clock. Poll threads give it what they have seen, which it keeps up to
//! a limit, and one other thread takes that out as datagrams.

mod cache;
pub mod ipfix;
pub mod netflow;
mod observation;
pub mod sflow;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use vswitch_packet::Time;

use self::ipfix::Ipfix;
use self::netflow::Netflow;
pub use self::observation::{Link, Output, Passage};
use self::sflow::Sflow;

/// Leaves room for IPv6 and a tunnel in an Ethernet frame.
const DATAGRAM_LEN: usize = 1400;

pub trait Exporter: Send + Sync {
    fn targets(&self) -> &[SocketAddr];

    /// What each target is to be sent. Should be called several times a second.
    fn take_datagrams(&self, occasion: &Occasion) -> Vec<Vec<u8>>;

    fn counts(&self) -> &Counts;
}

/// What datagrams say of their sending.
#[derive(Clone, Copy, Debug)]
pub struct Occasion {
    pub now: Time,
    /// The same moment, since 1970.
    pub date: Duration,
    /// The address that they are sent from.
    pub source: IpAddr,
    /// Whether flows that have not ended must be reported too, since no other occasion will come.
    pub is_last: bool,
}

#[derive(Debug, Default)]
pub struct Counts {
    /// Samples or flow records that have gone into datagrams, and those that found no room to wait in.
    pub records: AtomicU64,
    pub lost: AtomicU64,
    /// These two are for the sender to count.
    pub datagrams: AtomicU64,
    pub send_failures: AtomicU64,
}

/// What one bridge exports.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spec {
    pub sflow: Option<sflow::Spec>,
    pub netflow: Option<netflow::Spec>,
    pub ipfix: Option<ipfix::Spec>,
    /// For the `sample` action.
    pub collector_sets: BTreeMap<u32, ipfix::Spec>,
}

#[derive(Clone, Default)]
pub struct Exporters {
    pub sflow: Option<Arc<Sflow>>,
    pub netflow: Option<Arc<Netflow>>,
    pub ipfix: Option<Arc<Ipfix>>,
    pub collector_sets: BTreeMap<u32, Arc<Ipfix>>,
}

impl Exporters {
    /// Those of `spec`. One whose settings are the same goes on.
    pub fn respecified(&self, spec: &Spec) -> Self {
        let ipfix = |old: Option<&Arc<Ipfix>>, spec| renewed(old, spec, |it| &it.spec, Ipfix::new);
        let set = |(id, spec)| (u32::clone(id), ipfix(self.collector_sets.get(id), spec));
        Self {
            sflow: spec
                .sflow
                .as_ref()
                .map(|it| renewed(self.sflow.as_ref(), it, |it| &it.spec, Sflow::new)),
            netflow: (spec.netflow.as_ref())
                .map(|it| renewed(self.netflow.as_ref(), it, |it| &it.spec, Netflow::new)),
            ipfix: spec.ipfix.as_ref().map(|it| ipfix(self.ipfix.as_ref(), it)),
            collector_sets: spec.collector_sets.iter().map(set).collect(),
        }
    }

    /// Each with a name that is unique in the bridge.
    pub fn named(&self) -> Vec<(String, Arc<dyn Exporter>)> {
        let mut all = Vec::<(String, Arc<dyn Exporter>)>::new();
        all.extend(self.sflow.clone().map(|it| ("sflow".into(), it as _)));
        all.extend(self.netflow.clone().map(|it| ("netflow".into(), it as _)));
        all.extend(self.ipfix.clone().map(|it| ("ipfix".into(), it as _)));
        all.extend(
            self.collector_sets.iter().map(|(id, it)| (format!("ipfix-{id}"), Arc::clone(it) as _)),
        );
        all
    }
}

fn renewed<T, S: Clone + PartialEq>(
    old: Option<&Arc<T>>,
    spec: &S,
    spec_of: fn(&T) -> &S,
    new: fn(S) -> T,
) -> Arc<T> {
    old.filter(|old| spec_of(old) == spec).cloned().unwrap_or_else(|| Arc::new(new(spec.clone())))
}

/// The 32 bits of milliseconds that sFlow and NetFlow count their uptime in.
fn uptime(time: Time) -> u32 {
    (time - Time(0)).as_millis() as u32
}

/// Runs of `items` that each fill a datagram, whose own headers take `overhead` bytes.
fn batches<T>(
    mut items: &[T],
    overhead: usize,
    len: fn(&T) -> usize,
) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut total = overhead;
        let is_too_much = |item| {
            total += len(item);
            total > DATAGRAM_LEN
        };
        let count = items.iter().position(is_too_much).unwrap_or(items.len());
        items.split_off(..count.max(1))
    })
}
