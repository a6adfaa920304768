//! What the plugin does to devices, addresses and routes.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;

use ipnet::IpNet;
use nix::errno::Errno;
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL};
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use rtnetlink::packet_route::link::{InfoData, InfoVeth, LinkAttribute, LinkFlags, LinkMessage};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteMetric, RouteScope,
};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use rtnetlink::{AddressMessageBuilder, LinkUnspec, LinkVeth, RouteMessageBuilder};

use super::outcome::Route;
pub use crate::netlink::Netlink;
use crate::netlink::ignore_errno;

#[derive(Default)]
pub struct Link {
    pub index: u32,
    pub mac: Vec<u8>,
    pub mtu: u32,
    /// Both it and its peer are up.
    pub carrier: bool,
}

impl Link {
    fn parse(message: Message) -> Option<Self> {
        let Message::NewLink(LinkMessage { header, attributes, .. }) = message else { return None };
        let carrier = header.flags.contains(LinkFlags::LowerUp);
        let mut link = Self { index: header.index, carrier, ..Self::default() };
        for attribute in attributes {
            match attribute {
                LinkAttribute::Address(mac) => link.mac = mac,
                LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                _ => {}
            }
        }
        Some(link)
    }

    pub fn mac_text(&self) -> String {
        self.mac.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
    }
}

impl Netlink {
    pub fn link(&self, name: &str) -> io::Result<Link> {
        let replies = self.request(Message::GetLink(named(name)), NLM_F_ACK)?;
        replies.into_iter().find_map(Link::parse).ok_or(Errno::ENODEV.into())
    }

    /// Makes a pair, with both ends down and the peer in `namespace`.
    pub fn add_veth(
        &self,
        name: &str,
        peer: &str,
        namespace: &File,
        mtu: Option<u32>,
    ) -> io::Result<()> {
        let mut far = LinkUnspec::new_with_name(peer).setns_by_fd(namespace.as_raw_fd()).build();
        far.attributes.extend(mtu.map(LinkAttribute::Mtu));
        let far = InfoData::Veth(InfoVeth::Peer(far));
        let mut near = LinkVeth::new(name, peer).set_info_data(far).build();
        near.attributes.extend(mtu.map(LinkAttribute::Mtu));
        self.change(Message::NewLink(near), NLM_F_CREATE | NLM_F_EXCL)
    }

    /// Deletes a device, if it exists.
    pub fn delete_link(&self, name: &str) -> io::Result<()> {
        ignore_errno(Errno::ENODEV, self.change(Message::DelLink(named(name)), 0))
    }

    pub fn set_up(&self, name: &str) -> io::Result<()> {
        self.change(Message::SetLink(LinkUnspec::new_with_name(name).up().build()), 0)
    }

    /// Sets a device down, if it exists.
    pub fn set_down(&self, name: &str) -> io::Result<()> {
        let message = Message::SetLink(LinkUnspec::new_with_name(name).down().build());
        ignore_errno(Errno::ENODEV, self.change(message, 0))
    }

    pub fn set_mac(&self, name: &str, mac: Vec<u8>) -> io::Result<()> {
        self.change(Message::SetLink(LinkUnspec::new_with_name(name).address(mac).build()), 0)
    }

    pub fn add_address(&self, index: u32, address: IpNet) -> io::Result<()> {
        let len = address.prefix_len();
        let mut message = match address.addr() {
            IpAddr::V4(ip) => AddressMessageBuilder::<Ipv4Addr>::new().address(ip, len).build(),
            IpAddr::V6(ip) => AddressMessageBuilder::<Ipv6Addr>::new().address(ip, len).build(),
        };
        message.header.index = index;
        // The lease says that the address is free, and looking for duplicates takes a second.
        message.header.flags.set(AddressHeaderFlags::Nodad, address.addr().is_ipv6());
        self.change(Message::NewAddress(message), NLM_F_CREATE | NLM_F_EXCL)
    }

    pub fn addresses(&self, index: u32) -> io::Result<Vec<IpNet>> {
        let replies = self.request(Message::GetAddress(AddressMessage::default()), NLM_F_DUMP)?;
        let parse = |reply| match reply {
            Message::NewAddress(message) if message.header.index == index => {
                message.attributes.iter().find_map(|attribute| match attribute {
                    AddressAttribute::Address(ip) => {
                        IpNet::new(*ip, message.header.prefix_len).ok()
                    }
                    _ => None,
                })
            }
            _ => None,
        };
        Ok(replies.into_iter().filter_map(parse).collect())
    }

    /// Adds a route, behind any that another interface has to the same place. `is_foreign` says
    /// that its next hop is in none of the interface's subnets.
    pub fn add_route(&self, index: u32, route: &Route, is_foreign: bool) -> io::Result<()> {
        let mut builder = RouteMessageBuilder::<IpAddr>::new()
            .output_interface(index)
            .destination_prefix(route.dst.network(), route.dst.prefix_len())
            .map_err(io::Error::other)?;
        builder = match route.gw {
            Some(hop) if is_foreign => builder.onlink().gateway(hop).map_err(io::Error::other)?,
            Some(hop) => builder.gateway(hop).map_err(io::Error::other)?,
            None => builder.scope(route.scope.map_or(RouteScope::Link, RouteScope::from)),
        };
        let mut message = builder.build();
        let metrics = [route.mtu.map(RouteMetric::Mtu), route.advmss.map(RouteMetric::Advmss)];
        message.attributes.push(RouteAttribute::Metrics(metrics.into_iter().flatten().collect()));
        message.attributes.extend(route.priority.map(RouteAttribute::Priority));
        message.attributes.extend(route.table.map(RouteAttribute::Table));
        ignore_errno(
            Errno::EEXIST,
            self.change(Message::NewRoute(message), NLM_F_CREATE | NLM_F_APPEND),
        )
    }

    /// Where the routes of all tables lead.
    pub fn destinations(&self) -> io::Result<Vec<IpNet>> {
        let replies = self.request(Message::GetRoute(RouteMessage::default()), NLM_F_DUMP)?;
        Ok(replies.into_iter().filter_map(destination).collect())
    }
}

fn named(name: &str) -> LinkMessage {
    LinkUnspec::new_with_name(name).build()
}

fn destination(message: Message) -> Option<IpNet> {
    let Message::NewRoute(route) = message else { return None };
    let mut address: IpAddr = match route.header.address_family {
        AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
        AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    for attribute in route.attributes {
        match attribute {
            RouteAttribute::Destination(RouteAddress::Inet(ip)) => address = ip.into(),
            RouteAttribute::Destination(RouteAddress::Inet6(ip)) => address = ip.into(),
            _ => {}
        }
    }
    IpNet::new(address, route.header.destination_prefix_length).ok()
}
