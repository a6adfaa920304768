//! Ports whose largest frames do not fit through a tunnel.

use std::net::{IpAddr, Ipv4Addr};

use vswitch_config::{Bridge, Config, Interface, InterfaceKind, Tunnel, TunnelField};
use vswitch_netdev::host::Link;
use vswitch_ovsdb::Database;
use vswitch_report::{Finding, Severity};

use crate::host::routes::HostNetwork;

const ETHERNET_LEN: u32 = 14;
/// With Geneve's or VXLAN's own header.
const UDP_TUNNEL_LEN: u32 = 16;

/// One for each bridge, about its narrowest tunnel and the widest port that can reach that.
pub fn findings(config: &Config, db: &Database, host: &HostNetwork) -> Vec<Finding> {
    let mtu_while_up = |interface: &Interface| {
        let row = db.row("Interface", interface.uuid)?;
        let is_up = row.get("admin_state").as_str() == Some("up");
        row.get("mtu").as_integer().filter(|_| is_up).map(|mtu| mtu as u32)
    };
    let finding = |bridge: &Bridge| {
        let tunnels = interfaces(bridge).filter_map(|it| Some((it, underlay(it, host)?)));
        let (tunnel, (link, headers)) =
            tunnels.min_by_key(|(_, (link, len))| link.mtu.saturating_sub(*len))?;
        // The underlay's own bridge carries the outer packets.
        let inner = config.bridges.iter().filter(|it| {
            (it.name == bridge.name || are_patched(it, bridge))
                && interfaces(it).all(|it| it.name != link.name)
        });
        let ports = inner.flat_map(interfaces).filter_map(|it| Some((mtu_while_up(it)?, &it.name)));
        let room = link.mtu.saturating_sub(headers);
        let (mtu, port) = ports.max().filter(|&(mtu, _)| mtu > room)?;
        let Link { name: device, mtu: outer, .. } = link;
        Some(Finding::new(
            Severity::Warning,
            format!("interface {}", tunnel.name),
            format!(
                "it leaves by {device}, whose MTU of {outer} has room for {room} bytes, but {port} has an MTU of {mtu}"
            ),
            format!(
                "Lower the MTU of the ports behind the tunnel to {room}, or raise that of {device} and its network to {}.",
                mtu + headers
            ),
        ))
    };
    config.bridges.iter().filter_map(finding).collect()
}

fn interfaces(bridge: &Bridge) -> impl Iterator<Item = &Interface> {
    bridge.ports.iter().flat_map(|port| &port.interfaces)
}

fn are_patched(one: &Bridge, other: &Bridge) -> bool {
    interfaces(one).any(|it| {
        matches!(&it.kind, Ok(InterfaceKind::Patch { peer }) if interfaces(other).any(|it| it.name == *peer))
    })
}

/// The device by which a tunnel leaves, and the bytes that it adds to a packet.
fn underlay<'a>(interface: &Interface, host: &'a HostNetwork) -> Option<(&'a Link, u32)> {
    let (tunnel, own_len) = match interface.kind.as_ref().ok()? {
        InterfaceKind::Geneve(it) | InterfaceKind::Vxlan(it) => (it, UDP_TUNNEL_LEN),
        InterfaceKind::Gre(it) | InterfaceKind::Ip6gre(it) => (it, gre_len(it)),
        _ => return None,
    };
    // Peers that flows choose are most likely beside the local address, or else behind the default route.
    let towards = match (tunnel.remote_ip, tunnel.local_ip) {
        (TunnelField::Fixed(address), _) | (_, Some(TunnelField::Fixed(address))) => address,
        _ => IpAddr::V4(Ipv4Addr::UNSPECIFIED),
    };
    let link = host.snapshot().link_named(&host.routes().route(towards)?.device)?;
    Some((link, if towards.is_ipv4() { 20 } else { 40 } + own_len + ETHERNET_LEN))
}

/// Four bytes, and four each for a key and a checksum.
fn gre_len(tunnel: &Tunnel) -> u32 {
    4 * (1 + u32::from(tunnel.out_key.is_some()) + u32::from(tunnel.csum == Some(true)))
}
