//! The header in front of the inner frame.

use super::gre;
use crate::key::{self, TunnelFlags, ip_proto};
use crate::layout::{ETHERNET_LEN, read};
use crate::{Key, Packet, TooLong};

/// Of VXLAN, and of Geneve without options.
pub(super) const HEADER_LEN: usize = 8;
const VXLAN_HAS_VNI: u8 = 0x08;
const VXLAN_HAS_POLICY: u8 = 0x80;
/// The policy's identifier, and its flags "don't learn" and "applied".
const POLICY_BITS: u32 = 0x48_ffff;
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
    Gre,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the tunnel's headers are malformed")]
pub struct BadHeader;

impl Kind {
    /// The protocol in the outer IP header.
    pub const fn protocol(self) -> u8 {
        match self {
            Self::Geneve | Self::Vxlan => ip_proto::UDP,
            Self::Gre => ip_proto::GRE,
        }
    }

    /// The UDP port that IANA assigned, or 0.
    pub const fn default_port(self) -> u16 {
        match self {
            Self::Geneve => 6081,
            Self::Vxlan => 4789,
            Self::Gre => 0,
        }
    }

    /// Appends the header for the identifier and flags in `tunnel`. Only Geneve carries `options`,
    /// which come from [`push_option`] or from a header that was received.
    pub fn append_header(self, tunnel: &Key, options: &[u8], out: &mut Vec<u8>) {
        let id = tunnel.get(key::TUN_ID) as u32;
        let (vni, policy) =
            ((id << 8).to_be_bytes(), tunnel.get(key::TUN_GBP) as u32 & POLICY_BITS);
        match self {
            Self::Gre => gre::append_header(id, flags(tunnel), out),
            Self::Vxlan => {
                let flags = VXLAN_HAS_VNI | if policy == 0 { 0 } else { VXLAN_HAS_POLICY };
                out.extend_from_slice(
                    [(u32::from(flags) << 24 | policy).to_be_bytes(), vni].as_flattened(),
                );
            }
            Self::Geneve => Self::append_geneve(vni, tunnel, options, out),
        }
    }

    fn append_geneve(vni: [u8; 4], tunnel: &Key, options: &[u8], out: &mut Vec<u8>) {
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
    options_len: usize,
    id: u64,
    policy: u32,
    is_oam: bool,
}

impl Header {
    /// Reads what follows the outer UDP or IP header, and checks that it has an Ethernet header.
    #[inline]
    pub fn parse(kind: Kind, payload: &[u8]) -> Result<Self, BadHeader> {
        let fixed: &[u8; HEADER_LEN] = payload.first_chunk().ok_or(BadHeader)?;
        let plain = Self {
            len: HEADER_LEN,
            options_len: 0,
            id: read::<3>(fixed, 4),
            policy: 0,
            is_oam: false,
        };
        let header = match kind {
            // RFC 7348 has a receiver ignore the reserved bits.
            Kind::Vxlan if fixed[0] & VXLAN_HAS_VNI != 0 => {
                let policy = read::<3>(fixed, 1) as u32 & POLICY_BITS;
                Self { policy: if fixed[0] & VXLAN_HAS_POLICY == 0 { 0 } else { policy }, ..plain }
            }
            // The version is in the top bits of the length, and must be 0.
            Kind::Geneve if fixed[0] >> 6 == 0 && fixed[2..4] == GENEVE_ETHERNET => {
                let options_len = usize::from(fixed[0]) * 4;
                Self {
                    len: HEADER_LEN + options_len,
                    options_len,
                    is_oam: fixed[1] & GENEVE_OAM != 0,
                    ..plain
                }
            }
            Kind::Gre => {
                gre::parse(payload).map(|(len, id)| Self { len, id, ..plain }).ok_or(BadHeader)?
            }
            Kind::Vxlan | Kind::Geneve => return Err(BadHeader),
        };
        let with_frame = payload.get(..header.len + ETHERNET_LEN).ok_or(BadHeader)?;
        let whole_options = options(&with_frame[header.len - header.options_len..header.len]);
        let whole_len: usize = whole_options.map(|(.., data)| OPTION_HEADER_LEN + data.len()).sum();
        if whole_len == header.options_len { Ok(header) } else { Err(BadHeader) }
    }

    /// Gives `packet` the identifier, flag and options of this header, which is at `at` in its
    /// frame, and removes all that is in front of the inner frame.
    #[inline]
    pub fn strip(self, packet: &mut Packet, at: usize) {
        packet.key.set(key::TUN_ID, self.id.into());
        packet.key.set(key::TUN_GBP, self.policy.into());
        let oam = TunnelFlags::OAM.bits().into();
        packet.key.set_masked(key::TUN_FLAGS, u128::from(self.is_oam) * oam, oam);
        let options = &packet.buffer[packet.head + at..][self.len - self.options_len..self.len];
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
