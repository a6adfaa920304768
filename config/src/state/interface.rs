//! Interfaces, with the options of each type.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use vswitch_ovsdb::{Database, Row, Uuid};

use super::reader::{BadKey, Keys, Reader};
use super::{Bfd, LacpMember, Policing, Tunnel, polling};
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
    pub n_rxq: Option<NonZeroUsize>,
    /// Numbers of receive queues, each with its CPU.
    pub rxq_affinity: Vec<(usize, usize)>,
    pub bfd: Option<Bfd>,
    pub lacp: LacpMember,
    pub policing: Policing,
    pub unsupported: Vec<String>,
}

impl Interface {
    pub(super) fn local(bridge: &str) -> Self {
        let (name, kind) = (bridge.to_owned(), Ok(InterfaceKind::Internal { tx_pcap: None }));
        let (uuid, ofport_request, last_ofport, mac, mtu_request) = Default::default();
        let (n_rxq, rxq_affinity, bfd, lacp, policing, unsupported) = Default::default();
        Self {
            uuid,
            name,
            kind,
            ofport_request,
            last_ofport,
            mac,
            mtu_request,
            n_rxq,
            rxq_affinity,
            bfd,
            lacp,
            policing,
            unsupported,
        }
    }

    pub(super) fn read(db: &Database, interface: &Row) -> Self {
        let mut row = Reader::new(db, interface);
        let kind = parse_type(&row.text("type")).and_then(|kind| {
            let parsed = InterfaceKind::parse(kind, row.keys("options"));
            parsed.map_err(|bad| format!("{kind}: options:{}", bad.fault))
        });
        // As in OVS, a guest decides how many queues it has.
        let n_rxq = row.key("options", "n_rxq", |text| value::number(text, 1, 1024));
        let n_rxq = n_rxq.and_then(NonZeroUsize::new).filter(|_| kind == Ok(InterfaceKind::Afxdp));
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
            n_rxq,
            rxq_affinity: row.other("pmd-rxq-affinity", polling::affinity).unwrap_or_default(),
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
    /// Its socket has its name, in the run directory.
    VhostServer,
    VhostClient {
        path: PathBuf,
    },
    Dummy(DummyOptions),
    Patch {
        peer: String,
    },
    Geneve(Tunnel),
    Vxlan(Tunnel),
    Gre(Tunnel),
    Ip6gre(Tunnel),
}

impl InterfaceKind {
    /// Takes from `options` the keys that `kind` has.
    pub(crate) fn parse(kind: InterfaceType, options: &mut Keys) -> Result<Self, BadKey> {
        let mut path = |key| options.take(key, |it| Ok(PathBuf::from(it)));
        Ok(match kind {
            InterfaceType::System => Self::System,
            InterfaceType::Afxdp => Self::Afxdp,
            InterfaceType::Internal => Self::Internal { tx_pcap: path("tx_pcap")? },
            InterfaceType::Tap => Self::Tap,
            InterfaceType::VhostServer => Self::VhostServer,
            InterfaceType::VhostClient => Self::VhostClient {
                path: options.require("vhost-server-path", |it| Ok(it.into()))?,
            },
            InterfaceType::Dummy => {
                let both = path("pcap")?;
                let (tx_pcap, rx_pcap) =
                    (path("tx_pcap")?.or(both.clone()), path("rxq_pcap")?.or(both));
                Self::Dummy(DummyOptions { tx_pcap, rx_pcap, stream: Stream::parse(options)? })
            }
            InterfaceType::Patch => {
                Self::Patch { peer: options.require("peer", |it| Ok(it.into()))? }
            }
            InterfaceType::Geneve => Self::Geneve(Tunnel::parse(options, kind)?),
            InterfaceType::Vxlan => Self::Vxlan(Tunnel::parse(options, kind)?),
            InterfaceType::Gre => Self::Gre(Tunnel::parse(options, kind)?),
            InterfaceType::Ip6gre => Self::Ip6gre(Tunnel::parse(options, kind)?),
        })
    }

    pub fn interface_type(&self) -> InterfaceType {
        match self {
            Self::System => InterfaceType::System,
            Self::Afxdp => InterfaceType::Afxdp,
            Self::Internal { .. } => InterfaceType::Internal,
            Self::Tap => InterfaceType::Tap,
            Self::VhostServer => InterfaceType::VhostServer,
            Self::VhostClient { .. } => InterfaceType::VhostClient,
            Self::Dummy(_) => InterfaceType::Dummy,
            Self::Patch { .. } => InterfaceType::Patch,
            Self::Geneve(_) => InterfaceType::Geneve,
            Self::Vxlan(_) => InterfaceType::Vxlan,
            Self::Gre(_) => InterfaceType::Gre,
            Self::Ip6gre(_) => InterfaceType::Ip6gre,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DummyOptions {
    pub tx_pcap: Option<PathBuf>,
    pub rx_pcap: Option<PathBuf>,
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
            options
                .take(key, |text| text.strip_prefix(method).map(PathBuf::from).ok_or_else(expected))
        };
        Ok(path("stream", "unix:")?
            .map(Self::Connect)
            .or(path("pstream", "punix:")?.map(Self::Listen)))
    }
}
