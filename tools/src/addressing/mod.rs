//! What the host has set on internal ports, which it loses when their devices are made anew.

mod messages;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use rtnetlink::packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE};
use rtnetlink::packet_route::address::{AddressFlags, AddressMessage};
use rtnetlink::packet_route::link::{LinkAttribute, LinkMessage};
use rtnetlink::packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use rtnetlink::packet_route::route::{RouteFlags, RouteMessage, RouteProtocol};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage as Message};

use self::messages::*;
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

    /// Gives it all to the devices that now have the same names. What fails does not stop the rest.
    pub fn restore(&self) -> Result<()> {
        let netlink = Netlink::open()?;
        let indexes = self.new_indexes(&netlink)?;
        for (path, value) in &self.sysctls {
            // Some can only be read.
            if fs::read_to_string(path).is_ok_and(|now| now != *value) {
                let _ = fs::write(path, value);
            }
        }
        let mut failures = Vec::new();
        let mut note = |what: String, outcome: io::Result<()>| {
            failures.extend(
                ignore_errno(Errno::EEXIST, outcome).err().map(|it| format!("{what}: {it}")),
            );
        };
        let add = |message, flags| netlink.change(message, NLM_F_CREATE | flags);
        let index_of = |old| indexes.get(&old).copied().ok_or(io::Error::from(Errno::ENODEV));
        for (name, old) in &self.links {
            let outcome = index_of(old.header.index)
                .and_then(|it| netlink.change(Message::SetLink(link_as(old, it)), 0));
            note(format!("cannot set {name} up"), outcome);
        }
        for old in self.addresses.iter().filter(|it| !is_temporary(it)) {
            let outcome = index_of(old.header.index)
                .and_then(|it| add(Message::NewAddress(address_on(old, it)), 0));
            note(format!("cannot add the address {}", show_address(old)), outcome);
        }
        for old in &self.routes {
            let mut route = route_through(old, &indexes);
            // The route that led to its gateway may have gone long ago.
            let outcome =
                ignore_errno(Errno::EEXIST, add(Message::NewRoute(route.clone()), NLM_F_APPEND))
                    .or_else(|error| {
                        route.header.flags |= RouteFlags::Onlink;
                        add(Message::NewRoute(route), NLM_F_APPEND).or(Err(error))
                    });
            note(format!("cannot add the route to {}", show_destination(old)), outcome);
        }
        for old in self.neighbours.iter().filter(|it| it.header.state == NeighbourState::Permanent)
        {
            let outcome = index_of(old.header.ifindex)
                .and_then(|it| add(Message::NewNeighbour(neighbour_on(old, it)), NLM_F_REPLACE));
            note("cannot add a static neighbour".to_owned(), outcome);
        }
        ensure!(failures.is_empty(), failures.join("\n"));
        Ok(())
    }

    /// The gateways that the host knew, or else the neighbours that it was talking to.
    pub fn witnesses(&self) -> Vec<(&NeighbourMessage, &NeighbourAddress)> {
        use NeighbourState::{Delay, Probe, Reachable, Stale};
        let those = |states: &[NeighbourState], is_wanted: &dyn Fn(&NeighbourAddress) -> bool| {
            let known = self.neighbours.iter().filter(|it| states.contains(&it.header.state));
            let known =
                known.filter_map(|it| Some((it, address_of(it).filter(|it| is_wanted(it))?)));
            Vec::from_iter(known.take(MAX_WITNESSES))
        };
        let is_gateway =
            |address: &_| self.routes.iter().flat_map(gateways).any(|it| it == *address);
        let gateways = those(&[Reachable, Delay, Probe, Stale], &is_gateway);
        if gateways.is_empty() { those(&[Reachable, Delay, Probe], &|_| true) } else { gateways }
    }

    /// Waits until one of the [witnesses](Self::witnesses) answers ARP or neighbour discovery again.
    pub fn await_network(&self, patience: Duration) -> Result<()> {
        let (netlink, start, witnesses) = (Netlink::open()?, Instant::now(), self.witnesses());
        let indexes = self.new_indexes(&netlink)?;
        let has_answered = |it: NeighbourMessage| {
            it.header.state == NeighbourState::Reachable
                && witnesses.iter().any(|(_, own)| address_of(&it) == Some(own))
        };
        while !witnesses.is_empty() && !all_neighbours(&netlink)?.any(has_answered) {
            ensure!(
                start.elapsed() < patience,
                "the host's gateway and neighbours have not answered for {patience:?}"
            );
            for &(old, address) in &witnesses {
                let mut probe = NeighbourMessage::default();
                probe.header.ifindex =
                    *indexes.get(&old.header.ifindex).context("an internal port has gone")?;
                (probe.header.family, probe.header.flags) =
                    (old.header.family, NeighbourFlags::Use);
                probe.attributes.push(NeighbourAttribute::Destination(address.clone()));
                netlink.change(Message::NewNeighbour(probe), NLM_F_CREATE)?;
            }
            thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    fn new_indexes(&self, netlink: &Netlink) -> Result<HashMap<u32, u32>> {
        let now: HashMap<_, _> = all_links(netlink)?.into_iter().collect();
        let pair = |(name, old): &(String, LinkMessage)| {
            Some((old.header.index, now.get(name)?.header.index))
        };
        Ok(self.links.iter().filter_map(pair).collect())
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
