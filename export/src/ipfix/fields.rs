//! The fields of a record, by the numbers of IANA's information elements.

use bytes::BufMut;
use vswitch_packet::key::{self, eth_type, ip_proto};
use vswitch_packet::tunnel::Kind;
use vswitch_packet::{Bits, Key, Packet, Time};

use super::{Probe, Spec};
use crate::cache::{End, Totals};
use crate::{Occasion, Output, Passage};

const OCTET_DELTA_COUNT: u16 = 1;
const PACKET_DELTA_COUNT: u16 = 2;
const PROTOCOL_IDENTIFIER: u16 = 4;
const IP_CLASS_OF_SERVICE: u16 = 5;
const TCP_CONTROL_BITS: u16 = 6;
const SOURCE_TRANSPORT_PORT: u16 = 7;
const SOURCE_IPV4_ADDRESS: u16 = 8;
const INGRESS_INTERFACE: u16 = 10;
const DESTINATION_TRANSPORT_PORT: u16 = 11;
const DESTINATION_IPV4_ADDRESS: u16 = 12;
const EGRESS_INTERFACE: u16 = 14;
const SOURCE_IPV6_ADDRESS: u16 = 27;
const DESTINATION_IPV6_ADDRESS: u16 = 28;
const FLOW_LABEL_IPV6: u16 = 31;
const SOURCE_MAC_ADDRESS: u16 = 56;
const VLAN_ID: u16 = 58;
const IP_VERSION: u16 = 60;
const FLOW_DIRECTION: u16 = 61;
const DESTINATION_MAC_ADDRESS: u16 = 80;
const INTERFACE_NAME: u16 = 82;
const FLOW_END_REASON: u16 = 136;
const OBSERVATION_POINT_ID: u16 = 138;
const FLOW_START_MILLISECONDS: u16 = 152;
const FLOW_END_MILLISECONDS: u16 = 153;
const ICMP_TYPE_IPV4: u16 = 176;
const ICMP_CODE_IPV4: u16 = 177;
const ICMP_TYPE_IPV6: u16 = 178;
const ICMP_CODE_IPV6: u16 = 179;
const IP_TTL: u16 = 192;
const IP_DIFF_SERV_CODE_POINT: u16 = 195;
const DOT1Q_PRIORITY: u16 = 244;
const ETHERNET_TYPE: u16 = 256;
const LAYER2_OCTET_DELTA_COUNT: u16 = 352;

/// The elements that have this bit are VMware's, as OVS sends them.
const ENTERPRISE: u16 = 0x8000;
const VMWARE: u32 = 6876;
const TUNNEL_TYPE: u16 = ENTERPRISE | 891;
const TUNNEL_KEY: u16 = ENTERPRISE | 892;
const TUNNEL_SOURCE_IPV4_ADDRESS: u16 = ENTERPRISE | 893;
const TUNNEL_DESTINATION_IPV4_ADDRESS: u16 = ENTERPRISE | 894;
const TUNNEL_PROTOCOL_IDENTIFIER: u16 = ENTERPRISE | 895;
const VIRTUAL_OBS_ID: u16 = ENTERPRISE | 898;

const VARIABLE_LEN: u16 = 0xffff;
const FIRST_TEMPLATE: u16 = 256;

/// Elements that are copied from the key.
type Group = &'static [(u16, Bits)];

const ETHERNET: Group = &[
    (SOURCE_MAC_ADDRESS, key::ETH_SRC),
    (DESTINATION_MAC_ADDRESS, key::ETH_DST),
    (ETHERNET_TYPE, key::ETH_TYPE),
];
const VLAN: Group =
    &[(VLAN_ID, key::VLAN_TCI.slice(0, 12)), (DOT1Q_PRIORITY, key::VLAN_TCI.slice(13, 3))];
const IP: Group = &[
    (PROTOCOL_IDENTIFIER, key::IP_PROTO),
    (IP_TTL, key::IP_TTL),
    (IP_CLASS_OF_SERVICE, key::IP_TOS),
    (IP_DIFF_SERV_CODE_POINT, key::IP_DSCP),
];
const IPV4: Group =
    &[(SOURCE_IPV4_ADDRESS, key::IPV4_SRC), (DESTINATION_IPV4_ADDRESS, key::IPV4_DST)];
const IPV6: Group = &[
    (SOURCE_IPV6_ADDRESS, key::IPV6_SRC),
    (DESTINATION_IPV6_ADDRESS, key::IPV6_DST),
    (FLOW_LABEL_IPV6, key::IPV6_LABEL),
];
const PORTS: Group =
    &[(SOURCE_TRANSPORT_PORT, key::TP_SRC), (DESTINATION_TRANSPORT_PORT, key::TP_DST)];
const ICMP: Group = &[(ICMP_TYPE_IPV4, key::ICMP_TYPE), (ICMP_CODE_IPV4, key::ICMP_CODE)];
const ICMPV6: Group = &[(ICMP_TYPE_IPV6, key::ICMP_TYPE), (ICMP_CODE_IPV6, key::ICMP_CODE)];
const TUNNEL: Group = &[
    (TUNNEL_SOURCE_IPV4_ADDRESS, key::TUN_IPV4_SRC),
    (TUNNEL_DESTINATION_IPV4_ADDRESS, key::TUN_IPV4_DST),
];

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Fields {
    /// A bit for each part that not every record has.
    shape: u16,
    /// Each element with its length.
    template: Vec<(u16, u16)>,
    pub values: Vec<u8>,
}

impl Fields {
    /// Those that all packets of a flow share.
    pub fn of(packet: &Packet, passage: &Passage, probe: Probe, spec: &Spec) -> Self {
        let (key, mut fields) = (&packet.key, Self::default());
        let output = if let Output::One(link) = &passage.output { Some(link) } else { None };
        let observed = output.filter(|_| probe.is_egress).unwrap_or(&passage.input);
        fields.put(OBSERVATION_POINT_ID, &probe.point.to_be_bytes());
        fields.put(FLOW_DIRECTION, &[probe.is_egress.into()]);
        fields.put(INGRESS_INTERFACE, &passage.input.ifindex.to_be_bytes());
        fields.put(EGRESS_INTERFACE, &output.map_or(0, |link| link.ifindex).to_be_bytes());
        fields.put_variable(INTERFACE_NAME, observed.short_name());
        fields.copy(ETHERNET, key);

        let kind = key.get(key::ETH_TYPE) as u16;
        let (is_ipv4, is_ipv6) = (kind == eth_type::IPV4, kind == eth_type::IPV6);
        let protocol = (is_ipv4 || is_ipv6).then(|| key.get(key::IP_PROTO) as u8);
        let tunnel = observed.tunnel.filter(|_| spec.describes_tunnels);
        let parts = [
            (VLAN, key.get(key::VLAN_TCI) != 0),
            (IP, protocol.is_some()),
            (IPV4, is_ipv4),
            (IPV6, is_ipv6),
            (PORTS, matches!(protocol, Some(ip_proto::TCP | ip_proto::UDP | ip_proto::SCTP))),
            (ICMP, is_ipv4 && protocol == Some(ip_proto::ICMP)),
            (ICMPV6, is_ipv6 && protocol == Some(ip_proto::ICMPV6)),
            (TUNNEL, tunnel.is_some()),
        ];
        for (bit, (group, _)) in parts.into_iter().enumerate().filter(|(_, part)| part.1) {
            fields.shape |= 1 << bit;
            fields.copy(group, key);
        }
        if protocol.is_some() {
            fields.put(IP_VERSION, &[if is_ipv4 { 4 } else { 6 }]);
        }
        if let Some(kind) = tunnel {
            let (number, key_len) = match kind {
                Kind::Vxlan => (1, 3),
                Kind::Gre => (2, 4),
                Kind::Geneve => (7, 3),
            };
            fields.put(TUNNEL_TYPE, &[number]);
            fields.put(TUNNEL_PROTOCOL_IDENTIFIER, &[kind.protocol()]);
            fields.put_variable(
                TUNNEL_KEY,
                &(key.get(key::TUN_ID) as u32).to_be_bytes()[4 - key_len..],
            );
        }
        spec.virtual_id.iter().for_each(|id| fields.put_variable(VIRTUAL_OBS_ID, id.as_bytes()));
        fields
    }

    /// The whole record.
    pub fn with(mut self, totals: Totals, end: End, occasion: &Occasion) -> Self {
        let date =
            |time: Time| occasion.date.saturating_sub(occasion.now - time).as_millis() as u64;
        self.put(FLOW_START_MILLISECONDS, &date(totals.first).to_be_bytes());
        self.put(FLOW_END_MILLISECONDS, &date(totals.last).to_be_bytes());
        self.put(PACKET_DELTA_COUNT, &totals.packets.to_be_bytes());
        self.put(LAYER2_OCTET_DELTA_COUNT, &totals.bytes.to_be_bytes());
        self.put(OCTET_DELTA_COUNT, &totals.ip_bytes.to_be_bytes());
        self.put(TCP_CONTROL_BITS, &totals.tcp_flags.to_be_bytes());
        self.put(FLOW_END_REASON, &[end as u8]);
        self
    }

    pub fn template_id(&self) -> u16 {
        FIRST_TEMPLATE + self.shape
    }

    pub fn template_len(&self) -> usize {
        self.template.iter().map(|(element, _)| if element & ENTERPRISE == 0 { 4 } else { 8 }).sum()
    }

    pub fn put_template(&self, out: &mut Vec<u8>) {
        out.put_u16(self.template_id());
        out.put_u16(self.template.len() as u16);
        for &(element, len) in &self.template {
            out.put_u16(element);
            out.put_u16(len);
            if element & ENTERPRISE != 0 {
                out.put_u32(VMWARE);
            }
        }
    }

    fn copy(&mut self, group: Group, key: &Key) {
        for &(element, bits) in group {
            // The flow label has 20 bits, and is sent in four bytes.
            let len = match bits.width().div_ceil(8) as usize {
                3 => 4,
                len => len,
            };
            self.put(element, &key.get(bits).to_be_bytes()[size_of::<u128>() - len..]);
        }
    }

    fn put(&mut self, element: u16, value: &[u8]) {
        self.template.push((element, value.len() as u16));
        self.values.put_slice(value);
    }

    /// `value` has fewer than 255 bytes.
    fn put_variable(&mut self, element: u16, value: &[u8]) {
        self.template.push((element, VARIABLE_LEN));
        self.values.put_u8(value.len() as u8);
        self.values.put_slice(value);
    }
}
