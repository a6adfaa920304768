//! What the host has set on internal ports, which it loses when their devices are made anew.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use rtnetlink::LinkUnspec;
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE};
use rtnetlink::packet_route::address::{AddressAttribute, AddressFlags, AddressMessage};
use rtnetlink::packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use rtnetlink::packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteNextHopFlags, RouteProtocol,
};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage as Message};

use crate::netlink::{Netlink, ignore_errno};

const MAX_WITNESSES: usize = 16;

/// The kernel's own messages, with the indexes that the devices had.
pub struct Addressing {
    /// Each with its name.
    links: Vec<(String, LinkMessage)>,
    sysctls: Vec<(PathBuf, String)>,
    pub addresses: Vec<AddressMessage>,
    pub routes: Vec<RouteMessage>,
    neighbours: Vec<NeighbourMessage>,
    /// What cannot be set again, in sentences.
    pub losses: Vec<String>,
}

impl Addressing {
    pub fn read(ports: &[&str]) -> Result<Self> {
        let netlink = Netlink::open()?;
        let (links, others): (Vec<_>, Vec<_>) =
            all_links(&netlink)?.into_iter().partition(|(name, _)| ports.contains(&name.as_str()));
        let is_ours = |index| links.iter().any(|(_, link)| link.header.index == index);
        let (mut addresses, mut routes) = (Vec::new(), Vec::new());
        for request in
            [Message::GetAddress(Default::default()), Message::GetRoute(Default::default())]
        {
            for reply in netlink.request(request, NLM_F_DUMP)? {
                match reply {
                    Message::NewAddress(it) if is_ours(it.header.index) => addresses.push(it),
                    // The kernel makes these again by itself.
                    Message::NewRoute(it)
                        if matches!(
                            it.header.protocol,
                            RouteProtocol::Kernel | RouteProtocol::Ra
                        ) => {}
                    Message::NewRoute(mut it) => {
                        let leads_here = devices_of(&mut it).any(|index| is_ours(*index));
                        routes.extend(leads_here.then_some(it));
                    }
                    _ => {}
                }
            }
        }
        // A gateway must be reachable before a route can name it.
        routes.sort_by_key(|route| gateways(route).next().is_some());
        let neighbours =
            all_neighbours(&netlink)?.filter(|it| is_ours(it.header.ifindex)).collect();
        let sysctls = links.iter().flat_map(|(name, _)| sysctls(name)).collect();
        let losses = losses(ports, &links, &others);
        Ok(Self { links, sysctls, addresses, routes, neighbours, losses })
    }

    /// Whether an IPv4 address expires, as one from DHCP does.
    pub fn has_lease(&self) -> bool {
        let is_leased = |it: &AddressMessage| !flags_of(it).contains(AddressFlags::Permanent);
        self.addresses.iter().any(|it| it.header.family == AddressFamily::Inet && is_leased(it))
    }

    /// Gives it all to the devices that now have the same names.
    pub fn restore(&self) -> Result<()> {
        let netlink = Netlink::open()?;
        let indexes = self.new_indexes(&netlink)?;
        for (path, value) in &self.sysctls {
            // Some can only be read.
            if fs::read_to_string(path).is_ok_and(|now| now != *value) {
                let _ = fs::write(path, value);
            }
        }
        for (name, old) in &self.links {
            let link = LinkUnspec::new_with_index(indexes[&old.header.index]);
            let mut link =
                if old.header.flags.contains(LinkFlags::Up) { link.up() } else { link }.build();
            let is_setting = |it: &&LinkAttribute| {
                matches!(it, LinkAttribute::Address(_) | LinkAttribute::Mtu(_))
            };
            link.attributes.extend(old.attributes.iter().filter(is_setting).cloned());
            netlink
                .change(Message::SetLink(link), 0)
                .with_context(|| format!("cannot set {name} up"))?;
        }
        let add = |message, flags| {
            ignore_errno(Errno::EEXIST, netlink.change(message, NLM_F_CREATE | flags))
        };
        for old in self.addresses.iter().filter(|it| !is_temporary(it)) {
            let address = address_on(old, indexes[&old.header.index]);
            add(Message::NewAddress(address), 0)
                .with_context(|| format!("cannot add the address {:?}", old.attributes.first()))?;
        }
        for old in &self.routes {
            let route = route_through(old, &indexes);
            add(Message::NewRoute(route), NLM_F_APPEND)
                .with_context(|| format!("cannot add the route {:?}", old.attributes))?;
        }
        for old in self.neighbours.iter().filter(|it| it.header.state == NeighbourState::Permanent)
        {
            let mut neighbour = old.clone();
            neighbour.header.ifindex = indexes[&old.header.ifindex];
            neighbour.attributes.retain(|it| {
                matches!(
                    it,
                    NeighbourAttribute::Destination(_) | NeighbourAttribute::LinkLayerAddress(_)
                )
            });
            add(Message::NewNeighbour(neighbour), NLM_F_REPLACE)
                .context("cannot add a static neighbour")?;
        }
        Ok(())
    }

    /// Waits until one of the gateways answers ARP or neighbour discovery again, or if none was
    /// known, one of the neighbours that the host was talking to.
    pub fn await_network(&self, patience: Duration) -> Result<()> {
        use NeighbourState::{Delay, Probe, Reachable, Stale};
        let those = |states: &[NeighbourState], is_wanted: &dyn Fn(&NeighbourAddress) -> bool| {
            let known = self.neighbours.iter().filter(|it| states.contains(&it.header.state));
            let known =
                known.filter_map(|it| Some((it, address_of(it).filter(|it| is_wanted(it))?)));
            Vec::from_iter(known.take(MAX_WITNESSES))
        };
        let is_gateway =
            |address: &_| self.routes.iter().flat_map(gateways).any(|it| it == *address);
        let mut witnesses = those(&[Reachable, Delay, Probe, Stale], &is_gateway);
        if witnesses.is_empty() {
            witnesses = those(&[Reachable, Delay, Probe], &|_| true);
        }
        let (netlink, start) = (Netlink::open()?, Instant::now());
        let indexes = self.new_indexes(&netlink)?;
        while !witnesses.is_empty() {
            for &(old, address) in &witnesses {
                let mut probe = NeighbourMessage::default();
                (probe.header.family, probe.header.ifindex) =
                    (old.header.family, indexes[&old.header.ifindex]);
                probe.header.flags = NeighbourFlags::Use;
                probe.attributes.push(NeighbourAttribute::Destination(address.clone()));
                netlink.request(Message::NewNeighbour(probe), NLM_F_ACK | NLM_F_CREATE)?;
            }
            thread::sleep(Duration::from_millis(100));
            let is_witness = |it: &NeighbourMessage| {
                witnesses.iter().any(|(_, own)| address_of(it) == Some(own))
            };
            if all_neighbours(&netlink)?.any(|it| it.header.state == Reachable && is_witness(&it)) {
                break;
            }
            ensure!(
                start.elapsed() < patience,
                "the host's gateway and neighbours have not answered for {patience:?}"
            );
        }
        Ok(())
    }

    fn new_indexes(&self, netlink: &Netlink) -> Result<HashMap<u32, u32>> {
        let now: HashMap<_, _> = all_links(netlink)?.into_iter().collect();
        let pair = |(name, old): &(String, LinkMessage)| {
            let new = now.get(name).with_context(|| format!("the host has no interface {name}"))?;
            Ok((old.header.index, new.header.index))
        };
        self.links.iter().map(pair).collect()
    }
}

fn all_links(netlink: &Netlink) -> io::Result<Vec<(String, LinkMessage)>> {
    let named = |reply| {
        let Message::NewLink(link) = reply else { return None };
        let name = link.attributes.iter().find_map(|it| match it {
            LinkAttribute::IfName(name) => Some(name.clone()),
            _ => None,
        });
        Some((name?, link))
    };
    let replies = netlink.request(Message::GetLink(Default::default()), NLM_F_DUMP)?;
    Ok(replies.into_iter().filter_map(named).collect())
}

fn all_neighbours(netlink: &Netlink) -> io::Result<impl Iterator<Item = NeighbourMessage>> {
    let replies = netlink.request(Message::GetNeighbour(Default::default()), NLM_F_DUMP)?;
    Ok(replies
        .into_iter()
        .filter_map(|it| if let Message::NewNeighbour(it) = it { Some(it) } else { None }))
}

fn sysctls(device: &str) -> Vec<(PathBuf, String)> {
    let folders = ["ipv4", "ipv6"]
        .map(|family| fs::read_dir(format!("/proc/sys/net/{family}/conf/{device}")));
    let paths = folders.into_iter().flatten().flatten().flatten().map(|file| file.path());
    paths.filter_map(|path| fs::read_to_string(&path).ok().map(|value| (path, value))).collect()
}

fn losses(
    ports: &[&str],
    links: &[(String, LinkMessage)],
    others: &[(String, LinkMessage)],
) -> Vec<String> {
    let elsewhere = ports.iter().filter(|&port| links.iter().all(|(name, _)| name != port));
    let mut losses = Vec::from_iter(elsewhere.map(|port| {
        format!("{port} is in another network namespace, and would come back in this one without its addresses")
    }));
    for (name, link) in links {
        if link.attributes.iter().any(|it| matches!(it, LinkAttribute::Controller(_))) {
            losses.push(format!("{name} would leave the Linux bridge, bond or VRF that it is in"));
        }
        let stands_on_it = |(_, other): &&(String, LinkMessage)| {
            let is_local =
                !other.attributes.iter().any(|it| matches!(it, LinkAttribute::LinkNetNsId(_)));
            // The switch's own end of an internal port and the host's name each other.
            let is_peer = link.attributes.contains(&LinkAttribute::Link(other.header.index));
            is_local
                && !is_peer
                && other.attributes.contains(&LinkAttribute::Link(link.header.index))
        };
        losses.extend(
            others
                .iter()
                .filter(stands_on_it)
                .map(|(other, _)| format!("{other} stands on {name}, and would be deleted")),
        );
    }
    losses
}

fn flags_of(address: &AddressMessage) -> AddressFlags {
    let flags = address
        .attributes
        .iter()
        .find_map(|it| if let AddressAttribute::Flags(it) = it { Some(*it) } else { None });
    flags.unwrap_or(AddressFlags::empty())
}

/// Of IPv6's privacy extensions, which share their flag with IPv4's secondary addresses.
fn is_temporary(address: &AddressMessage) -> bool {
    address.header.family == AddressFamily::Inet6
        && flags_of(address).contains(AddressFlags::Secondary)
}

fn address_on(old: &AddressMessage, index: u32) -> AddressMessage {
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

fn route_through(old: &RouteMessage, indexes: &HashMap<u32, u32>) -> RouteMessage {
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
            hops.iter_mut().for_each(|hop| hop.flags &= RouteNextHopFlags::Onlink);
        }
    }
    devices_of(&mut route).for_each(|index| *index = indexes.get(index).copied().unwrap_or(*index));
    route
}

fn devices_of(route: &mut RouteMessage) -> impl Iterator<Item = &mut u32> {
    route.attributes.iter_mut().flat_map(|attribute| match attribute {
        RouteAttribute::Oif(index) => vec![index],
        RouteAttribute::MultiPath(hops) => {
            hops.iter_mut().map(|hop| &mut hop.interface_index).collect()
        }
        _ => Vec::new(),
    })
}

fn gateways(route: &RouteMessage) -> impl Iterator<Item = NeighbourAddress> {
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

fn address_of(neighbour: &NeighbourMessage) -> Option<&NeighbourAddress> {
    neighbour
        .attributes
        .iter()
        .find_map(|it| if let NeighbourAttribute::Destination(it) = it { Some(it) } else { None })
}
