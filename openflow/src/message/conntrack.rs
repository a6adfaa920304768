//! Flushing tracked connections.

use std::net::{IpAddr, Ipv6Addr};

pub use vswitch_packet::TupleFilter as CtTupleFilter;

use super::wire::{aligned, for_each_property, unknown_property};
use crate::error::ensure;
use crate::{ErrorCode, Reader, Result};

/// The connections to forget. The default is all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CtFlush {
    pub zone: Option<u16>,
    pub protocol: Option<u8>,
    pub original: CtTupleFilter,
    pub reply: CtTupleFilter,
}

// An unknown property is refused: without its condition, more would be flushed than was meant.
impl CtFlush {
    pub(super) fn decode(body: &mut Reader) -> Result<Self> {
        aligned(body)?;
        let protocol = Some(body.u8()?).filter(|&protocol| protocol != 0);
        body.zeros(7, ErrorCode::NXBRC_MUST_BE_ZERO)?;
        let mut flush = Self { protocol, ..Self::default() };
        for_each_property(body, |kind, property| {
            match kind {
                0 => flush.original = decode_tuple(property)?,
                1 => flush.reply = decode_tuple(property)?,
                2 => flush.zone = Some(property.u16()?),
                _ => return Err(unknown_property("a conntrack flush", kind)),
            }
            Ok(())
        })?;
        let addresses = [flush.original, flush.reply].map(|tuple| [tuple.src, tuple.dst]);
        let mut families = addresses.as_flattened().iter().flatten().map(IpAddr::is_ipv4);
        let first = families.next();
        ensure!(families.all(|v4| Some(v4) == first), OFPBPC_BAD_VALUE, "IPv4 is mixed with IPv6");
        Ok(flush)
    }
}

fn decode_tuple(nested: &mut Reader) -> Result<CtTupleFilter> {
    let address = |octets: [u8; 16]| {
        Some(Ipv6Addr::from(octets).to_canonical()).filter(|address| !address.is_unspecified())
    };
    let mut tuple = CtTupleFilter::default();
    nested.skip(4)?;
    for_each_property(nested, |kind, property| {
        match kind {
            0 => tuple.src = address(property.array()?),
            1 => tuple.dst = address(property.array()?),
            2 => tuple.src_port = Some(property.u16()?).filter(|&port| port != 0),
            3 => tuple.dst_port = Some(property.u16()?).filter(|&port| port != 0),
            // OVS's encoder writes the ICMP properties even when they were not given, as zeros.
            4 => tuple.icmp_id = Some(property.u16()?).filter(|&id| id != 0),
            5 => tuple.icmp_type = Some(property.u8()?).filter(|&kind| kind != 0),
            6 => tuple.icmp_code = Some(property.u8()?).filter(|&code| code != 0),
            _ => return Err(unknown_property("a conntrack tuple", kind)),
        }
        Ok(())
    })?;
    Ok(tuple)
}
