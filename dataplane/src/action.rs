//! What the data plane can do to a packet.

use std::sync::Arc;

use vswitch_conntrack::{Request, Zone};
use vswitch_packet::Packet;
use vswitch_packet::tunnel::{Encapsulation, Kind};

use crate::egress::vlan_bytes;
use crate::{DpPort, DropReason, Meter, Selector};

/// Actions are plain data, so that they can be printed, or compiled for another target.
///
/// Those that send the packet somewhere send a copy, unless they come last.
#[derive(Clone, Debug)]
// A tag of its own is quicker to test than one that is packed into a field.
#[repr(u8)]
pub enum Action {
    Output(DpPort),
    /// Output, unless the device is down, which then counts as no drop. Floods use it.
    OutputIfUp(DpPort),
    /// Runs the actions on the first bytes of each frame that the packet stands for.
    Truncate(u32, Vec<Action>),
    /// Changes bits of one word of the key, and the header that they come from.
    Set {
        word: u8,
        value: u64,
        mask: u64,
    },
    SetTunnelOptions(Box<[u8]>),
    PushVlan {
        tpid: u16,
        tci: u16,
    },
    PopVlan,
    PushMpls {
        eth_type: u16,
        lse: u32,
    },
    PopMpls {
        eth_type: u16,
    },
    Conntrack(Box<Request>),
    Untrack,
    /// Ends the list for a packet that exceeds the meter.
    Meter(Arc<Meter>),
    /// Sets the key's `BRANCH` to the chosen bucket.
    Select(Arc<Selector>),
    /// Sets the key's `BRANCH` to whether the frame, without VLAN tags, is longer than this.
    CheckLength(u16),
    /// Runs another pass, from the translation's child with this index.
    Recirculate(u32),
    /// Runs the actions on a copy.
    Clone(Vec<Action>),
    /// Shows the packet to the slow path, which gave this number a meaning.
    Upcall(u32),
    /// Adds the outer headers, segmenting first, and runs the actions on each result.
    Encapsulate(Box<Encapsulation>, Vec<Action>),
    /// Removes the outer headers, and receives the inner frame on the port.
    Decapsulate(Kind, DpPort),
    /// Ends the list.
    Drop(DropReason),
}

impl Action {
    /// Whether anything comes of the action once the packet is gone.
    pub fn has_effect(&self) -> bool {
        match self {
            Self::Set { .. }
            | Self::SetTunnelOptions(_)
            | Self::PushVlan { .. }
            | Self::PopVlan
            | Self::PushMpls { .. }
            | Self::PopMpls { .. }
            | Self::Untrack
            | Self::Select(_)
            | Self::CheckLength(_) => false,
            Self::Output(_)
            | Self::OutputIfUp(_)
            | Self::Truncate(..)
            | Self::Conntrack(_)
            | Self::Meter(_)
            | Self::Recirculate(_)
            | Self::Clone(_)
            | Self::Upcall(_)
            | Self::Encapsulate(..)
            | Self::Decapsulate(..)
            | Self::Drop(_) => true,
        }
    }

    /// The answer of [`Self::CheckLength`].
    pub fn is_longer(packet: &Packet, limit: u16) -> bool {
        packet.wire_len() > usize::from(limit) + vlan_bytes(packet)
    }

    /// The zone in which `actions` will first look the packet up.
    pub(crate) fn first_zone(actions: &[Self]) -> Option<Zone> {
        actions.iter().find_map(|action| match action {
            Self::Conntrack(request) => Some(request.zone),
            _ => None,
        })
    }
}
