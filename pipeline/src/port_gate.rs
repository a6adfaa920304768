//! What link protocols, such as BFD, ask of an interface. Translation knows nothing else of them.

use std::ops::BitAnd;

use vswitch_packet::Bits;

/// What the link protocols allow on an interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortGate {
    /// Whether fast-failover groups and `bundle` may choose it.
    pub live: bool,
    /// Whether its frames meet the flows, and so teach the bridge their addresses.
    pub may_receive: bool,
    /// Whether frames go on from it, and leave by it.
    pub may_forward: bool,
    /// Whether its bond may use it. `None` leaves that to its carrier.
    pub is_enabled: Option<bool>,
    /// Whether the other end knows that its bond's links are one.
    pub is_aggregated: bool,
}

impl PortGate {
    pub const OPEN: Self = Self {
        live: true,
        may_receive: true,
        may_forward: true,
        is_enabled: None,
        is_aggregated: false,
    };
    pub const CLOSED: Self = Self {
        live: false,
        may_receive: false,
        may_forward: false,
        is_enabled: Some(false),
        ..Self::OPEN
    };
    /// A link that its bond may not use.
    pub const DISABLED: Self = Self { live: false, is_enabled: Some(false), ..Self::OPEN };
}

impl BitAnd for PortGate {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self {
            live: self.live && other.live,
            may_receive: self.may_receive && other.may_receive,
            may_forward: self.may_forward && other.may_forward,
            is_enabled: self.is_enabled.into_iter().chain(other.is_enabled).min(),
            is_aggregated: self.is_aggregated || other.is_aggregated,
        }
    }
}

/// The frames that a link protocol takes from an interface, before any flow sees them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameFilter {
    /// Tells the protocol's owner whose they are.
    pub session: u64,
    /// What its frames are called.
    pub name: &'static str,
    /// The values that a frame must have. They are compared in this order, up to the first that
    /// differs, so that other frames keep wide megaflows.
    pub fields: Vec<(Bits, u128)>,
}
