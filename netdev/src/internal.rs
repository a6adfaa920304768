//! The devices of an internal port: a veth pair, with one end for the host and one for the switch.
//!
//! A veth keeps a frame's mark, offload state and bytes as they are within a namespace, so marks
//! need no tag that tcpdump would show. The pair outlives the daemon, and the switch's end stays in
//! reach when the host's end is renamed or moved to another namespace.

use std::io;

use rtnetlink::packet_route::link::{InfoData, InfoKind, InfoVeth, LinkAttribute, State};
use rtnetlink::{LinkMessageBuilder, LinkUnspec};
use vswitch_packet::Mac;

use crate::device::Owner;
use crate::device::isolation::filter;
use crate::error::{During, Error};
use crate::host::ethtool::Features;
use crate::host::tc::Direction;
use crate::host::{Link, LinkKind, Netlink};

const PREFIX: &str = "vsw";
/// The most that a veth allows, so that only the host's end sets a limit.
const SWITCH_END_MTU: u32 = 65535;

/// The name of the port whose switch end `link` is, if it is one of `owner`'s.
pub(crate) fn port_name(owner: Owner, link: &Link) -> Option<&str> {
    owner.port_of(PREFIX, link)
}

pub(crate) async fn find_switch_end(
    netlink: &Netlink,
    owner: Owner,
    port: &str,
) -> Result<Option<Link>, Error> {
    let link = netlink.link_named(&owner.device_name(PREFIX, port)).await?;
    Ok(link.filter(|link| link.kind == LinkKind::Veth))
}

/// Creates the pair, with both ends down, and returns the switch's end. Both have their addresses
/// from the start, since udev replaces one that the kernel has made up.
pub(crate) async fn create(
    netlink: &Netlink,
    owner: Owner,
    port: &str,
    mac: Option<Mac>,
) -> Result<Link, Error> {
    let host_end = LinkUnspec::new_with_name(port).address(mac.unwrap_or_else(random_mac).0.into());
    let pair = LinkMessageBuilder::<LinkUnspec>::new_with_info_kind(InfoKind::Veth)
        .name(owner.device_name(PREFIX, port))
        .address(random_mac().0.into())
        .set_info_data(InfoData::Veth(InfoVeth::Peer(host_end.build())));
    netlink.add_link(pair.build()).await.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => Error::NameTaken,
        io::ErrorKind::AddrNotAvailable => {
            Error::new("give the device that Ethernet address", error)
        }
        _ => Error::new("create the device", error),
    })?;
    let switch_end = find_switch_end(netlink, owner, port).await?.ok_or(Error::NoDevice)?;
    // For up to a second the kernel would call the new pair running, and floods would fail on it.
    let state = LinkUnspec::new_with_index(switch_end.index);
    let state = state.append_extra_attribute(LinkAttribute::OperState(State::Dormant));
    netlink.set_link(state.build()).await.during("create the device")?;
    Ok(switch_end)
}

/// A locally administered unicast address.
fn random_mac() -> Mac {
    let mut bytes: [u8; 6] = rand::random();
    bytes[0] = bytes[0] & !1 | 2;
    Mac(bytes)
}

/// Cuts the switch's end off from the host's stack, and only then brings it up.
pub(crate) async fn prepare(
    netlink: &Netlink,
    owner: Owner,
    port: &str,
    switch_end: &Link,
) -> Result<(), Error> {
    for direction in [Direction::Ingress, Direction::Egress] {
        filter::block(netlink, switch_end.index, direction, owner, Features::empty()).await?;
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
