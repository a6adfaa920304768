//! The kernel's own VXLAN and Geneve devices, in the mode in which each packet has its own endpoints.

use rtnetlink::packet_route::link::{InfoData, InfoGeneve, InfoKind, InfoVxlan};
use rtnetlink::{LinkMessageBuilder, LinkUnspec};
use vswitch_packet::tunnel::Kind;

use super::Owner;
use super::isolation::filter;
use crate::error::{During, Error};
use crate::host::ethtool::Features;
use crate::host::tc::Direction;
use crate::host::{Link, Netlink};

const PREFIX: &str = "vst";
const CREATE: &str = "create a kernel tunnel device";
/// Near the most that the devices allow, so that only the route sets a limit.
const MTU: u32 = 65000;

/// The port whose tunnel device `link` is, if it is one of `owner`'s.
pub(crate) fn port_name(owner: Owner, link: &Link) -> Option<&str> {
    owner.port_of(PREFIX, link)
}

/// Finds or makes the device of the port `name`, cut off from the host, and returns its index.
pub(crate) async fn prepare(
    netlink: &Netlink,
    owner: Owner,
    (name, kind, udp_port): (&str, Kind, u16),
) -> Result<u32, Error> {
    let device = owner.device_name(PREFIX, name);
    let (info_kind, data) = settings(kind, udp_port);
    let request = LinkMessageBuilder::<LinkUnspec>::new_with_info_kind(info_kind).name(&*device);
    let index =
        netlink.find_or_add_link(&device, request.set_info_data(data).build(), CREATE).await?;
    let settings = LinkUnspec::new_with_index(index).alias(name).mtu(MTU).arp(false);
    netlink.set_link(settings.build()).await.during(CREATE)?;
    netlink.forbid_addresses(index).await;
    filter::block(netlink, index, Direction::Ingress, owner, Features::empty()).await?;
    Ok(index)
}

/// Has the device listen on its UDP port.
pub(crate) async fn start(netlink: &Netlink, index: u32) -> Result<Link, Error> {
    let up = LinkUnspec::new_with_index(index).up();
    netlink.set_link(up.build()).await.during("listen on the tunnel's UDP port")?;
    netlink.link(index).await?.ok_or(Error::NoDevice)
}

/// Returns whether the port `name` had a device.
pub(crate) async fn remove(netlink: &Netlink, owner: Owner, name: &str) -> Result<bool, Error> {
    let Some(link) = netlink.link_named(&owner.device_name(PREFIX, name)).await? else {
        return Ok(false);
    };
    netlink.delete_link(link.index).await.map(|()| true)
}

fn settings(kind: Kind, udp_port: u16) -> (InfoKind, InfoData) {
    match kind {
        Kind::Geneve => {
            use InfoGeneve::*;
            let settings = vec![CollectMetadata, Port(udp_port), UdpZeroCsum6Rx(true)];
            (InfoKind::Geneve, InfoData::Geneve(settings))
        }
        Kind::Gre => unreachable!("GRE is always on sockets"),
        Kind::Vxlan => {
            use InfoVxlan::*;
            let mut settings =
                vec![CollectMetadata(true), Port(udp_port), Learning(false), UDPZeroCsumRX(true)];
            // The kernel drops a packet for the bits that it takes to be reserved. Before it could be told
            // that none are, it could only be told to expect those of group policy, which it then reports.
            settings.extend([ReservedBits(0), Gbp]);
            (InfoKind::Vxlan, InfoData::Vxlan(settings))
        }
    }
}
