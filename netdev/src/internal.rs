//! The devices of an internal port: a veth pair, with one end for the host and one for the switch.
//!
//! A veth keeps a frame's mark, offload state and bytes as they are within a namespace, so marks
//! need no tag that tcpdump would show. The pair outlives the daemon, and the switch's end stays in
//! reach when the host's end is renamed or moved to another namespace.

use std::io;

use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use rtnetlink::packet_route::RouteNetlinkMessage as Message;
use rtnetlink::packet_route::link::LinkMessage;
use rtnetlink::{LinkUnspec, LinkVeth};
use vswitch_packet::Mac;

use crate::error::{During, Error};
use crate::host::{Link, LinkKind, Netlink};
use crate::isolation::{self, Direction};
use crate::ports::Owner;

/// The most that a veth allows, so that only the host's end sets a limit.
const SWITCH_END_MTU: u32 = 65535;

/// The name proves whose device it is, from the moment that it exists.
fn switch_end_name(owner: Owner, port: &str) -> String {
    format!("vsw{:012x}", owner.digest(port) >> 16)
}

/// The name of the port whose switch end `link` is, if it is one of `owner`'s.
pub(crate) fn port_name(owner: Owner, link: &Link) -> Option<&str> {
    link.alias.as_deref().filter(|port| switch_end_name(owner, port) == link.name)
}

pub(crate) async fn find_switch_end(
    netlink: &Netlink,
    owner: Owner,
    port: &str,
) -> Result<Option<Link>, Error> {
    let link = netlink.link_named(&switch_end_name(owner, port)).await?;
    Ok(link.filter(|link| link.kind == LinkKind::Veth))
}

/// Creates the pair, with both ends down, and returns the switch's end.
pub(crate) async fn create(netlink: &Netlink, owner: Owner, port: &str) -> Result<Link, Error> {
    let pair = LinkVeth::new(&switch_end_name(owner, port), port).build();
    match netlink.request(Message::NewLink(pair), NLM_F_CREATE | NLM_F_EXCL).await {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Err(Error::NameTaken),
        result => result.during("create the device")?,
    };
    find_switch_end(netlink, owner, port).await?.ok_or(Error::NoDevice)
}

/// Cuts the switch's end off from the host's stack, and only then brings it up.
pub(crate) async fn prepare(
    netlink: &Netlink,
    owner: Owner,
    port: &str,
    switch_end: &Link,
) -> Result<(), Error> {
    for direction in [Direction::Ingress, Direction::Egress] {
        isolation::block(netlink, switch_end.index, direction, owner.class()).await?;
    }
    let settings = LinkUnspec::new_with_index(switch_end.index).alias(port).mtu(SWITCH_END_MTU);
    netlink.set_link(settings.arp(false).up().build()).await.during("bring the device up")
}

/// Gives the host's end its address and returns it, unless it has left this namespace.
pub(crate) async fn configure_host_end(
    netlink: &Netlink,
    switch_end: &Link,
    mac: Option<Mac>,
) -> Result<Option<Link>, Error> {
    let Some(index) = switch_end.peer else { return Ok(None) };
    let link = netlink.link(index).await?.ok_or(Error::NoDevice)?;
    // Setting an address, even the same one, flushes the host's neighbours.
    if let Some(mac) = mac.filter(|&mac| mac != link.mac) {
        netlink.set_mac(index, mac).await?;
    }
    netlink.link(index).await
}

pub(crate) async fn delete(netlink: &Netlink, switch_end: &Link) -> Result<(), Error> {
    let mut link = LinkMessage::default();
    link.header.index = switch_end.index;
    netlink.request(Message::DelLink(link), 0).await.during("delete the device")?;
    Ok(())
}
