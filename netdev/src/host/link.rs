//! A network device.

use rtnetlink::packet_route::RouteNetlinkMessage as Message;
use rtnetlink::packet_route::link::{InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkLayerType};
use vswitch_packet::Mac;

use super::ethtool::{self, Speed};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkKind {
    /// Hardware, or a hypervisor's imitation of it.
    #[default]
    Nic,
    Veth,
    Tap,
    /// A device that holds a qdisc for what other devices receive.
    Ifb,
    /// Any other Ethernet device that the kernel makes up, such as a bond, VLAN or macvlan.
    Virtual,
    NotEthernet,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub kind: LinkKind,
    pub mac: Mac,
    pub mtu: u32,
    /// The administrative state.
    pub up: bool,
    /// Up, and connected to something.
    pub carrier: bool,
    pub speed: Option<Speed>,
    pub(crate) alias: Option<String>,
    /// A veth's other end, if it is in this namespace.
    pub(crate) peer: Option<u32>,
    pub(crate) enslaved: bool,
    /// For a veth with tc filters of others on its way in, the devices to which they redirect.
    pub(crate) ingress_filters: Option<Vec<u32>>,
    /// Whether a qdisc or tc filter that someone has set up may drop frames on their way out.
    pub(crate) is_shaped: bool,
    /// Whether that qdisc is of the kind that the switch sets up.
    pub has_htb: bool,
}

/// The qdiscs that the kernel gives a device by itself.
const DEFAULT_QDISCS: [&str; 6] = ["noqueue", "noop", "mq", "fq_codel", "fq", "pfifo_fast"];

impl Link {
    pub(super) fn parse(message: Message) -> Option<Self> {
        let Message::NewLink(message) = message else { return None };
        let mut link = Self {
            index: message.header.index,
            up: message.header.flags.contains(LinkFlags::Up),
            // The kernel discards frames until it has acted on a new carrier, up to a second later.
            carrier: message.header.flags.contains(LinkFlags::LowerUp | LinkFlags::Running),
            ..Self::default()
        };
        let mut peer_is_away = false;
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::IfAlias(alias) => link.alias = Some(alias),
                LinkAttribute::Address(bytes) => {
                    link.mac = Mac(bytes.try_into().unwrap_or_default())
                }
                LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                LinkAttribute::Qdisc(kind) => {
                    (link.is_shaped, link.has_htb) =
                        (!DEFAULT_QDISCS.contains(&&*kind), kind == "htb");
                }
                LinkAttribute::LinkInfo(details) => link.kind = kind(&details),
                LinkAttribute::Link(index) => link.peer = Some(index),
                LinkAttribute::LinkNetNsId(_) => peer_is_away = true,
                LinkAttribute::Controller(_) => link.enslaved = true,
                _ => {}
            }
        }
        if message.header.link_layer_type != LinkLayerType::Ether {
            link.kind = LinkKind::NotEthernet;
        }
        link.peer = link.peer.filter(|_| link.kind == LinkKind::Veth && !peer_is_away);
        link.speed = ethtool::speed(&link.name);
        Some(link)
    }

    /// Whether the device discards frames for other addresses unless it is promiscuous.
    pub(crate) fn filters_addresses(&self) -> bool {
        !matches!(self.kind, LinkKind::Veth | LinkKind::Tap)
    }
}

/// How many frames a device and its driver have lost.
#[derive(Clone, Copy, Default)]
pub(crate) struct Losses {
    pub rx_dropped: u64,
    pub rx_errors: u64,
    pub tx: u64,
}

impl Losses {
    pub(super) fn parse(message: &Message) -> Option<Self> {
        let Message::NewLink(message) = message else { return None };
        message.attributes.iter().find_map(|attribute| match attribute {
            LinkAttribute::Stats64(it) => Some(Self {
                rx_dropped: it.rx_dropped + it.rx_missed_errors,
                rx_errors: it.rx_errors,
                tx: it.tx_dropped + it.tx_errors,
            }),
            _ => None,
        })
    }
}

fn kind(details: &[LinkInfo]) -> LinkKind {
    let kind = details.iter().find_map(|detail| match detail {
        LinkInfo::Kind(InfoKind::Veth) => Some(LinkKind::Veth),
        LinkInfo::Kind(InfoKind::Tun) => Some(LinkKind::Tap),
        LinkInfo::Kind(InfoKind::Ifb) => Some(LinkKind::Ifb),
        LinkInfo::Kind(_) => Some(LinkKind::Virtual),
        _ => None,
    });
    kind.unwrap_or(LinkKind::Nic)
}
