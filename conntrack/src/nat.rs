//! Choosing a new connection's translation.
//!
//! A translation is usable if no other connection has its reply tuple. The packet's own address and
//! port are tried first where the range allows, and the search is bounded, so a full range costs
//! a commit a few hundred lookups at most.

use std::ops::RangeInclusive;

use crate::entry::Side;
use crate::packed::PackedU128;
use crate::tuple::{Tuple, has_ports};
use crate::{Nat, NatRange};

const MAX_ADDRESSES: u128 = 4;
const MAX_PORTS: u64 = 128;
/// A prime above any range's size: stepping by it visits no port twice, and leaves a crowded
/// stretch at once.
const STRIDE: u64 = 104_729;

/// The ways in which a connection may be translated.
pub struct Choices<'a> {
    original: &'a Tuple,
    side: Side,
    range: &'a NatRange,
    /// Where port searches start.
    seed: u64,
}

impl<'a> Choices<'a> {
    /// `None` if `nat` sets up no translation. `hash` is a keyed hash of `original`.
    pub fn new(original: &'a Tuple, nat: &'a Nat, hash: u64) -> Option<Self> {
        let (side, range) = match nat {
            Nat::Existing => return None,
            Nat::Source(range) => (Side::Source, range),
            Nat::Destination(range) => (Side::Destination, range),
        };
        let seed = if range.random { rand::random() } else { hash };
        Some(Self { original, side, range, seed })
    }

    /// The side to report as translated, given the choice. Keeping everything is no translation,
    /// unless the address was asked for.
    pub fn side(&self, chosen: &Tuple) -> Option<Side> {
        (self.named_addresses().is_some() || chosen != self.original).then_some(self.side)
    }

    /// The best translation of the original tuple that `is_free` accepts.
    pub fn find(&self, mut is_free: impl FnMut(&Tuple) -> bool) -> Option<Tuple> {
        let Tuple { src, dst, .. } = *self.original;
        self.addresses().find_map(|address| match self.side {
            Side::Source => {
                let ports = self.range.ports.as_ref();
                self.vary_source(self.original.with_addresses(address, dst), ports, &mut is_free)
            }
            Side::Destination => {
                self.vary_destination(self.original.with_addresses(src, address), &mut is_free)
            }
        })
    }

    fn vary_source(
        &self,
        tuple: Tuple,
        ports: Option<&RangeInclusive<u16>>,
        is_free: impl FnMut(&Tuple) -> bool,
    ) -> Option<Tuple> {
        let own = tuple.src_port();
        let (range, keep) = if has_ports(tuple.protocol()) {
            let range = ports.cloned().unwrap_or_else(|| port_class(own));
            let keep = ports.is_none_or(|ports| ports.contains(&own));
            (range, keep && !(self.range.random && self.side == Side::Source))
        } else if tuple.is_icmp() {
            (ports.cloned().unwrap_or(0..=u16::MAX), true)
        } else {
            return std::iter::once(tuple).find(is_free);
        };
        let ports = keep.then_some(own).into_iter().chain(self.candidate_ports(&range));
        ports.map(|port| tuple.with_ports(port, tuple.dst_port())).find(is_free)
    }

    /// Two services may lead one client port to one server; then the source port must change.
    fn vary_destination(
        &self,
        tuple: Tuple,
        mut is_free: impl FnMut(&Tuple) -> bool,
    ) -> Option<Tuple> {
        let Some(range) = self.range.ports.as_ref().filter(|_| has_ports(tuple.protocol())) else {
            return self.vary_source(tuple, None, is_free);
        };
        let own = Some(tuple.dst_port()).filter(|own| range.contains(own) && !self.range.random);
        let ports = own.into_iter().chain(self.candidate_ports(range));
        let mut tuples = ports.map(|port| tuple.with_ports(tuple.src_port(), port)).peekable();
        let best = *tuples.peek()?;
        tuples.find(&mut is_free).or_else(|| self.vary_source(best, None, is_free))
    }

    fn candidate_ports(&self, range: &RangeInclusive<u16>) -> impl Iterator<Item = u16> + use<> {
        let (first, size) = (*range.start(), range.len() as u64);
        let start = self.seed >> 32;
        (0..size.min(MAX_PORTS)).map(move |step| first + ((start + step * STRIDE) % size) as u16)
    }

    fn named_addresses(&self) -> Option<&RangeInclusive<std::net::IpAddr>> {
        self.range.addresses.as_ref().filter(|range| !range.end().is_unspecified())
    }

    /// Empty if the range is of the other family: such a packet must not leave untranslated.
    fn addresses(&self) -> impl Iterator<Item = PackedU128> + use<> {
        let own = match self.side {
            Side::Source => self.original.src.get(),
            Side::Destination => self.original.dst.get(),
        };
        let (first, size) = match self.named_addresses() {
            None => (own, 1),
            Some(range) => {
                let ends = [*range.start(), *range.end()];
                let [first, last] = ends.map(|end| PackedU128::from(end).get());
                let usable =
                    first <= last && ends.iter().all(|end| end.is_ipv6() == self.original.ipv6());
                (first, if usable { (last - first).saturating_add(1) } else { 0 })
            }
        };
        let start = match own.checked_sub(first).filter(|&offset| offset < size) {
            Some(offset) if self.side == Side::Source => offset,
            _ if size > 1 => self.address_hash(),
            _ => 0,
        };
        let offset = move |step| if size == 1 { 0 } else { start.wrapping_add(step) % size };
        (0..size.min(MAX_ADDRESSES)).map(move |step| (first + offset(step)).into())
    }

    /// Not keyed, so that a client keeps its address across restarts.
    fn address_hash(&self) -> u128 {
        const ODD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
        let mix = |value: u128| (value ^ value >> 64).wrapping_mul(ODD);
        let peer = if self.range.persistent { 0 } else { self.original.dst.get() };
        mix(mix(self.original.src.get()) ^ peer) >> 64
    }
}

/// Servers trust privileged source ports, so a port is replaced by one of its own class.
fn port_class(port: u16) -> RangeInclusive<u16> {
    match port {
        ..512 => 1..=511,
        512..1024 => 600..=1023,
        1024.. => 1024..=u16::MAX,
    }
}
