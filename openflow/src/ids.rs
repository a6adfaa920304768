//! Protocol versions, and the numbers that name ports, tables, groups, meters and experimenters.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Version {
    V10 = 1,
    V11 = 2,
    V12 = 3,
    V13 = 4,
    V14 = 5,
    V15 = 6,
}

impl Version {
    pub const ALL: [Self; 6] = [Self::V10, Self::V11, Self::V12, Self::V13, Self::V14, Self::V15];

    /// The first byte of a message.
    pub const fn wire(self) -> u8 {
        self as u8
    }

    pub fn from_wire(number: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|version| version.wire() == number)
    }

    /// The name in `Bridge.protocols`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::V10 => "OpenFlow10",
            Self::V11 => "OpenFlow11",
            Self::V12 => "OpenFlow12",
            Self::V13 => "OpenFlow13",
            Self::V14 => "OpenFlow14",
            Self::V15 => "OpenFlow15",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|version| version.name().eq_ignore_ascii_case(name))
    }
}

/// A port as a controller names it, in the numbering of OpenFlow 1.1 and later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OfPort(pub u32);

impl OfPort {
    /// Ordinary ports lie below this number, so that 16-bit forms can name them all.
    pub const LIMIT: u32 = 0xff00;
    pub const UNSET: Self = Self(0xffff_fff7);
    pub const IN_PORT: Self = Self(0xffff_fff8);
    pub const TABLE: Self = Self(0xffff_fff9);
    pub const NORMAL: Self = Self(0xffff_fffa);
    pub const FLOOD: Self = Self(0xffff_fffb);
    pub const ALL: Self = Self(0xffff_fffc);
    pub const CONTROLLER: Self = Self(0xffff_fffd);
    pub const LOCAL: Self = Self(0xffff_fffe);
    /// Also OpenFlow 1.0's `NONE`.
    pub const ANY: Self = Self(0xffff_ffff);

    pub const fn from_u16(port: u16) -> Self {
        let port = port as u32;
        Self(if port < Self::LIMIT { port } else { port | 0xffff_0000 })
    }

    /// The port, unless it lies in the gap between ordinary and reserved numbers.
    pub fn from_u32(port: u32) -> Option<Self> {
        Some(Self(port)).filter(|&port| Self::from_u16(port.to_u16()) == port)
    }

    pub const fn to_u16(self) -> u16 {
        self.0 as u16
    }

    pub const fn is_reserved(self) -> bool {
        self.0 >= Self::LIMIT
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TableId(pub u8);

impl TableId {
    /// The table that OVS keeps for itself. Here it is always empty.
    pub const HIDDEN: Self = Self(254);
    pub const ALL: Self = Self(0xff);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GroupId(pub u32);

impl GroupId {
    /// The highest number of an ordinary group.
    pub const MAX: Self = Self(0xffff_ff00);
    pub const ALL: Self = Self(0xffff_fffc);
    pub const ANY: Self = Self(0xffff_ffff);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MeterId(pub u32);

impl MeterId {
    /// The highest number of an ordinary meter.
    pub const MAX: Self = Self(0xffff_0000);
    pub const SLOWPATH: Self = Self(0xffff_fffd);
    pub const CONTROLLER: Self = Self(0xffff_fffe);
    pub const ALL: Self = Self(0xffff_ffff);
}

/// Why a packet goes to a controller, numbered as in OpenFlow 1.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PacketInReason {
    NoMatch,
    Action,
    InvalidTtl,
    ActionSet,
    Group,
    PacketOut,
    /// Sent by a table-miss flow: `NoMatch` from OpenFlow 1.3 on, and `Action` before.
    ExplicitMiss,
    /// No flow matched at all: `NoMatch` on the wire.
    ImplicitMiss,
}

impl PacketInReason {
    /// The reasons that have a number of their own, in its order.
    pub const WIRE: [Self; 6] = [
        Self::NoMatch,
        Self::Action,
        Self::InvalidTtl,
        Self::ActionSet,
        Self::Group,
        Self::PacketOut,
    ];

    pub fn from_wire(number: u8) -> Option<Self> {
        Self::WIRE.get(usize::from(number)).copied()
    }

    /// The number that a packet-in of `version` carries.
    pub fn wire(self, version: Version) -> u8 {
        let reason = match self {
            Self::ActionSet | Self::Group | Self::PacketOut if version < Version::V14 => {
                Self::Action
            }
            Self::ExplicitMiss if version < Version::V13 => Self::Action,
            Self::ExplicitMiss | Self::ImplicitMiss => Self::NoMatch,
            reason => reason,
        };
        reason as u8
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::NoMatch | Self::ExplicitMiss | Self::ImplicitMiss => "no_match",
            Self::Action => "action",
            Self::InvalidTtl => "invalid_ttl",
            Self::ActionSet => "action_set",
            Self::Group => "group",
            Self::PacketOut => "packet_out",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::WIRE.into_iter().find(|reason| reason.name().eq_ignore_ascii_case(name))
    }
}

/// Experimenter ids.
pub const NICIRA: u32 = 0x0000_2320;
pub const ONF: u32 = 0x4f4e_4600;
