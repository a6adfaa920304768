//! The options of tunnels.

use std::net::IpAddr;

use super::reader::{BadKey, Keys};
use crate::keyword::InterfaceType;
use crate::value;

/// A part of a tunnel's header that the port fixes, or that flows match and set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TunnelField<T> {
    Fixed(T),
    Flow,
}

/// A field of the outer IP header that the port fixes, or that is copied from the inner one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Inheritable {
    Fixed(u8),
    Inherit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tunnel {
    pub remote_ip: TunnelField<IpAddr>,
    /// `None` accepts any local address.
    pub local_ip: Option<TunnelField<IpAddr>>,
    /// The key or VNI to receive; 0 by default.
    pub in_key: TunnelField<u32>,
    pub out_key: Option<TunnelField<u32>>,
    /// Whether VXLAN carries a group policy.
    pub gbp: bool,
    /// `None` computes the UDP checksum over IPv6, which requires it, and not over IPv4.
    pub csum: Option<bool>,
    /// The mark of the outer packet; by default that of the inner one.
    pub egress_pkt_mark: Option<u32>,
    /// 0 for GRE.
    pub dst_port: u16,
    pub tos: Inheritable,
    pub ttl: Inheritable,
    pub df_default: bool,
}

const MAX_VNI: u32 = 0xff_ffff;

impl Tunnel {
    pub(super) fn parse(options: &mut Keys, kind: InterfaceType) -> Result<Self, BadKey> {
        // An error, not a warning: the tunnel would send in the clear what should be encrypted.
        let ipsec = ["psk", "remote_cert", "remote_name"];
        if let Some(key) = ipsec.into_iter().find(|key| options.unread.contains_key(key)) {
            return Err(BadKey {
                key,
                fault: format!("{key} asks for IPsec, which is not supported"),
            });
        }
        options.take("packet_type", |text| {
            only(text, "legacy_l2", "only Ethernet frames are carried")
        })?;
        let (dst_port, max_key) = match kind {
            InterfaceType::Geneve => (udp_port(options, 6081)?, MAX_VNI),
            InterfaceType::Vxlan => (udp_port(options, 4789)?, MAX_VNI),
            // A peer that expects sequence numbers drops all that has none.
            _ => options
                .take("seq", |text| only(text, "false", "no sequence numbers are sent"))
                .map(|_| (0, u32::MAX))?,
        };
        let extension = |text: &str| only(text, "gbp", "VXLAN has no other extension here");
        let gbp = kind == InterfaceType::Vxlan && options.take("exts", extension)?.is_some();
        let vni = |text: &str| fixed_or_flow(text, |text| value::number(text, 0, max_key));
        let key = options.take("key", vni)?;
        let remote_ip = options.require("remote_ip", |text| fixed_or_flow(text, parse_remote))?;
        let local = |text: &str| fixed_or_flow(text, |text| parse_local(text, remote_ip));
        let ttl = |text: &str| fixed_or_inherit(text, |text| value::number(text, 1, u8::MAX));
        Ok(Self {
            remote_ip,
            local_ip: options
                .take("local_ip", local)?
                .filter(|ip| !matches!(ip, TunnelField::Fixed(ip) if ip.is_unspecified())),
            in_key: options.take("in_key", vni)?.or(key).unwrap_or(TunnelField::Fixed(0)),
            out_key: options.take("out_key", vni)?.or(key),
            gbp,
            csum: options.take("csum", value::boolean)?,
            egress_pkt_mark: options
                .take("egress_pkt_mark", |it| value::number(it, 0, u32::MAX))?,
            dst_port,
            tos: options
                .take("tos", |it| fixed_or_inherit(it, parse_tos))?
                .unwrap_or(Inheritable::Fixed(0)),
            ttl: options.take("ttl", ttl)?.unwrap_or(Inheritable::Fixed(64)),
            df_default: options.take("df_default", value::boolean)?.unwrap_or(true),
        })
    }
}

/// For an option with any other value of which the peer would get packets that it does not expect.
fn only(text: &str, supported: &str, why: &str) -> Result<(), String> {
    text.eq_ignore_ascii_case(supported)
        .then_some(())
        .ok_or_else(|| format!("expected {supported}: {why}"))
}

fn udp_port(options: &mut Keys, default: u16) -> Result<u16, BadKey> {
    Ok(options.take("dst_port", |text| value::number(text, 1, u16::MAX))?.unwrap_or(default))
}

fn fixed_or_flow<T>(
    text: &str,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<TunnelField<T>, String> {
    if text.eq_ignore_ascii_case("flow") {
        return Ok(TunnelField::Flow);
    }
    parse(text).map(TunnelField::Fixed).map_err(|expected| format!("{expected}, or \"flow\""))
}

fn fixed_or_inherit(
    text: &str,
    parse: impl Fn(&str) -> Result<u8, String>,
) -> Result<Inheritable, String> {
    if text.eq_ignore_ascii_case("inherit") {
        return Ok(Inheritable::Inherit);
    }
    parse(text).map(Inheritable::Fixed).map_err(|expected| format!("{expected}, or \"inherit\""))
}

fn parse_remote(text: &str) -> Result<IpAddr, String> {
    let ip = text.parse().ok().filter(|ip: &IpAddr| !ip.is_multicast() && !ip.is_unspecified());
    ip.ok_or_else(|| "expected a unicast IP address".to_owned())
}

fn parse_local(text: &str, remote: TunnelField<IpAddr>) -> Result<IpAddr, String> {
    let local: IpAddr = text.parse().map_err(|_| "expected an IP address")?;
    match remote {
        TunnelField::Fixed(remote) if remote.is_ipv4() != local.is_ipv4() => {
            Err("expected an address of remote_ip's family".to_owned())
        }
        _ => Ok(local),
    }
}

fn parse_tos(text: &str) -> Result<u8, String> {
    let tos = value::number(text, 0, u8::MAX).ok().filter(|tos| tos & 0b11 == 0);
    tos.ok_or_else(|| "expected a ToS byte whose two ECN bits are zero".to_owned())
}
