//! Nicira's `encap` and `decap`, for Ethernet and MPLS.

use std::fmt;

use vswitch_packet::key::eth_type;

use super::Action;
use crate::error::ensure;
use crate::text::{Parsed, Span};
use crate::wire::BufMut;
use crate::{Reader, Result};

/// Says what a packet's first header is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PacketType {
    namespace: u16,
    number: u16,
}

const HEADERS: [(&str, PacketType); 3] = [
    ("ethernet", PacketType::ETHERNET),
    ("mpls", PacketType { namespace: PacketType::ETHERTYPES, number: eth_type::MPLS }),
    ("mpls_mc", PacketType { namespace: PacketType::ETHERTYPES, number: eth_type::MPLS_MULTICAST }),
];

impl PacketType {
    pub const ETHERNET: Self = Self { namespace: 0, number: 0 };
    /// Whatever the header that `decap` removes says.
    const NEXT: Self = Self { namespace: 0, number: 0xfffe };
    const ETHERTYPES: u16 = 1;

    pub fn eth_type(self) -> Option<u16> {
        (self.namespace == Self::ETHERTYPES).then_some(self.number)
    }

    pub(super) fn encode(self, out: &mut Vec<u8>) {
        [0, self.namespace, self.number].into_iter().for_each(|number| out.put_u16(number));
    }

    fn decode(body: &mut Reader) -> Result<Self> {
        body.skip(2)?;
        Ok(Self { namespace: body.u16()?, number: body.u16()? })
    }

    fn header_name(self) -> Option<&'static str> {
        HEADERS.into_iter().find(|&(_, kind)| kind == self).map(|(name, _)| name)
    }
}

pub fn decode_encap(body: &mut Reader) -> Result<Action> {
    let header = PacketType::decode(body)?;
    ensure!(
        header.header_name().is_some(),
        NXBAC_BAD_HEADER_TYPE,
        "encap adds only Ethernet and MPLS"
    );
    ensure!(body.is_empty(), NXBAC_UNKNOWN_ED_PROP, "this encap takes no property");
    Ok(Action::Encap(header))
}

pub fn decode_decap(body: &mut Reader) -> Result<Action> {
    let inner = PacketType::decode(body)?;
    ensure!(body.is_empty(), NXBAC_UNKNOWN_ED_PROP, "decap takes no property");
    Ok(Action::Decap(inner))
}

pub fn parse_encap(text: Span) -> Parsed<Action> {
    let header = HEADERS.into_iter().find(|(name, _)| text.is(name));
    header
        .map(|(_, kind)| Action::Encap(kind))
        .ok_or_else(|| text.expected("ethernet, mpls or mpls_mc"))
}

pub fn parse_decap(text: Span) -> Parsed<Action> {
    let malformed = || text.expected("nothing, or packet_type(ns=N,type=N)");
    let inner = match Vec::from_iter(text.pairs())[..] {
        [] => PacketType::NEXT,
        [only] if only.key.is("packet_type") => match Vec::from_iter(only.value.pairs())[..] {
            [namespace, number] if namespace.key.is("ns") && number.key.is("type") => {
                PacketType { namespace: namespace.value.number()?, number: number.value.number()? }
            }
            _ => return Err(malformed()),
        },
        _ => return Err(malformed()),
    };
    Ok(Action::Decap(inner))
}

pub fn write_encap(header: PacketType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(out, "encap({})", header.header_name().unwrap_or_default())
}

pub fn write_decap(inner: PacketType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    match inner {
        PacketType::NEXT => out.write_str("decap()"),
        PacketType { namespace, number } => {
            write!(out, "decap(packet_type(ns={namespace},type={}))", crate::text::hex(number))
        }
    }
}
