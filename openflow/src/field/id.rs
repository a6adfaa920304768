//! The numbers and names that NXM and OXM give to fields.

use crate::Version;

/// One of a field's NXM or OXM identities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id {
    pub class: Class,
    pub number: u8,
    /// What follows the class's prefix.
    pub name: &'static str,
    /// The first version that prefers this id.
    pub since: Version,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    NxmOf = 0x0000,
    NxmNx = 0x0001,
    Ericsson = 0x1000,
    Basic = 0x8000,
    PacketRegs = 0x8001,
    /// The experimenter class, with the Open Networking Foundation's id.
    Onf = 0xffff,
}

impl Class {
    pub(super) const fn prefix(self) -> &'static str {
        match self {
            Self::NxmOf => "NXM_OF_",
            Self::NxmNx => "NXM_NX_",
            Self::Basic | Self::PacketRegs => "OXM_OF_",
            Self::Ericsson => "ERICOXM_OF_",
            Self::Onf => "ONFOXM_ET_",
        }
    }
}
