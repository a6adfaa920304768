//! What the data plane can do to a packet.

mod chance;
mod edit;

use std::sync::Arc;

use vswitch_conntrack::{Request, Zone};
use vswitch_packet::tunnel::{Encapsulation, Kind};

pub use self::chance::Chance;
pub(crate) use self::chance::Dice;
pub use self::edit::Edit;
use crate::{DpPort, DropReason, Meter};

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
    Edit(Edit),
    Conntrack(Box<Request>),
    /// Ends the list for a packet that exceeds the meter.
    Meter(Arc<Meter>),
    /// The same, for a limit of a port's.
    Police(Arc<Meter>),
    /// By chance, shows the packet to the slow path, which gave the number a meaning.
    Sample(Chance, u32),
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
    /// The length at which [`Self::Truncate`] cuts nothing off.
    pub const WHOLE: u32 = u32::MAX;

    /// Whether the action matters even if no later one uses the packet.
    pub fn has_effect(&self) -> bool {
        match self {
            Self::Edit(_) => false,
            Self::Output(_)
            | Self::OutputIfUp(_)
            | Self::Truncate(..)
            | Self::Conntrack(_)
            | Self::Meter(_)
            | Self::Police(_)
            | Self::Sample(..)
            | Self::Recirculate(_)
            | Self::Clone(_)
            | Self::Upcall(_)
            | Self::Encapsulate(..)
            | Self::Decapsulate(..)
            | Self::Drop(_) => true,
        }
    }

    /// Whether it works on a copy of the packet, and so needs no [`Self::Clone`] around it.
    pub fn makes_its_own_copy(&self) -> bool {
        match self {
            Self::Output(_)
            | Self::OutputIfUp(_)
            | Self::Recirculate(_)
            | Self::Upcall(_)
            | Self::Encapsulate(..)
            | Self::Sample(..)
            | Self::Decapsulate(..) => true,
            // These make a copy too, but an outer clone keeps their failure from ending the list.
            Self::Truncate(..) | Self::Clone(_) => false,
            Self::Edit(_)
            | Self::Conntrack(_)
            | Self::Meter(_)
            | Self::Police(_)
            | Self::Drop(_) => false,
        }
    }

    /// The list of actions inside this one, which may be empty.
    pub fn nested(&self) -> &[Self] {
        match self {
            Self::Truncate(_, inner) | Self::Clone(inner) | Self::Encapsulate(_, inner) => inner,
            Self::Output(_)
            | Self::OutputIfUp(_)
            | Self::Edit(_)
            | Self::Conntrack(_)
            | Self::Meter(_)
            | Self::Police(_)
            | Self::Sample(..)
            | Self::Recirculate(_)
            | Self::Upcall(_)
            | Self::Decapsulate(..)
            | Self::Drop(_) => &[],
        }
    }

    /// The zone in which `actions` will first look the packet up.
    pub(crate) fn first_zone(actions: &[Self]) -> Option<Zone> {
        let zone =
            |action: &Self| if let Self::Conntrack(it) = action { Some(it.zone) } else { None };
        actions.iter().find_map(zone)
    }
}
