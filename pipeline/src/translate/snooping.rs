//! Multicast snooping in `NORMAL` (RFC 4541): a group's packets go only where someone listens.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use vswitch_openflow::{OfPort, Prerequisite};
use vswitch_packet::key::{self, ip_proto};

use super::{Note, Translator, Upcall};
use crate::SnoopingSpec;
use crate::model::{Audience, Part, Port};

const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

/// What a multicast packet is to a snooping switch.
enum Traffic {
    /// A host joins or leaves.
    Report,
    /// Any other message of IGMP or MLD.
    Query,
    Data(IpAddr),
}

/// The ports that a multicast packet is for.
pub(super) struct Listeners {
    ports: Vec<OfPort>,
    is_report: bool,
}

impl Listeners {
    pub fn include(&self, port: &Port) -> bool {
        let flooding = port.spec.multicast;
        self.ports.contains(&port.id())
            || if self.is_report { flooding.reports } else { flooding.data }
    }
}

impl Translator<'_, '_> {
    /// For a packet to a multicast address. `None` if it is to be flooded.
    pub(super) fn snoop(
        &mut self,
        spec: SnoopingSpec,
        input: Option<&Port>,
        vlan: u16,
    ) -> Option<Listeners> {
        let traffic = self.multicast_traffic()?;
        // A port that gets everything anyway has nothing to teach.
        let teacher = input.filter(|port| !port.spec.multicast.data);
        if let (Traffic::Report | Traffic::Query, Some(port)) = (&traffic, teacher) {
            self.upcall(Upcall::Snoop { bridge: self.at.bridge.id, port: port.id(), vlan });
        }
        let (mut ports, is_report) = match traffic {
            Traffic::Report => (Vec::new(), true),
            Traffic::Query => return None,
            // Routing protocols use these groups without joining them.
            Traffic::Data(IpAddr::V4(group)) if group.octets()[..3] == [224, 0, 0] => return None,
            Traffic::Data(group) if group == ALL_NODES || !group.is_multicast() => return None,
            Traffic::Data(group) => {
                let members = self.attendants((vlan, Some(group)));
                (Some(members).filter(|it| !it.is_empty() || !spec.floods_unregistered)?, false)
            }
        };
        ports.extend(self.attendants((vlan, None)));
        self.note(Note::Remark(format_args!("forwarding to multicast listeners and routers")));
        Some(Listeners { ports, is_report })
    }

    fn multicast_traffic(&mut self) -> Option<Traffic> {
        let is_ipv4 = self.holds(Prerequisite::Ipv4);
        (is_ipv4 || self.holds(Prerequisite::Ipv6)).then_some(())?;
        Some(match (is_ipv4, self.flow.read(key::IP_PROTO) as u8) {
            (true, ip_proto::IGMP) => match self.flow.read(key::ICMP_TYPE) {
                0x12 | 0x16 | 0x17 | 0x22 => Traffic::Report,
                _ => Traffic::Query,
            },
            (true, _) => Traffic::Data(Ipv4Addr::from(self.flow.read(key::IPV4_DST) as u32).into()),
            (false, protocol) => {
                match (protocol == ip_proto::ICMPV6).then(|| self.flow.read(key::ICMP_TYPE)) {
                    Some(130) => Traffic::Query,
                    Some(131 | 132 | 143) => Traffic::Report,
                    _ => Traffic::Data(Ipv6Addr::from(self.flow.read(key::IPV6_DST)).into()),
                }
            }
        })
    }

    fn attendants(&mut self, audience: Audience) -> Vec<OfPort> {
        self.depend_on(Part::Audience(self.at.bridge.id, audience));
        self.at.bridge.multicast.ports(audience)
    }
}
