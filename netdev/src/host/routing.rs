//! What the host knows of where to send IP packets. Links are given by their indexes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rtnetlink::packet_route::address::AddressAttribute;
use rtnetlink::packet_route::neighbour::{NeighbourAddress, NeighbourAttribute};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteNextHopFlags, RouteType, RouteVia,
};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use vswitch_packet::Mac;

/// One of the host's own addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub link: u32,
    pub ip: IpAddr,
    pub prefix_len: u8,
}

impl Address {
    pub(super) fn parse(message: Message) -> Option<Self> {
        let Message::NewAddress(message) = message else { return None };
        // Where there are both, `Address` is the far end of a point-to-point link.
        let ip = message.attributes.iter().fold(None, |found, attribute| match attribute {
            AddressAttribute::Local(ip) => Some(*ip),
            AddressAttribute::Address(ip) => found.or(Some(*ip)),
            _ => found,
        })?;
        Some(Self { link: message.header.index, ip, prefix_len: message.header.prefix_len })
    }
}

/// A unicast route of the main table. Of several next hops, the first live one is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub prefix: IpAddr,
    pub prefix_len: u8,
    pub gateway: Option<IpAddr>,
    pub link: u32,
    /// The preferred source address.
    pub source: Option<IpAddr>,
    pub metric: u32,
}

impl Route {
    pub(super) fn parse(message: Message) -> Option<Self> {
        let Message::NewRoute(message) = message else { return None };
        let header = &message.header;
        if header.table != RouteHeader::RT_TABLE_MAIN || header.kind != RouteType::Unicast {
            return None;
        }
        let prefix = match header.address_family {
            AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
            AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => return None,
        };
        let prefix_len = header.destination_prefix_length;
        let mut route =
            Self { prefix, prefix_len, gateway: None, link: 0, source: None, metric: 0 };
        route.read(&message.attributes);
        (route.link != 0).then_some(route)
    }

    fn read(&mut self, attributes: &[RouteAttribute]) {
        for attribute in attributes {
            match attribute {
                RouteAttribute::Destination(to) => self.prefix = ip(to).unwrap_or(self.prefix),
                RouteAttribute::Gateway(gateway) => self.gateway = ip(gateway),
                RouteAttribute::Via(RouteVia::Inet6(via)) => self.gateway = Some((*via).into()),
                RouteAttribute::PrefSource(source) => self.source = ip(source),
                RouteAttribute::Oif(link) => self.link = *link,
                RouteAttribute::Priority(metric) => self.metric = *metric,
                RouteAttribute::MultiPath(hops) => {
                    let dead = RouteNextHopFlags::Dead;
                    if let Some(hop) = hops.iter().find(|hop| !hop.flags.contains(dead)) {
                        self.link = hop.interface_index;
                        self.read(&hop.attributes);
                    }
                }
                _ => {}
            }
        }
    }
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(ip) => Some(ip.into()),
        RouteAddress::Inet6(ip) => Some(ip.into()),
        _ => None,
    }
}

/// A unicast neighbour whose Ethernet address the host knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbour {
    pub link: u32,
    pub ip: IpAddr,
    pub mac: Mac,
}

impl Neighbour {
    pub(super) fn parse(message: Message) -> Option<Self> {
        let Message::NewNeighbour(message) = message else { return None };
        let (mut ip, mut mac) = (None, None);
        for attribute in message.attributes {
            match attribute {
                NeighbourAttribute::Destination(NeighbourAddress::Inet(v4)) => ip = Some(v4.into()),
                NeighbourAttribute::Destination(NeighbourAddress::Inet6(v6)) => {
                    ip = Some(v6.into())
                }
                NeighbourAttribute::LinkLayerAddress(bytes) => mac = bytes.try_into().ok().map(Mac),
                _ => {}
            }
        }
        let mac = mac.filter(|mac| !mac.is_multicast() && *mac != Mac::default())?;
        Some(Self { link: message.header.ifindex, ip: ip?, mac })
    }
}
