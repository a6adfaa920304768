//! Reading IGMP (RFC 1112, 2236, 3376) and MLD (RFC 2710, 3810), as far as a snooping switch must.

use std::net::IpAddr;

use vswitch_packet::key::{self, eth_type, ip_proto};
use vswitch_packet::{Packet, checksum};

/// The part of a message that comes before any group record, and for IGMP has the group.
const HEADER_LEN: usize = 8;

/// What a message says of the port that it came by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Router,
    Joins(IpAddr),
    Leaves(IpAddr),
}

/// Nothing for any other packet, or if the checksum is wrong.
pub fn read(packet: &Packet) -> Vec<Notice> {
    let (key, message) = (&packet.key, packet.l4());
    let notices = match (key.get(key::ETH_TYPE) as u16, key.get(key::IP_PROTO) as u8) {
        _ if key.get(key::IP_FRAG) != 0 => None,
        (eth_type::IPV4, ip_proto::IGMP) if checksum::of(message) == 0 => {
            read_igmp(message, key.get(key::IPV4_SRC) != 0)
        }
        (eth_type::IPV6, ip_proto::ICMPV6) => {
            let [from, to] = [key::IPV6_SRC, key::IPV6_DST].map(|it| key.get(it).to_be_bytes());
            let start = checksum::pseudo_header(&from, &to, ip_proto::ICMPV6, message.len());
            let is_intact = checksum::fold(start + checksum::sum(message)) == u16::MAX;
            read_mld(message, from != [0; 16]).filter(|_| is_intact)
        }
        _ => None,
    };
    let is_sound = |notice: &Notice| match notice {
        Notice::Router => true,
        Notice::Joins(group) | Notice::Leaves(group) => group.is_multicast(),
    };
    notices.into_iter().flatten().filter(is_sound).collect()
}

/// A query without a source address is another switch's, and shows no router (RFC 4541).
fn read_igmp(message: &[u8], has_source: bool) -> Option<Vec<Notice>> {
    let (&[kind, _, _, _, group @ ..], _) = message.split_first_chunk::<HEADER_LEN>()?;
    Some(match kind {
        0x11 if has_source => vec![Notice::Router],
        0x12 | 0x16 => vec![Notice::Joins(group.into())],
        0x17 => vec![Notice::Leaves(group.into())],
        0x22 => read_records::<4>(message)?,
        _ => return None,
    })
}

fn read_mld(message: &[u8], has_source: bool) -> Option<Vec<Notice>> {
    let group = IpAddr::from(*message.get(HEADER_LEN..)?.first_chunk::<16>()?);
    Some(match message[0] {
        130 if has_source => vec![Notice::Router],
        131 => vec![Notice::Joins(group)],
        132 => vec![Notice::Leaves(group)],
        143 => read_records::<16>(message)?,
        _ => return None,
    })
}

/// Sources are not told apart: a port is a member while it may want any of them.
fn read_records<const ADDRESS_LEN: usize>(message: &[u8]) -> Option<Vec<Notice>>
where
    IpAddr: From<[u8; ADDRESS_LEN]>,
{
    const IS_INCLUDE: u8 = 1;
    const IS_EXCLUDE: u8 = 2;
    const TO_INCLUDE: u8 = 3;
    const TO_EXCLUDE: u8 = 4;
    const ALLOW: u8 = 5;

    let (&[.., high, low], mut rest) = message.split_first_chunk::<HEADER_LEN>()?;
    let mut notices = Vec::new();
    for _ in 0..u16::from_be_bytes([high, low]) {
        let (&[kind, extra_words, high, low], record) = rest.split_first_chunk()?;
        let (&group, record) = record.split_first_chunk::<ADDRESS_LEN>()?;
        let sources = usize::from(u16::from_be_bytes([high, low]));
        rest = record.get(sources * ADDRESS_LEN + usize::from(extra_words) * 4..)?;
        notices.extend(match (kind, sources) {
            (IS_INCLUDE | TO_INCLUDE, 0) => Some(Notice::Leaves(group.into())),
            (IS_EXCLUDE | TO_EXCLUDE, _) | (IS_INCLUDE | TO_INCLUDE | ALLOW, 1..) => {
                Some(Notice::Joins(group.into()))
            }
            _ => None,
        });
    }
    Some(notices)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_read_past_their_sources_and_a_cut_report_says_nothing() {
        let records: [&[u8]; 4] = [
            &[5, 1, 0, 1, 232, 0, 0, 1, 10, 0, 0, 1, 9, 9, 9, 9],
            &[6, 0, 0, 1, 232, 0, 0, 2, 10, 0, 0, 1],
            &[99, 0, 0, 0, 232, 0, 0, 3],
            &[3, 0, 0, 0, 232, 0, 0, 4],
        ];
        let report = [&[0x22, 0, 0, 0, 0, 0, 0, 4], &*records.concat()].concat();
        let group = |last| IpAddr::from([232, 0, 0, last]);
        assert_eq!(
            read_igmp(&report, true).unwrap(),
            [Notice::Joins(group(1)), Notice::Leaves(group(4))]
        );
        assert!((0..report.len()).all(|len| read_igmp(&report[..len], true).is_none()));
    }
}
