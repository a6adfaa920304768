//! Which events a connection wants.

use super::wire::for_each_property;
use super::{Event, ForwardedRequest, Role};
use crate::error::ensure;
use crate::wire::{BufMut, Put};
use crate::{PacketInReason, Reader, Result, Version};

/// A mask of reasons for each kind of event and each of two roles, numbered as the properties of
/// OpenFlow 1.4: a kind's first mask is for secondaries, its second for the others.
const MASKS: usize = 12;
const PACKET_IN: usize = 0;
const PORT_STATUS: usize = 2;
const FLOW_REMOVED: usize = 4;
const TABLE_STATUS: usize = 8;
const REQUEST_FORWARD: usize = 10;

const INVALID_TTL: u32 = 1 << 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncConfig([u32; MASKS]);

/// The masks that a request sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncUpdate([Option<u32>; MASKS]);

impl AsyncConfig {
    /// Asks for no event at all.
    pub const SILENT: Self = Self([0; MASKS]);

    /// What a new connection gets: OVS's defaults.
    pub fn new(version: Version) -> Self {
        let mut masks = [0; MASKS];
        masks[PACKET_IN + 1] = 0x3f & !INVALID_TTL;
        masks[PORT_STATUS] = 0x7;
        masks[PORT_STATUS + 1] = 0x7;
        masks[FLOW_REMOVED + 1] = match version {
            Version::V10 | Version::V11 | Version::V12 => 0x7,
            Version::V13 => 0xf,
            Version::V14 | Version::V15 => 0x3f,
        };
        Self(masks)
    }

    pub fn apply(&mut self, update: AsyncUpdate) {
        for (mask, new) in self.0.iter_mut().zip(update.0) {
            *mask = new.unwrap_or(*mask);
        }
    }

    /// The bit that versions before 1.3 keep in the switch configuration.
    pub fn invalid_ttl_to_controller(&self) -> bool {
        self.0[PACKET_IN + 1] & INVALID_TTL != 0
    }

    pub fn set_invalid_ttl_to_controller(&mut self, wanted: bool) {
        let others = self.0[PACKET_IN + 1] & !INVALID_TTL;
        self.0[PACKET_IN + 1] = if wanted { others | INVALID_TTL } else { others };
    }

    /// Whether it asks for any of the requests of other controllers.
    pub fn wants_forwarded(&self) -> bool {
        self.0[REQUEST_FORWARD..] != [0; 2]
    }

    /// Whether a connection with this configuration, version and role is sent `event`.
    pub fn wants(&self, event: &Event, version: Version, role: Role) -> bool {
        let (kind, reason) = match event {
            Event::PacketIn(packet_in) => match packet_in.reason {
                PacketInReason::ImplicitMiss if version >= Version::V13 => return false,
                PacketInReason::ExplicitMiss => (PACKET_IN, PacketInReason::NoMatch as u8),
                reason => (PACKET_IN, reason.wire(version)),
            },
            Event::PortStatus(status) => (PORT_STATUS, status.change as u8),
            Event::FlowRemoved(removed) => (FLOW_REMOVED, removed.reason.in_version(version) as u8),
            // Like OVS, always tell a primary that it was displaced.
            Event::RoleStatus(_) => return version >= Version::V13,
            Event::TableStatus(_) if version < Version::V14 => return false,
            Event::TableStatus(status) => (TABLE_STATUS, status.reason as u8),
            Event::Forwarded(forwarded) => match forwarded.request {
                ForwardedRequest::Group { .. } => (REQUEST_FORWARD, 0),
                ForwardedRequest::Meter(_) if version < Version::V13 => return false,
                ForwardedRequest::Meter(_) => (REQUEST_FORWARD, 1),
            },
        };
        self.0[kind + usize::from(role != Role::Secondary)] >> reason & 1 != 0
    }
}

/// The masks of the fixed form that came before OpenFlow 1.4, in its order.
const FIXED: [usize; 6] =
    [PACKET_IN + 1, PACKET_IN, PORT_STATUS + 1, PORT_STATUS, FLOW_REMOVED + 1, FLOW_REMOVED];

/// The reasons that mask number `index` can hold.
fn known_reasons(index: usize, version: Version) -> u32 {
    let packet_in = if version >= Version::V14 { 0x3f } else { 0x7 };
    // Then port status, flow removed, role status, table status and forwarded requests.
    [packet_in, 0x7, 0x3f, 0x7, 0x18, 0x3][index / 2]
}

impl AsyncConfig {
    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let mask = |index| self.0[index] & known_reasons(index, version);
        if version < Version::V14 {
            return FIXED.into_iter().for_each(|index| out.put_u32(mask(index)));
        }
        for index in 0..MASKS {
            out.put_property(index as u16, |out| out.put_u32(mask(index)));
        }
    }
}

impl AsyncUpdate {
    /// The fixed form. Controllers set all its bits to mean "everything", so none is an error.
    pub(super) fn decode_masks(body: &mut Reader, version: Version) -> Result<Self> {
        let mut masks = [Some(0); MASKS];
        for index in FIXED {
            masks[index] = Some(body.u32()? & known_reasons(index, version));
        }
        Ok(Self(masks))
    }

    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        let mut masks = [None; MASKS];
        for_each_property(body, |kind, property| {
            let index = usize::from(kind);
            ensure!(index < MASKS, OFPACFC_UNSUPPORTED, "there are no events of type {kind}");
            let mask = property.u32()?;
            let unknown = mask & !known_reasons(index, version);
            ensure!(unknown == 0, OFPACFC_INVALID, "type {kind} has no reasons {unknown:#x}");
            masks[index] = Some(mask);
            property.finish()
        })?;
        Ok(Self(masks))
    }
}
