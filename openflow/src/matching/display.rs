//! Matches as `ovs-ofctl` prints them, which is by older names and in an order of its own.

use std::fmt::{self, Display};

use vswitch_packet::key;

use super::{Match, PRESENT, builder::SHORTHANDS};
use crate::{
    Field::{self, *},
    field::{Entry, Format},
    layout,
    text::{Commas, Names, hex},
};

const BEFORE_PROTOCOL: [Field; 14] = [
    PktMark,
    ConjId,
    ActsetOutput,
    CtState,
    CtZone,
    CtMark,
    CtLabel,
    CtNwSrc,
    CtNwDst,
    CtIpv6Src,
    CtIpv6Dst,
    CtNwProto,
    CtTpSrc,
    CtTpDst,
];
const TUNNEL: [Field; 8] =
    [TunId, TunSrc, TunDst, TunIpv6Src, TunIpv6Dst, TunGbpId, TunGbpFlags, TunFlags];
const AFTER_VLAN: [Field; 41] = [
    EthSrc,
    EthDst,
    EthType,
    Ipv6Src,
    Ipv6Dst,
    Ipv6Label,
    Ipv6Exthdr,
    ArpSpa,
    ArpTpa,
    Ipv4Src,
    Ipv4Dst,
    ArpOp,
    IpProto,
    ArpSha,
    ArpTha,
    IpTos,
    IpEcn,
    IpTtl,
    MplsLabel,
    MplsTc,
    MplsTtl,
    MplsBos,
    PbbIsid,
    PbbUca,
    IpFrag,
    IcmpType,
    IcmpCode,
    Icmpv6Type,
    Icmpv6Code,
    NdTarget,
    NdSll,
    NdTll,
    NdReserved,
    NdOptionsType,
    TcpSrc,
    TcpDst,
    UdpSrc,
    UdpDst,
    SctpSrc,
    SctpDst,
    TcpFlags,
];

impl Match {
    /// The priority of a flow that is given none.
    pub const DEFAULT_PRIORITY: u16 = 0x8000;

    pub fn display(&self, names: &Names) -> impl Display {
        self.display_with_priority(Self::DEFAULT_PRIORITY, names)
    }

    /// Begins with the priority, unless that is the default.
    pub fn display_with_priority(&self, priority: u16, names: &Names) -> impl Display {
        fmt::from_fn(move |out| {
            let list = &mut Commas::new(out);
            list.unless("priority", priority, Self::DEFAULT_PRIORITY)?;
            self.write_fields(BEFORE_PROTOCOL, names, list)?;
            let said = self.write_shorthand(list)?;
            let options = self.options.iter().map(|option| TunMetadata(option.index));
            let registers = (0..layout::REGS).map(Reg);
            self.write_fields(registers.chain(TUNNEL).chain(options), names, list)?;
            self.write_fields([Metadata, InPort], names, list)?;
            self.write_fields(self.vlan_fields().iter().copied(), names, list)?;
            self.write_fields(AFTER_VLAN.into_iter().filter(|f| !said.contains(f)), names, list)
        })
    }

    /// Returns the fields that the shorthand stands for.
    fn write_shorthand(&self, list: &mut Commas) -> Result<&'static [Field], fmt::Error> {
        let (kind, protocol) = (self.get(key::ETH_TYPE).0 as u16, self.get(key::IP_PROTO).0 as u8);
        let found = SHORTHANDS.iter().find(|s| s.1 == kind && s.2.is_none_or(|p| p == protocol));
        let Some((name, _, protocol)) = found else { return Ok(&[]) };
        list.item(name)?;
        Ok(if protocol.is_some() { &[EthType, IpProto] } else { &[EthType] })
    }

    fn vlan_fields(&self) -> &'static [Field] {
        let (tci, mask) = self.get(key::VLAN_TCI);
        let by_parts = tci & PRESENT != 0 && [0x1fff, 0xf000, 0xffff].contains(&mask);
        if by_parts { &[DlVlan, DlVlanPcp] } else { &[VlanTci] }
    }

    fn write_fields(
        &self,
        fields: impl IntoIterator<Item = Field>,
        names: &Names,
        list: &mut Commas,
    ) -> fmt::Result {
        fields.into_iter().filter_map(|field| self.entry(field)).try_for_each(|entry| {
            if entry.mask.is_zero() {
                return list.item(entry.field);
            }
            let value = fmt::from_fn(|out| write_value(&entry, names, out));
            match older_name(entry.field) {
                Some(name) => list.pair(name, value),
                None => list.pair(entry.field, value),
            }
        })
    }
}

fn older_name(field: Field) -> Option<&'static str> {
    let named_like = match field {
        TcpSrc | UdpSrc | SctpSrc => TcpSrc,
        TcpDst | UdpDst | SctpDst => TcpDst,
        Icmpv6Type => IcmpType,
        Icmpv6Code => IcmpCode,
        EthSrc | EthDst | EthType | Ipv4Src | Ipv4Dst | IpFrag => field,
        _ => return None,
    };
    named_like.info().names.last().copied()
}

fn write_value(entry: &Entry, names: &Names, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (value, mask) = (entry.value.to_u128(), entry.mask.to_u128());
    let digits = match entry.field {
        EthType | VlanTci => 4,
        Ipv6Label => 5,
        CtZone => return write!(out, "{value}"),
        TunFlags => return out.write_str(if value == 0 { "-oam" } else { "+oam" }),
        field if field.info().format == Format::Decimal && !entry.is_exact() => {
            return write!(out, "{value:#x}/{}", hex(mask));
        }
        _ => return entry.display(names).fmt(out),
    };
    write!(out, "0x{value:0digits$x}")?;
    if entry.is_exact() { Ok(()) } else { write!(out, "/0x{mask:0digits$x}") }
}
