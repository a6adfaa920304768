//! Why packets are dropped, and how many were.

use std::sync::atomic::{AtomicU64, Ordering};

macro_rules! reasons {
    ($($(#[$doc:meta])* $variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DropReason {
            $($(#[$doc])* $variant,)*
        }

        impl DropReason {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

reasons! {
    /// Shorter than an Ethernet header, or with offload state that does not fit its headers.
    Malformed "malformed",
    /// The kernel had no room in the receive ring.
    RxOverflow "rx_overflow",
    /// Longer than the port can receive.
    RxTooLong "rx_too_long",
    /// The transmit ring or socket buffer was full.
    TxFull "tx_full",
    /// The device is down or gone, or refused the frame.
    TxFailed "tx_failed",
    /// Longer than the output port allows.
    OverMtu "over_mtu",
    /// Too long to take another header.
    NoHeadroom "no_headroom",
    /// A large frame that cannot be cut up, or only into absurdly many pieces.
    BadOffload "bad_offload",
    /// No flow matched.
    TableMiss "table_miss",
    /// The flows that matched sent the packet nowhere.
    NoOutput "no_output",
    /// The port does not exist, or is set not to receive or forward.
    PortBlocked "port_blocked",
    /// The only output was the input port.
    SamePort "same_port",
    /// Waiting for `flow-restore-wait` to be cleared.
    RestoreWait "flow_restore_wait",
    TtlExpired "ttl_expired",
    /// The port does not carry the frame's VLAN.
    VlanFiltered "vlan_filtered",
    /// Sent to an address that bridges do not forward.
    ReservedAddress "reserved_address",
    /// Fragments are dropped by the controller's choice.
    FragmentPolicy "fragment_policy",
    NoLiveBucket "no_live_bucket",
    Meter "meter",
    /// Too many resubmits, or nested too deeply.
    TranslationLimit "translation_limit",
    TooManyPasses "too_many_passes",
    /// A controller's queue was full, or its rate limit was reached.
    ControllerBusy "controller_busy",
    ConntrackFull "conntrack_full",
    ZoneLimit "zone_limit",
    NatExhausted "nat_exhausted",
    /// A fragment was invalid, expired, or found no room.
    Reassembly "reassembly",
    BadTunnelHeader "bad_tunnel_header",
    /// No tunnel port has the packet's endpoints and key.
    UnknownTunnel "unknown_tunnel",
    /// The outer header reports congestion that the inner packet cannot carry.
    TunnelEcn "tunnel_ecn",
    /// The tunnel has no destination, or no route to it.
    NoRoute "no_route",
    /// The tunnel's next hop did not answer in time.
    NoNeighbour "no_neighbour",
}

/// A counter for each [`DropReason`].
#[derive(Debug)]
pub struct Drops([AtomicU64; DropReason::ALL.len()]);

impl Default for Drops {
    fn default() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::new(0)))
    }
}

impl Drops {
    pub fn add(&self, reason: DropReason, packets: u64) {
        self.0[reason as usize].fetch_add(packets, Ordering::Relaxed);
    }

    pub fn get(&self, reason: DropReason) -> u64 {
        self.0[reason as usize].load(Ordering::Relaxed)
    }

    /// The reasons that have occurred, with their counts.
    pub fn iter(&self) -> impl Iterator<Item = (DropReason, u64)> {
        DropReason::ALL.iter().map(|&reason| (reason, self.get(reason))).filter(|&(_, n)| n > 0)
    }
}
