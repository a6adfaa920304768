//! What each type of interface is made of. A new type gets its entry here.

use std::borrow::Cow;

use vswitch_config::{Bridge, DummyOptions, Interface, InterfaceKind, Tunnel};
use vswitch_packet::tunnel::Kind;

use crate::host::devices::Backend;

/// Tunnels of one kind and UDP port share a device, named as in OVS: this, and any port's number.
const fn tunnel_prefix(kind: Kind) -> &'static str {
    match kind {
        Kind::Geneve => "genev_sys_",
        Kind::Vxlan => "vxlan_sys_",
        Kind::Gre => "gre_sys",
    }
}

pub fn is_name_of_tunnel_device(name: &str) -> bool {
    [Kind::Geneve, Kind::Vxlan, Kind::Gre]
        .into_iter()
        .any(|kind| name.starts_with(tunnel_prefix(kind)))
}

pub struct PortType<'a> {
    pub role: Role<'a>,
    /// The name of its port in the data plane.
    pub device: Cow<'a, str>,
    /// What carries its frames on a real bridge, and then on a dummy one. A patch port has none.
    backends: Option<[Backend; 2]>,
    /// Whether the `mac` and `mtu_request` columns apply.
    pub takes_mac: bool,
    pub takes_mtu: bool,
}

/// What an interface is to its bridge.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    Device,
    /// An interface of the host's, through which tunnels may be routed.
    Internal,
    Patch {
        peer: &'a str,
    },
    Tunnel(Kind, &'a Tunnel),
}

impl<'a> PortType<'a> {
    /// `None` if the interface's type or options are wrong.
    pub fn of(interface: &'a Interface) -> Option<Self> {
        let name = Cow::from(&interface.name);
        let device = |role, backends, takes_mac| Self {
            role,
            device: name.clone(),
            backends: Some(backends),
            takes_mac,
            takes_mtu: true,
        };
        let always = |backend: Backend| [backend.clone(), backend];
        Some(match interface.kind.as_ref().ok()? {
            InterfaceKind::System => device(Role::Device, always(Backend::System), false),
            InterfaceKind::Afxdp => device(Role::Device, always(Backend::AfXdp), false),
            InterfaceKind::Internal { tx_pcap } => {
                let in_memory = Backend::Memory(DummyOptions {
                    tx_pcap: tx_pcap.clone(),
                    ..DummyOptions::default()
                });
                device(Role::Internal, [Backend::Internal, in_memory], true)
            }
            InterfaceKind::Tap => device(Role::Internal, always(Backend::Internal), true),
            InterfaceKind::VhostServer => device(Role::Device, always(Backend::VhostServer), true),
            InterfaceKind::VhostClient { path } => {
                device(Role::Device, always(Backend::VhostClient(path.clone())), true)
            }
            InterfaceKind::Dummy(options) => {
                device(Role::Device, always(Backend::Memory(options.clone())), true)
            }
            InterfaceKind::Patch { peer } => Self {
                role: Role::Patch { peer },
                device: name,
                backends: None,
                takes_mac: true,
                takes_mtu: false,
            },
            InterfaceKind::Geneve(options) => Self::tunnel(Kind::Geneve, options),
            InterfaceKind::Vxlan(options) => Self::tunnel(Kind::Vxlan, options),
            InterfaceKind::Gre(options) | InterfaceKind::Ip6gre(options) => {
                Self::tunnel(Kind::Gre, options)
            }
        })
    }

    fn tunnel(kind: Kind, options: &'a Tunnel) -> Self {
        let udp_port = options.dst_port;
        Self {
            role: Role::Tunnel(kind, options),
            device: match kind {
                Kind::Gre => tunnel_prefix(kind).into(),
                _ => format!("{}{udp_port}", tunnel_prefix(kind)).into(),
            },
            backends: Some([true, false].map(|sockets| Backend::Tunnel {
                kind,
                udp_port,
                sockets,
            })),
            takes_mac: true,
            takes_mtu: false,
        }
    }

    pub fn backend(&self, is_on_dummy: bool) -> Option<&Backend> {
        Some(&self.backends.as_ref()?[usize::from(is_on_dummy)])
    }

    pub fn backend_in(&self, bridge: &Bridge) -> Option<Backend> {
        let backend = self.backend(is_dummy(bridge))?.clone();
        let is_local = backend == Backend::Internal && self.device == bridge.name;
        Some(if is_local { Backend::Local } else { backend })
    }
}

pub fn is_dummy(bridge: &Bridge) -> bool {
    bridge.datapath_type == "dummy"
}
