//! Interfaces, with the options of each type.

use std::net::IpAddr;
use std::path::PathBuf;

use vswitch_ovsdb::{Database, Row, Uuid};

use super::{Bfd, LacpMember, Policing};
use super::reader::{BadKey, Keys, Reader};
use crate::keyword::InterfaceType;
use crate::value::{self, Mac};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub uuid: Uuid,
    pub name: String,
    /// The type with its options, or the text for the `error` column.
    pub kind: Result<InterfaceKind, String>,
    pub ofport_request: Option<u16>,
    /// The number last written to `ofport`, to be kept across a restart.
    pub last_ofport: Option<u16>,
    pub mac: Option<Mac>,
    pub mtu_request: Option<u16>,
    pub bfd: Option<Bfd>,
    pub lacp: LacpMember,
    pub policing: Policing,
    pub unsupported: Vec<String>,
}

impl Interface {
    pub(super) fn local(bridge: &str) -> Self {
        let (name, kind) = (bridge.to_owned(), Ok(InterfaceKind::Internal { tx_pcap: None }));
        let (uuid, ofport_request, last_ofport, mac, mtu_request) = Default::default();
        let (bfd, lacp, policing, unsupported) = Default::default();
        Self { uuid, name, kind, ofport_request, last_ofport, mac, mtu_request, bfd, lacp, policing, unsupported }
    }

    pub(super) fn read(db: &Database, interface: &Row) -> Self {
        let mut row = Reader::new(db, interface);
        let kind = parse_type(&row.text("type")).and_then(|kind| {
            let parsed = InterfaceKind::parse(kind, row.keys("options"));
            parsed.map_err(|bad| format!("{kind}: options:{}", bad.fault))
        });
        if kind.is_err() {
            // Parsing stopped at the error, so unread options are not reported as unsupported.
            row.get("options");
        }
        let last_ofport = row.get("ofport").as_integer().and_then(|number| number.try_into().ok());
        Self {
            uuid: interface.uuid(),
            name: row.text("name"),
            kind,
            ofport_request: row.number("ofport_request"),
            last_ofport: last_ofport.filter(|&number| number != 0),
            mac: row.mac("mac"),
            mtu_request: row.number("mtu_request"),
            bfd: Bfd::read(&mut row),
            lacp: LacpMember::read(&mut row),
            policing: Policing::read(&mut row),
            unsupported: row.finish(),
        }
    }
}

fn parse_type(text: &str) -> Result<InterfaceType, String> {
    match text {
        "" => Ok(InterfaceType::System),
        _ => {
            text.parse().map_err(|expected| format!("unknown interface type {text:?}: {expected}"))
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InterfaceKind {
    /// A device of the host, served in the way that suits it.
    System,
    Afxdp,
    /// Only on a dummy bridge can it capture.
    Internal {
        tx_pcap: Option<PathBuf>,
    },
    Tap,
    Dummy(DummyOptions),
    Patch {
        peer: String,
    },
    Geneve(Tunnel),
    Vxlan(Tunnel),
}

impl InterfaceKind {
    /// Takes from `options` the keys that `kind` has.
    pub(crate) fn parse(kind: InterfaceType, options: &mut Keys) -> Result<Self, BadKey> {
        let mut tx_pcap = || options.take("tx_pcap", |it| Ok(it.into()));
        Ok(match kind {
            InterfaceType::System => Self::System,
            InterfaceType::Afxdp => Self::Afxdp,
            InterfaceType::Internal => Self::Internal { tx_pcap: tx_pcap()? },
            InterfaceType::Tap => Self::Tap,
            InterfaceType::Dummy => {
                Self::Dummy(DummyOptions { tx_pcap: tx_pcap()?, stream: Stream::parse(options)? })
            }
            InterfaceType::Patch => {
                Self::Patch { peer: options.require("peer", |it| Ok(it.into()))? }
            }
            InterfaceType::Geneve => Self::Geneve(Tunnel::parse(options, 6081)?),
            InterfaceType::Vxlan => Self::Vxlan(Tunnel::parse(options, 4789)?),
        })
    }

    pub fn interface_type(&self) -> InterfaceType {
        match self {
            Self::System => InterfaceType::System,
            Self::Afxdp => InterfaceType::Afxdp,
            Self::Internal { .. } => InterfaceType::Internal,
            Self::Tap => InterfaceType::Tap,
            Self::Dummy(_) => InterfaceType::Dummy,
            Self::Patch { .. } => InterfaceType::Patch,
            Self::Geneve(_) => InterfaceType::Geneve,
            Self::Vxlan(_) => InterfaceType::Vxlan,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DummyOptions {
    pub tx_pcap: Option<PathBuf>,
    pub stream: Option<Stream>,
}

/// The Unix socket that is a dummy interface's cable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stream {
    Connect(PathBuf),
    Listen(PathBuf),
}

impl Stream {
    fn parse(options: &mut Keys) -> Result<Option<Self>, BadKey> {
        let mut path = |key, method: &str| {
            let expected = || format!("expected {method} and a path");
            options.take(key, |text| text.strip_prefix(method).map(PathBuf::from).ok_or_else(expected))
        };
        Ok(path("stream", "unix:")?.map(Self::Connect).or(path("pstream", "punix:")?.map(Self::Listen)))
    }
}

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
    /// The VNI to receive and to send; 0 by default.
    pub in_key: TunnelField<u32>,
    pub out_key: TunnelField<u32>,
    /// `None` computes the UDP checksum over IPv6, which requires it, and not over IPv4.
    pub csum: Option<bool>,
    /// The mark of the outer packet; by default that of the inner one.
    pub egress_pkt_mark: Option<u32>,
    pub dst_port: u16,
    pub tos: Inheritable,
    pub ttl: Inheritable,
    pub df_default: bool,
}

const MAX_VNI: u32 = 0xff_ffff;

impl Tunnel {
    fn parse(options: &mut Keys, default_port: u16) -> Result<Self, BadKey> {
        // An error, not a warning: the tunnel would send in the clear what should be encrypted.
        let ipsec = ["psk", "remote_cert", "remote_name"];
        if let Some(key) = ipsec.into_iter().find(|key| options.unread.contains_key(key)) {
            return Err(BadKey {
                key,
                fault: format!("{key} asks for IPsec, which is not supported"),
            });
        }
        let vni = |text: &str| fixed_or_flow(text, |text| value::number(text, 0, MAX_VNI));
        let key = options.take("key", vni)?.unwrap_or(TunnelField::Fixed(0));
        let remote_ip = options.require("remote_ip", |text| fixed_or_flow(text, parse_remote))?;
        let local = |text: &str| fixed_or_flow(text, |text| parse_local(text, remote_ip));
        let ttl = |text: &str| fixed_or_inherit(text, |text| value::number(text, 1, u8::MAX));
        Ok(Self {
            remote_ip,
            local_ip: options
                .take("local_ip", local)?
                .filter(|ip| !matches!(ip, TunnelField::Fixed(ip) if ip.is_unspecified())),
            in_key: options.take("in_key", vni)?.unwrap_or(key),
            out_key: options.take("out_key", vni)?.unwrap_or(key),
            csum: options.take("csum", value::boolean)?,
            egress_pkt_mark: options
                .take("egress_pkt_mark", |it| value::number(it, 0, u32::MAX))?,
            dst_port: options
                .take("dst_port", |it| value::number(it, 1, u16::MAX))?
                .unwrap_or(default_port),
            tos: options
                .take("tos", |it| fixed_or_inherit(it, parse_tos))?
                .unwrap_or(Inheritable::Fixed(0)),
            ttl: options.take("ttl", ttl)?.unwrap_or(Inheritable::Fixed(64)),
            df_default: options.take("df_default", value::boolean)?.unwrap_or(true),
        })
    }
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
