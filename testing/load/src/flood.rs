//! A second stream, as many frames as the load, between two other ports of the switch.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use vswitch_packet::Mac;

use crate::end::{End, establish};
use crate::frame::{self, Station};
use crate::programs::{Kind, Multiplier};

/// From the range for benchmarks (RFC 2544).
const SOURCE: Station =
    Station { mac: Mac([2, 0, 0, 0, 0xf1, 1]), ip: Ipv4Addr::new(198, 18, 0, 1) };
const TARGET: Station =
    Station { mac: Mac([2, 0, 0, 0, 0xf1, 2]), ip: Ipv4Addr::new(198, 18, 0, 2) };

pub struct Flood {
    multiplier: Multiplier,
    frame: Vec<u8>,
    /// Its sink spares the receiver's stack.
    _target: End,
}

impl Flood {
    /// Each end is a namespace and an interface. Leaves the thread in a namespace of its own.
    pub fn prepare(kind: Kind, [from, to]: [(&Path, &str); 2], connections: u32) -> Result<Self> {
        let target = End::open(to.0, to.1, TARGET, SOURCE, None)?;
        let source = End::open(from.0, from.1, SOURCE, TARGET, None)?;
        let multiplier = Multiplier::attach(from.1, connections, kind)?;
        establish(&source, &target, connections)?;
        let frame = match kind {
            Kind::Syns => frame::build_syn(SOURCE, TARGET, frame::ports(0)[1]),
            Kind::Fragments => frame::build_fragment(SOURCE, TARGET),
            _ => frame::build(SOURCE, TARGET, frame::ports(0)),
        };
        Ok(Self { multiplier, frame, _target: target })
    }

    pub fn send(&self) {
        self.multiplier.send(&self.frame);
    }

    pub fn offered(&self) -> Result<u64> {
        self.multiplier.offered()
    }
}
