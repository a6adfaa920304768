//! What link protocols, such as BFD, ask of an interface. Translation knows nothing else of them.

use std::ops::BitAnd;

use vswitch_packet::Bits;

/// What the link protocols allow on an interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortGate {
    /// Whether bonds and fast-failover groups may choose it.
    pub live: bool,
    pub may_receive: bool,
    /// Whether NORMAL learns addresses on it.
    pub may_learn: bool,
    pub may_forward: bool,
}

impl PortGate {
    pub const OPEN: Self =
        Self { live: true, may_receive: true, may_learn: true, may_forward: true };
}

impl BitAnd for PortGate {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self {
            live: self.live && other.live,
            may_receive: self.may_receive && other.may_receive,
            may_learn: self.may_learn && other.may_learn,
            may_forward: self.may_forward && other.may_forward,
        }
    }
}

/// The frames that a link protocol takes from an interface, before any flow sees them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameFilter {
    pub protocol: &'static str,
    /// The values that a frame must have. They are compared in this order, up to the first that
    /// differs, so that other frames keep wide megaflows.
    pub fields: Vec<(Bits, u128)>,
}
