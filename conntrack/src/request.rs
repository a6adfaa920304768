//! What a `ct` action asks for.

use std::net::IpAddr;
use std::ops::{BitAnd, BitOr, Not, RangeInclusive};

/// A namespace of connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Zone(pub u16);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    pub zone: Zone,
    /// Keep the connection if it is new, and apply `mark` and `label`.
    pub commit: bool,
    /// With `commit`, replace a connection that runs the other way.
    pub force: bool,
    pub mark: Masked<u32>,
    pub label: Masked<u128>,
    /// Without it the packet is left as it is, even if its connection is translated.
    pub nat: Option<Nat>,
    /// With `commit`, attaches to a connection that has none, and stays with it.
    pub helper: Option<Helper>,
}

/// A protocol that agrees on further connections in its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Helper {
    Ftp,
    Tftp,
}

/// A change to the bits that are set in `mask`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Masked<T> {
    pub value: T,
    pub mask: T,
}

impl<T: Copy + BitAnd<Output = T> + BitOr<Output = T> + Not<Output = T>> Masked<T> {
    pub(crate) fn apply(self, old: T) -> T {
        old & !self.mask | self.value & self.mask
    }
}

/// A range applies to a new connection as it is committed. Otherwise all mean `Existing`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Nat {
    /// Translate as was decided when the connection was committed.
    Existing,
    Source(NatRange),
    Destination(NatRange),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NatRange {
    /// `None`, or the all-zero address, keeps the packet's own.
    pub addresses: Option<RangeInclusive<IpAddr>>,
    /// `None` keeps the packet's own unless it clashes.
    pub ports: Option<RangeInclusive<u16>>,
    /// Give a client the same address whatever its destination.
    pub persistent: bool,
    /// Choose the port at random, even if the packet's own is free.
    pub random: bool,
}

/// Why a connection could not be committed. The packet must be dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommitError {
    #[error("the connection table is full")]
    TableFull,
    #[error("the zone is at its connection limit")]
    ZoneLimit,
    #[error("no address and port were found that keep the replies apart from another connection's")]
    NatExhausted,
}
