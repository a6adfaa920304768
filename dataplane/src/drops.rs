//! Why packets are dropped, and how many were.

use std::sync::atomic::{AtomicU64, Ordering};

use vswitch_conntrack::CommitError;

macro_rules! reasons {
    ($($variant:ident $name:literal $meaning:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DropReason {
            $(#[doc = $meaning] $variant,)*
        }

        impl DropReason {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// A sentence for an operator.
            pub const fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => $meaning,)*
                }
            }
        }
    };
}

reasons! {
    Malformed "malformed" "The frame has no Ethernet header, or offloads that do not fit it.",
    RxOverflow "rx_overflow" "The kernel had no room in the receive ring.",
    RxDriver "rx_driver" "The NIC or its driver dropped the frame before the switch could see it.",
    RxTooLong "rx_too_long" "The frame is longer than the port can receive.",
    TxFull "tx_full" "The transmit ring or socket buffer was full.",
    TxFailed "tx_failed" "The device is down, has no carrier, or is gone.",
    TxRefused "tx_refused" "The device, its qdisc or a tc filter on it dropped the frame.",
    OverMtu "over_mtu" "The frame is longer than the output port allows.",
    NoHeadroom "no_headroom" "The frame is too long to take another header.",
    BadOffload "bad_offload" "A large frame cannot be cut up, or only into absurdly many pieces.",
    TableMiss "table_miss" "No flow matched.",
    NoOutput "no_output" "The flows that matched sent the packet nowhere.",
    PortBlocked "port_blocked" "The port does not exist, or is set not to receive or forward.",
    SpanningTree "spanning_tree" "Spanning tree keeps the port from forwarding.",
    SamePort "same_port" "The only output was the input port.",
    RestoreWait "flow_restore_wait" "The packet came while flow-restore-wait was set.",
    TtlExpired "ttl_expired" "A flow counted the packet's TTL down to zero.",
    PacketType "packet_type" "An encap or decap did not fit the packet, or left it without Ethernet.",
    VlanFiltered "vlan_filtered" "The port does not carry the frame's VLAN.",
    ReservedAddress "reserved_address" "Bridges do not forward to the frame's destination address.",
    NoListener "no_listener" "Multicast snooping knows of no port that wants the packet.",
    FragmentPolicy "fragment_policy" "A controller has told the bridge to drop fragments.",
    NoLiveBucket "no_live_bucket" "The group has no bucket that is live.",
    Meter "meter" "The packet exceeded a meter's rate.",
    Policed "policed" "The packet exceeded a port's ingress policing or egress policer.",
    TranslationLimit "translation_limit" "The flows resubmit too often, or nest too deeply.",
    TooManyPasses "too_many_passes" "The packet went through the pipeline too many times.",
    ControllerBusy "controller_busy" "A controller's queue was full, or its rate limit was reached.",
    ConntrackFull "conntrack_full" "The connection table is full.",
    ZoneLimit "zone_limit" "The zone is at its connection limit.",
    NatExhausted "nat_exhausted" "NAT found no free address and port.",
    Reassembly "reassembly" "A fragment was invalid, expired, or found no room.",
    BadTunnelHeader "bad_tunnel_header" "The tunnel header or one of its options cannot be read.",
    UnknownTunnel "unknown_tunnel" "No tunnel port has the packet's endpoints and key.",
    TunnelEcn "tunnel_ecn" "The outer header reports congestion that the inner one cannot carry.",
    NoRoute "no_route" "The tunnel has no destination, or no route to it.",
    NoNeighbour "no_neighbour" "The tunnel's next hop did not answer in time.",
}

impl From<CommitError> for DropReason {
    fn from(refusal: CommitError) -> Self {
        match refusal {
            CommitError::TableFull => Self::ConntrackFull,
            CommitError::ZoneLimit => Self::ZoneLimit,
            CommitError::NatExhausted => Self::NatExhausted,
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_says_what_to_do_about_every_reason() {
        let manual = include_str!("../../docs/guides/troubleshooting.md");
        for reason in DropReason::ALL {
            assert!(manual.contains(&format!("`{}`", reason.name())), "{reason:?}");
        }
    }
}
