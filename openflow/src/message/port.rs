//! Port descriptions, status and mods.

use bitflags::bitflags;
use vswitch_packet::Mac;

use super::wire::{Get, PutMessage, aligned, for_each_property, unknown_property};
use crate::wire::{BufMut, Put};
use crate::{ErrorCode, OfPort, Reader, Result, Version};

bitflags! {
    /// What the controller has turned off. Like OVS, we keep OpenFlow 1.0's bits in every version.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct PortConfig: u32 {
        const PORT_DOWN = 1 << 0;
        const NO_STP = 1 << 1;
        const NO_RECV = 1 << 2;
        const NO_RECV_STP = 1 << 3;
        const NO_FLOOD = 1 << 4;
        const NO_FWD = 1 << 5;
        const NO_PACKET_IN = 1 << 6;
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct PortState: u32 {
        const LINK_DOWN = 1 << 0;
        const BLOCKED = 1 << 1;
        /// Usable by a fast-failover group.
        const LIVE = 1 << 2;
    }

    /// Speeds, media and options of a link, numbered as in OpenFlow 1.3.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct LinkModes: u32 {
        const HALF_10MB = 1 << 0;
        const FULL_10MB = 1 << 1;
        const HALF_100MB = 1 << 2;
        const FULL_100MB = 1 << 3;
        const HALF_1GB = 1 << 4;
        const FULL_1GB = 1 << 5;
        const FULL_10GB = 1 << 6;
        const FULL_40GB = 1 << 7;
        const FULL_100GB = 1 << 8;
        const FULL_1TB = 1 << 9;
        const OTHER = 1 << 10;
        const COPPER = 1 << 11;
        const FIBER = 1 << 12;
        const AUTO_NEG = 1 << 13;
        const AUTO_PAUSE = 1 << 14;
        const AUTO_PAUSE_ASYM = 1 << 15;
    }
}

/// What is known of a port's link. The default is "nothing".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub current: LinkModes,
    pub advertised: LinkModes,
    pub supported: LinkModes,
    pub peer: LinkModes,
    pub current_kbps: u32,
    pub max_kbps: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortDesc {
    pub port: OfPort,
    pub mac: Mac,
    /// The wire has room for 15 bytes of it.
    pub name: String,
    pub config: PortConfig,
    pub state: PortState,
    pub link: Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortChange {
    Add = 0,
    Delete = 1,
    Modify = 2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortStatus {
    pub change: PortChange,
    pub desc: PortDesc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortMod {
    pub port: OfPort,
    /// Must be the port's address, which guards against a reused number.
    pub mac: Mac,
    /// New values for the bits in `mask`; the others are zero.
    pub config: PortConfig,
    pub mask: PortConfig,
    /// Empty leaves the advertised modes alone.
    pub advertise: LinkModes,
}

const NAME_LEN: usize = 16;
const ETHERNET_PROPERTY: u16 = 0;

impl PortConfig {
    /// The bits that a message of `version` can carry.
    fn from_wire(bits: u32, version: Version) -> Self {
        let only_10 = Self::NO_STP | Self::NO_RECV_STP | Self::NO_FLOOD;
        Self::from_bits_truncate(bits)
            - if version > Version::V10 { only_10 } else { Self::empty() }
    }
}

impl PortState {
    fn from_wire(bits: u32, version: Version) -> Self {
        Self::from_bits_truncate(bits)
            & if version > Version::V10 { Self::all() } else { Self::LINK_DOWN }
    }
}

// OpenFlow 1.0 lacks the four bits between 10 Gb/s and the media.
impl LinkModes {
    fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        let bits = body.u32()?;
        let bits = if version == Version::V10 { bits & 0x7f | (bits & 0xf80) << 4 } else { bits };
        Ok(Self::from_bits_truncate(bits))
    }

    fn encode(self, version: Version, out: &mut Vec<u8>) {
        let bits = self.bits();
        out.put_u32(if version == Version::V10 { bits & 0x7f | bits >> 4 & 0xf80 } else { bits });
    }

    /// The fastest speed among OpenFlow 1.0's modes.
    fn kbps(self) -> u32 {
        let highest_bit = (self.bits() & 0x7f).checked_ilog2();
        highest_bit.map_or(0, |bit| 10_000 * 10u32.pow(bit / 2))
    }
}

impl Link {
    fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        let mut modes = || LinkModes::decode(body, version);
        let (current, advertised, supported, peer) = (modes()?, modes()?, modes()?, modes()?);
        let (current_kbps, max_kbps) = match version {
            Version::V10 => (current.kbps(), supported.kbps()),
            _ => (body.u32()?, body.u32()?),
        };
        Ok(Self { current, advertised, supported, peer, current_kbps, max_kbps })
    }

    fn encode(&self, version: Version, out: &mut Vec<u8>) {
        for modes in [self.current, self.advertised, self.supported, self.peer] {
            modes.encode(version, out);
        }
        if version > Version::V10 {
            out.put_u32(self.current_kbps);
            out.put_u32(self.max_kbps);
        }
    }
}

/// The number and address with which descriptions and mods begin.
fn decode_identity(body: &mut Reader, version: Version) -> Result<(OfPort, Mac)> {
    let port = body.port(version)?;
    if version == Version::V10 {
        return Ok((port, Mac(body.array()?)));
    }
    let [_, _, _, _, mac @ .., _, _] = body.array::<12>()?;
    Ok((port, Mac(mac)))
}

fn encode_identity(port: OfPort, mac: Mac, version: Version, out: &mut Vec<u8>) {
    let start = out.len();
    out.put_port(port, version);
    out.put_zeros(if version == Version::V10 { 0 } else { 4 });
    out.put_slice(&mac.0);
    out.pad_from(start);
}

impl PortDesc {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        let body = match version {
            Version::V10 | Version::V11 | Version::V12 | Version::V13 => body,
            Version::V14 | Version::V15 => &mut body.sized(4, ErrorCode::OFPBRC_BAD_LEN)?,
        };
        let ((port, mac), name) = (decode_identity(body, version)?, body.text(NAME_LEN)?);
        let config = PortConfig::from_wire(body.u32()?, version);
        let state = PortState::from_wire(body.u32()?, version);
        let mut link = Link::default();
        if version < Version::V14 {
            link = Link::decode(body, version)?;
        } else {
            for_each_property(body, |kind, property| {
                if kind == ETHERNET_PROPERTY {
                    property.skip(4)?;
                    link = Link::decode(property, version)?;
                }
                Ok(())
            })?;
        }
        Ok(Self { port, mac, name, config, state, link })
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let start = out.len();
        encode_identity(self.port, self.mac, version, out);
        out.put_text(&self.name, NAME_LEN);
        out.put_u32(PortConfig::from_wire(self.config.bits(), version).bits());
        out.put_u32(PortState::from_wire(self.state.bits(), version).bits());
        if version < Version::V14 {
            return self.link.encode(version, out);
        }
        out.put_property(ETHERNET_PROPERTY, |out| {
            out.put_zeros(4);
            self.link.encode(version, out);
        });
        out.patch_len(start + 4, start);
    }
}

impl PortDesc {
    /// Whether a controller that speaks `version` can tell the two apart.
    pub fn looks_unlike(&self, other: &Self, version: Version) -> bool {
        let [ours, theirs] = [self, other].map(|desc| {
            let mut bytes = Vec::new();
            desc.encode(version, &mut bytes);
            bytes
        });
        ours != theirs
    }
}

impl PortStatus {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        let [reason, ..] = body.array::<8>()?;
        let changes = [PortChange::Add, PortChange::Delete, PortChange::Modify];
        let change = *changes.get(usize::from(reason)).ok_or_else(|| {
            ErrorCode::NXBRC_BAD_REASON.because(format!("unknown port status reason {reason}"))
        })?;
        Ok(Self { change, desc: PortDesc::decode(body, version)? })
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        out.put_u8(self.change as u8);
        out.put_zeros(7);
        self.desc.encode(version, out);
    }
}

impl PortMod {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        aligned(body)?;
        let (port, mac) = decode_identity(body, version)?;
        let (config, mask) = (body.u32()?, PortConfig::from_wire(body.u32()?, version));
        let mut advertise = LinkModes::empty();
        if version < Version::V14 {
            advertise = LinkModes::decode(body, version)?;
            body.skip(4)?;
        } else {
            for_each_property(body, |kind, property| match kind {
                ETHERNET_PROPERTY => LinkModes::decode(property, version).map(|m| advertise = m),
                _ => Err(unknown_property("a port mod", kind)),
            })?;
        }
        Ok(Self {
            port,
            mac,
            config: PortConfig::from_bits_truncate(config) & mask,
            mask,
            advertise,
        })
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        encode_identity(self.port, self.mac, version, out);
        out.put_u32(self.config.bits());
        out.put_u32(self.mask.bits());
        if version < Version::V14 {
            self.advertise.encode(version, out);
            out.put_zeros(4);
        } else {
            out.put_property(ETHERNET_PROPERTY, |out| self.advertise.encode(version, out));
        }
    }
}
