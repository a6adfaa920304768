//! Which connections to flush.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use vswitch_packet::TupleFilter;
use vswitch_packet::key::ip_proto;

use crate::entry::Entry;
use crate::tuple::{Tuple, has_ports};
use crate::{Flow, Transport, Zone};

/// Matches the connections that agree with every part that is given. The default matches all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// `None` means every zone; but as in OVS, zone 0 if `original` is complete.
    pub zone: Option<Zone>,
    pub protocol: Option<u8>,
    pub original: TupleFilter,
    pub reply: TupleFilter,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidFilter {
    #[error("invalid conntrack tuple field: {0}")]
    UnknownField(String),
    #[error("{value:?} is not a valid value for {field}")]
    BadValue { field: String, value: String },
    #[error("{0} is given twice, with different values")]
    Conflict(String),
    #[error("IPv4 and IPv6 addresses are mixed")]
    MixedFamilies,
    #[error("ct_tp_src and ct_tp_dst need ct_nw_proto to be 6, 17 or 132")]
    PortsWithoutProtocol,
    #[error("icmp_id, icmp_type and icmp_code need ct_nw_proto to be 1 or 58")]
    IcmpWithoutProtocol,
}

impl Filter {
    /// Parses the tuples of `dpctl/flush-conntrack`, such as `ct_nw_src=10.0.0.1,ct_nw_proto=6`.
    /// Either may be empty.
    pub fn parse(zone: Option<Zone>, original: &str, reply: &str) -> Result<Self, InvalidFilter> {
        let mut protocol = None;
        let original = parse_flow(original, &mut protocol)?;
        let reply = parse_flow(reply, &mut protocol)?;
        let flows = [&original, &reply];
        let addresses = || flows.iter().flat_map(|flow| [flow.src, flow.dst]).flatten();
        if addresses().any(|ip| ip.is_ipv4()) && addresses().any(|ip| ip.is_ipv6()) {
            return Err(InvalidFilter::MixedFamilies);
        }
        if flows.iter().any(|flow| names_ports(flow)) && !protocol.is_some_and(has_ports) {
            return Err(InvalidFilter::PortsWithoutProtocol);
        }
        let is_icmp = matches!(protocol, Some(ip_proto::ICMP | ip_proto::ICMPV6));
        if flows.iter().any(|flow| names_icmp(flow)) && !is_icmp {
            return Err(InvalidFilter::IcmpWithoutProtocol);
        }
        Ok(Self { zone, protocol, original, reply })
    }

    /// The original tuple, if all of it is given: then one lookup replaces a walk of the table.
    pub(crate) fn complete_tuple(&self) -> Option<Tuple> {
        let (flow, protocol) = (&self.original, self.protocol?);
        let (src_port, dst_port) = if has_ports(protocol) {
            (flow.src_port?, flow.dst_port?)
        } else {
            (flow.icmp_id?, u16::from_be_bytes([flow.icmp_type?, flow.icmp_code?]))
        };
        let (src, dst, zone) = (flow.src?, flow.dst?, self.zone.unwrap_or_default());
        let tuple = Tuple::new(zone, src.is_ipv6(), protocol, src.into(), dst.into());
        Some(tuple.with_ports(src_port, dst_port))
    }

    /// Ignores the zone, since the caller visits only that zone's connections.
    pub(crate) fn matches(&self, entry: &Entry) -> bool {
        agrees(self.protocol, entry.original().protocol())
            && flow_matches(&self.original, Flow::new(entry.original()))
            && flow_matches(&self.reply, Flow::new(entry.reply()))
    }
}

fn parse_flow(text: &str, protocol: &mut Option<u8>) -> Result<TupleFilter, InvalidFilter> {
    let mut flow = TupleFilter::default();
    let items = text.split(|c: char| c == ',' || c.is_whitespace());
    for item in items.filter(|item| !item.is_empty()) {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        let field = Field { name, value };
        let ipv4 = || value.parse::<Ipv4Addr>().ok().map(IpAddr::V4);
        let ipv6 = || value.parse::<Ipv6Addr>().ok().map(IpAddr::V6);
        match name {
            "ct_nw_src" => field.store(&mut flow.src, ipv4()),
            "ct_nw_dst" => field.store(&mut flow.dst, ipv4()),
            "ct_ipv6_src" => field.store(&mut flow.src, ipv6()),
            "ct_ipv6_dst" => field.store(&mut flow.dst, ipv6()),
            "ct_nw_proto" => field.store(protocol, number(value)),
            "ct_tp_src" => field.store(&mut flow.src_port, number(value)),
            "ct_tp_dst" => field.store(&mut flow.dst_port, number(value)),
            "icmp_id" => field.store(&mut flow.icmp_id, number(value)),
            "icmp_type" => field.store(&mut flow.icmp_type, number(value)),
            "icmp_code" => field.store(&mut flow.icmp_code, number(value)),
            _ => Err(InvalidFilter::UnknownField(name.escape_debug().to_string())),
        }?;
    }
    Ok(flow)
}

fn names_ports(filter: &TupleFilter) -> bool {
    filter.src_port.is_some() || filter.dst_port.is_some()
}

fn names_icmp(filter: &TupleFilter) -> bool {
    filter.icmp_id.is_some() || filter.icmp_type.is_some() || filter.icmp_code.is_some()
}

fn flow_matches(filter: &TupleFilter, flow: Flow) -> bool {
    let transport = match flow.transport {
        Transport::Ports { src, dst } => {
            !names_icmp(filter) && agrees(filter.src_port, src) && agrees(filter.dst_port, dst)
        }
        Transport::Icmp { id, kind, code } => {
            !names_ports(filter)
                && agrees(filter.icmp_id, id)
                && agrees(filter.icmp_type, kind)
                && agrees(filter.icmp_code, code)
        }
    };
    transport && agrees(filter.src, flow.src) && agrees(filter.dst, flow.dst)
}

struct Field<'a> {
    name: &'a str,
    value: &'a str,
}

impl Field<'_> {
    fn store<T: PartialEq>(
        &self,
        slot: &mut Option<T>,
        parsed: Option<T>,
    ) -> Result<(), InvalidFilter> {
        if parsed.is_none() {
            return Err(InvalidFilter::BadValue {
                field: self.name.into(),
                value: self.value.into(),
            });
        }
        if slot.is_some() && *slot != parsed {
            return Err(InvalidFilter::Conflict(self.name.into()));
        }
        *slot = parsed;
        Ok(())
    }
}

fn number<T: TryFrom<u32>>(text: &str) -> Option<T> {
    let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |digits| (digits, 16));
    u32::from_str_radix(digits, radix).ok()?.try_into().ok()
}

fn agrees<T: PartialEq>(wanted: Option<T>, value: T) -> bool {
    wanted.is_none_or(|wanted| wanted == value)
}
