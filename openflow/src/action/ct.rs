//! Connection tracking and NAT.

use std::net::IpAddr;

use super::Action;
use crate::{Subfield, TableId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ct {
    pub commit: bool,
    pub force: bool,
    pub zone: Zone,
    /// Where a tracked copy of the packet goes on.
    pub table: Option<TableId>,
    /// The well-known port of an application-level gateway (21 or 69), or 0.
    pub alg: u16,
    /// [`Action::Nat`], and actions that write `ct_mark` or `ct_label`.
    pub actions: Vec<Action>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zone {
    Number(u16),
    /// Sixteen bits.
    Field(Subfield),
}

/// With neither `SRC` nor `DST`, only applies a translation that the connection already has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Nat {
    pub flags: NatFlags,
    /// The first and last, of one family.
    pub addresses: Option<(IpAddr, IpAddr)>,
    pub ports: Option<(u16, u16)>,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct NatFlags: u16 {
        const SRC = 0x01;
        const DST = 0x02;
        const PERSISTENT = 0x04;
        const HASH = 0x08;
        const RANDOM = 0x10;
    }
}
