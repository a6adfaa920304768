//! Reading the kernel's messages, and making requests of them for a device with another index.

use std::collections::HashMap;

use rtnetlink::LinkUnspec;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::address::{AddressAttribute, AddressFlags, AddressMessage};
use rtnetlink::packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use rtnetlink::packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteNextHopFlags,
};

pub fn link_as(old: &LinkMessage, index: u32) -> LinkMessage {
    let link = LinkUnspec::new_with_index(index);
    let mut link = if old.header.flags.contains(LinkFlags::Up) { link.up() } else { link }.build();
    let is_setting =
        |it: &&LinkAttribute| matches!(it, LinkAttribute::Address(_) | LinkAttribute::Mtu(_));
    link.attributes.extend(old.attributes.iter().filter(is_setting).cloned());
    link
}

pub fn flags_of(address: &AddressMessage) -> AddressFlags {
    let flags = address
        .attributes
        .iter()
        .find_map(|it| if let AddressAttribute::Flags(it) = it { Some(*it) } else { None });
    flags.unwrap_or(AddressFlags::empty())
}

/// Of IPv6's privacy extensions, which share their flag with IPv4's secondary addresses.
pub fn is_temporary(address: &AddressMessage) -> bool {
    address.header.family == AddressFamily::Inet6
        && flags_of(address).contains(AddressFlags::Secondary)
}

pub fn address_on(old: &AddressMessage, index: u32) -> AddressMessage {
    let mut address = old.clone();
    let mut flags = flags_of(old) & (AddressFlags::Noprefixroute | AddressFlags::Managetempaddr);
    // It was this host's a moment ago, and routes cannot use it while duplicates are looked for.
    flags.set(AddressFlags::Nodad, old.header.family == AddressFamily::Inet6);
    (address.header.index, address.header.flags) = (index, Default::default());
    address
        .attributes
        .retain(|it| !matches!(it, AddressAttribute::Flags(_) | AddressAttribute::Other(_)));
    address.attributes.push(AddressAttribute::Flags(flags));
    address
}

pub fn route_through(old: &RouteMessage, indexes: &HashMap<u32, u32>) -> RouteMessage {
    let mut route = old.clone();
    // The other flags and these attributes are the kernel's to report.
    route.header.flags &= RouteFlags::Onlink;
    route.attributes.retain(|it| {
        !matches!(
            it,
            RouteAttribute::CacheInfo(_) | RouteAttribute::NhId(_) | RouteAttribute::Other(_)
        )
    });
    for attribute in &mut route.attributes {
        if let RouteAttribute::MultiPath(hops) = attribute {
            hops.retain(|hop| !hop.flags.contains(RouteNextHopFlags::Dead));
            hops.iter_mut().for_each(|hop| hop.flags &= RouteNextHopFlags::Onlink);
        }
    }
    devices_of(&mut route).for_each(|index| *index = indexes.get(index).copied().unwrap_or(*index));
    route
}

pub fn devices_of(route: &mut RouteMessage) -> impl Iterator<Item = &mut u32> {
    route.attributes.iter_mut().flat_map(|attribute| match attribute {
        RouteAttribute::Oif(index) => vec![index],
        RouteAttribute::MultiPath(hops) => {
            hops.iter_mut().map(|hop| &mut hop.interface_index).collect()
        }
        _ => Vec::new(),
    })
}

pub fn gateways(route: &RouteMessage) -> impl Iterator<Item = NeighbourAddress> {
    let of_hops = route.attributes.iter().flat_map(|attribute| match attribute {
        RouteAttribute::MultiPath(hops) => hops.iter().flat_map(|hop| &hop.attributes).collect(),
        other => vec![other],
    });
    of_hops.filter_map(|attribute| match *attribute {
        RouteAttribute::Gateway(RouteAddress::Inet(ip)) => Some(NeighbourAddress::Inet(ip)),
        RouteAttribute::Gateway(RouteAddress::Inet6(ip)) => Some(NeighbourAddress::Inet6(ip)),
        _ => None,
    })
}

pub fn address_of(neighbour: &NeighbourMessage) -> Option<&NeighbourAddress> {
    neighbour
        .attributes
        .iter()
        .find_map(|it| if let NeighbourAttribute::Destination(it) = it { Some(it) } else { None })
}

pub fn neighbour_on(old: &NeighbourMessage, index: u32) -> NeighbourMessage {
    let mut neighbour = old.clone();
    neighbour.header.ifindex = index;
    neighbour.attributes.retain(|it| {
        matches!(it, NeighbourAttribute::Destination(_) | NeighbourAttribute::LinkLayerAddress(_))
    });
    neighbour
}

pub fn show_address(address: &AddressMessage) -> String {
    let ip = address.attributes.iter().find_map(|it| match it {
        AddressAttribute::Address(ip) => Some(ip.to_string()),
        _ => None,
    });
    format!("{}/{}", ip.unwrap_or_default(), address.header.prefix_len)
}

pub fn show_destination(route: &RouteMessage) -> String {
    let len = route.header.destination_prefix_length;
    let network = route.attributes.iter().find_map(|it| match it {
        RouteAttribute::Destination(RouteAddress::Inet(ip)) => Some(format!("{ip}/{len}")),
        RouteAttribute::Destination(RouteAddress::Inet6(ip)) => Some(format!("{ip}/{len}")),
        _ => None,
    });
    network.unwrap_or_else(|| "default".to_owned())
}
