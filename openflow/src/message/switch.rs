//! The switch as a whole: features, description and configuration.

use bitflags::bitflags;

use super::PortDesc;
use super::header::MAX_LEN;
use super::wire::{Get, PutMessage};
use crate::error::ensure;
use crate::wire::BufMut;
use crate::{Reader, Result, Version};

bitflags! {
    /// A reply leaves out those that its version lacks.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Capabilities: u32 {
        const FLOW_STATS = 1 << 0;
        const TABLE_STATS = 1 << 1;
        const PORT_STATS = 1 << 2;
        const GROUP_STATS = 1 << 3;
        const IP_REASM = 1 << 5;
        const QUEUE_STATS = 1 << 6;
        const ARP_MATCH_IP = 1 << 7;
        const PORT_BLOCKED = 1 << 8;
        const BUNDLES = 1 << 9;
        const FLOW_MONITORING = 1 << 10;
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Features {
    pub datapath_id: u64,
    pub buffers: u32,
    pub tables: u8,
    pub capabilities: Capabilities,
    /// A bit for each OpenFlow 1.0 action type. Carried in that version only.
    pub actions: u32,
    /// Carried before OpenFlow 1.3, and only as many as fit.
    pub ports: Vec<PortDesc>,
}

impl Features {
    /// The features of a bridge of ours.
    pub fn new(datapath_id: u64, ports: Vec<PortDesc>) -> Self {
        let lacking =
            Capabilities::IP_REASM | Capabilities::PORT_BLOCKED | Capabilities::FLOW_MONITORING;
        let (tables, capabilities) = (super::TABLE_COUNT, Capabilities::all() - lacking);
        Self { datapath_id, buffers: 0, tables, capabilities, actions: 0xfff, ports }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    pub manufacturer: String,
    pub hardware: String,
    pub software: String,
    pub serial_number: String,
    pub datapath: String,
}

/// What the flow tables do with IP fragments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FragmentHandling {
    /// Transport ports match as zero in every fragment.
    #[default]
    Normal = 0,
    Drop = 1,
    Reassemble = 2,
    /// A first fragment matches with its ports.
    NxMatch = 3,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SwitchConfig {
    pub fragments: FragmentHandling,
    /// `None` from OpenFlow 1.3 on, where the asynchronous configuration says this.
    pub invalid_ttl_to_controller: Option<bool>,
    pub miss_send_len: u16,
}

impl Capabilities {
    fn in_version(self, version: Version) -> Self {
        let since_14 = Self::BUNDLES | Self::FLOW_MONITORING;
        self - match version {
            Version::V10 => since_14 | Self::GROUP_STATS | Self::PORT_BLOCKED,
            Version::V11 => since_14 | Self::PORT_BLOCKED,
            Version::V12 | Version::V13 => since_14 | Self::ARP_MATCH_IP,
            Version::V14 | Version::V15 => Self::ARP_MATCH_IP,
        }
    }
}

impl Features {
    /// How many ports a reply has room for. Given so many, a client asks for the full list.
    pub const fn max_ports(version: Version) -> usize {
        match version {
            Version::V10 => (MAX_LEN - 32) / 48,
            Version::V11 | Version::V12 => (MAX_LEN - 32) / 64,
            Version::V13 | Version::V14 | Version::V15 => 0,
        }
    }

    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        let (datapath_id, buffers, [tables, ..]) = (body.u64()?, body.u32()?, body.array::<4>()?);
        let capabilities = Capabilities::from_bits_truncate(body.u32()?).in_version(version);
        let actions = Some(body.u32()?).filter(|_| version == Version::V10).unwrap_or(0);
        let ports = body.list(|body| PortDesc::decode(body, version))?;
        Ok(Self { datapath_id, buffers, tables, capabilities, actions, ports })
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        out.put_u64(self.datapath_id);
        out.put_u32(self.buffers);
        out.put_slice(&[self.tables, 0, 0, 0]);
        out.put_u32(self.capabilities.in_version(version).bits());
        out.put_u32(if version == Version::V10 { self.actions } else { 0 });
        self.ports.iter().take(Self::max_ports(version)).for_each(|port| port.encode(version, out));
    }
}

impl Description {
    pub(super) fn decode(body: &mut Reader) -> Result<Self> {
        Ok(Self {
            manufacturer: body.text(256)?,
            hardware: body.text(256)?,
            software: body.text(256)?,
            serial_number: body.text(32)?,
            datapath: body.text(256)?,
        })
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_text(&self.manufacturer, 256);
        out.put_text(&self.hardware, 256);
        out.put_text(&self.software, 256);
        out.put_text(&self.serial_number, 32);
        out.put_text(&self.datapath, 256);
    }
}

const FRAGMENT_BITS: u16 = 0x3;
const INVALID_TTL_TO_CONTROLLER: u16 = 0x4;

impl SwitchConfig {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        use FragmentHandling::{Drop, Normal, NxMatch, Reassemble};
        let (flags, miss_send_len) = (body.u16()?, body.u16()?);
        let ttl_bit = if version < Version::V13 { INVALID_TTL_TO_CONTROLLER } else { 0 };
        let unknown = flags & !(FRAGMENT_BITS | ttl_bit);
        ensure!(unknown == 0, OFPSCFC_BAD_FLAGS, "unknown configuration flags {unknown:#x}");
        Ok(Self {
            fragments: [Normal, Drop, Reassemble, NxMatch][usize::from(flags & FRAGMENT_BITS)],
            invalid_ttl_to_controller: (ttl_bit != 0).then_some(flags & ttl_bit != 0),
            miss_send_len,
        })
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let ttl = version < Version::V13 && self.invalid_ttl_to_controller == Some(true);
        out.put_u16(self.fragments as u16 | if ttl { INVALID_TTL_TO_CONTROLLER } else { 0 });
        out.put_u16(self.miss_send_len);
    }
}
