//! The header between UDP and the inner frame.

use crate::key::{self, TunnelFlags};
use crate::layout::{ETHERNET_LEN, read};
use crate::{Key, Packet, TooLong};

/// Without options, for both kinds.
pub(super) const HEADER_LEN: usize = 8;
const VXLAN_HAS_VNI: [u8; 4] = [0x08, 0, 0, 0];
const GENEVE_OAM: u8 = 0x80;
const GENEVE_HAS_CRITICAL: u8 = 0x40;
const GENEVE_ETHERNET: [u8; 2] = [0x65, 0x58];
const OPTION_HEADER_LEN: usize = 4;
const OPTION_IS_CRITICAL: u8 = 0x80;
const MAX_OPTION_DATA_LEN: usize = 124;
/// The room for options in a Geneve header.
const MAX_OPTIONS_LEN: usize = 252;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Geneve,
    Vxlan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the tunnel's headers are malformed")]
pub struct BadHeader;

impl Kind {
    /// The UDP port that IANA assigned.
    pub const fn default_port(self) -> u16 {
        match self {
            Self::Geneve => 6081,
            Self::Vxlan => 4789,
        }
    }

    /// Appends the header for the identifier and flags in `tunnel`. Only Geneve carries `options`,
    /// which come from [`push_option`] or from a header that was received.
    pub fn append_header(self, tunnel: &Key, options: &[u8], out: &mut Vec<u8>) {
        let vni = ((tunnel.get(key::TUN_ID) as u32) << 8).to_be_bytes();
        if self == Self::Vxlan {
            return out.extend_from_slice([VXLAN_HAS_VNI, vni].as_flattened());
        }
        let options = &options[..options.len().min(MAX_OPTIONS_LEN) & !3];
        let is_oam = flags(tunnel).contains(TunnelFlags::OAM);
        let has_critical =
            self::options(options).any(|(_, kind, _)| kind & OPTION_IS_CRITICAL != 0);
        let flags =
            (u8::from(is_oam) * GENEVE_OAM) | (u8::from(has_critical) * GENEVE_HAS_CRITICAL);
        let first = [(options.len() / 4) as u8, flags, GENEVE_ETHERNET[0], GENEVE_ETHERNET[1]];
        out.extend_from_slice([first, vni].as_flattened());
        out.extend_from_slice(options);
    }
}

pub(super) fn flags(tunnel: &Key) -> TunnelFlags {
    TunnelFlags::from_bits_retain(tunnel.get(key::TUN_FLAGS) as u16)
}

/// A header that was received.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub len: usize,
    vni: u64,
    is_oam: bool,
}

impl Header {
    /// Reads the start of a UDP payload, and checks that an Ethernet header follows.
    #[inline]
    pub fn parse(kind: Kind, payload: &[u8]) -> Result<Self, BadHeader> {
        let fixed: &[u8; HEADER_LEN] = payload.first_chunk().ok_or(BadHeader)?;
        let (options_len, is_oam) = match kind {
            // RFC 7348 has a receiver ignore the reserved bits.
            Kind::Vxlan if fixed[0] & VXLAN_HAS_VNI[0] != 0 => (0, false),
            // The version is in the top bits of the length, and must be 0.
            Kind::Geneve if fixed[0] >> 6 == 0 && fixed[2..4] == GENEVE_ETHERNET => {
                (usize::from(fixed[0]) * 4, fixed[1] & GENEVE_OAM != 0)
            }
            _ => return Err(BadHeader),
        };
        let len = HEADER_LEN + options_len;
        let with_frame = payload.get(..len + ETHERNET_LEN).ok_or(BadHeader)?;
        let whole_options = options(&with_frame[HEADER_LEN..len]);
        let whole_len: usize = whole_options.map(|(.., data)| OPTION_HEADER_LEN + data.len()).sum();
        let header = Self { len, vni: read::<3>(fixed, 4), is_oam };
        if whole_len == options_len { Ok(header) } else { Err(BadHeader) }
    }

    /// Gives `packet` the identifier, flag and options of this header, which is at `at` in its
    /// frame, and removes all that is in front of the inner frame.
    #[inline]
    pub fn strip(self, packet: &mut Packet, at: usize) {
        packet.key.set(key::TUN_ID, self.vni.into());
        let oam = TunnelFlags::OAM.bits().into();
        packet.key.set_masked(key::TUN_FLAGS, u128::from(self.is_oam) * oam, oam);
        let options = &packet.buffer[packet.head + at..][HEADER_LEN..self.len];
        options.clone_into(&mut packet.tunnel_options);
        packet.key.set(key::TUN_OPTIONS, crate::options_digest(options).into());
        packet.remove(0, at + self.len);
    }
}

/// The class, type and data of each whole Geneve option in `wire`.
pub fn options(mut wire: &[u8]) -> impl Iterator<Item = (u16, u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[class @ .., kind, len], rest) = wire.split_first_chunk::<OPTION_HEADER_LEN>()?;
        let data;
        (data, wire) = rest.split_at_checked(usize::from(len & 0x1f) * 4)?;
        Some((u16::from_be_bytes(class), kind, data))
    })
}

/// Appends a Geneve option to `wire`, padding `data` to a multiple of four bytes.
pub fn push_option(wire: &mut Vec<u8>, class: u16, kind: u8, data: &[u8]) -> Result<(), TooLong> {
    let padded = data.len().next_multiple_of(4);
    let len = wire.len() + OPTION_HEADER_LEN + padded;
    if padded > MAX_OPTION_DATA_LEN || len > MAX_OPTIONS_LEN {
        return Err(TooLong);
    }
    wire.extend(class.to_be_bytes().into_iter().chain([kind, (padded / 4) as u8]));
    wire.extend_from_slice(data);
    wire.resize(len, 0);
    Ok(())
}
