//! Changing a field in the key and in the bytes at once.
//!
//! Checksums are updated, never computed afresh, so one that was wrong stays wrong.

use crate::extract::{
    ND_RESERVED_AT, ND_TARGET_AT, discovery_addresses, first_option, set_discovery_fields,
};
use crate::layout::{ETHERNET_LEN, IPV4_CHECKSUM, Network, TAG_LEN, Transport};
use crate::layout::{read, read16, write};
use crate::{Bits, Packet, checksum, key};

const DESTINATION_MAC: usize = key::ETH_DST.word();
const SOURCE_MAC: usize = key::ETH_SRC.word();
const INNER_TAGS: usize = key::MPLS_LSE.word();
const IP_CONTROL: usize = key::IP_TTL.word();
const IPV4_ADDRESSES: usize = key::IPV4_DST.word();
const IPV6_DESTINATION: usize = key::IPV6_DST.word();
const IPV6_SOURCE: usize = key::IPV6_SRC.word();
const PORTS: usize = key::TP_DST.word();
const ND_TARGET: usize = key::ND_TARGET.word();
const SENDER_MAC: usize = key::ARP_SHA.word();
const TARGET_MAC: usize = key::ARP_THA.word();

/// New values for the bits in `mask`.
#[derive(Clone, Copy)]
struct Edit {
    value: u64,
    mask: u64,
}

impl Edit {
    #[inline(always)]
    fn apply(self, old: u64) -> u64 {
        old & !self.mask | self.value & self.mask
    }

    /// Moves the bits, as from their place in the key to their place in a header.
    #[inline(always)]
    fn map(self, shuffle: impl Fn(u64) -> u64) -> Self {
        Self { value: shuffle(self.value), mask: shuffle(self.mask) }
    }
}

/// Some bytes before and after an edit.
#[derive(Clone, Copy)]
struct Change {
    old: u64,
    new: u64,
}

#[inline(always)]
fn pick(field: Bits, word: u64) -> u64 {
    field.pick([word, 0]) as u64
}

impl Packet {
    /// Gives the bits of `mask` in the key's `word` their `value`, and changes the headers to
    /// match. Fields of headers that the packet lacks, and fields that say what the next header
    /// is, stay as they are.
    #[inline]
    pub fn rewrite(&mut self, word: usize, value: u64, mask: u64) {
        let edit = Edit { value, mask };
        if word < key::HEADER_WORDS.start {
            self.key.0[word] = edit.apply(self.key.0[word]);
        } else {
            self.rewrite_header(word, edit);
        }
    }

    /// Rewrites a whole field.
    #[inline]
    pub fn set(&mut self, field: Bits, value: u128) {
        let (value, mask) = (field.place(value), field.place(u128::MAX));
        self.rewrite(field.word(), value[0], mask[0]);
        if field.spans_words() {
            self.rewrite(field.word() + 1, value[1], mask[1]);
        }
    }

    fn rewrite_header(&mut self, word: usize, edit: Edit) {
        let l3 = self.layout.l3;
        match (word, self.layout.network) {
            _ if l3 == 0 => {}
            (DESTINATION_MAC, _) => self.rewrite_field::<6>(key::ETH_DST, 0, edit),
            (SOURCE_MAC, _) => {
                self.rewrite_field::<6>(key::ETH_SRC, 6, edit);
                self.rewrite_tag(key::VLAN_TCI, 0, edit);
            }
            (INNER_TAGS, network) => {
                self.rewrite_tag(key::INNER_VLAN_TCI, 1, edit);
                if matches!(network, Network::Mpls | Network::Pbb) {
                    self.rewrite_field::<4>(key::MPLS_LSE, l3, edit);
                } else {
                    self.rewrite_discovery(word, edit);
                }
            }
            (IP_CONTROL, Network::Ipv4) => self.rewrite_ipv4_control(edit),
            (IP_CONTROL, Network::Ipv6) => self.rewrite_ipv6_control(edit),
            (IPV4_ADDRESSES, Network::Ipv4) => self.rewrite_ipv4_addresses(edit),
            (IPV6_DESTINATION..PORTS, Network::Ipv6) => self.rewrite_ipv6_address(word, edit),
            (PORTS, _) => self.rewrite_ports(edit),
            (_, Network::Arp) => self.rewrite_arp(word, edit),
            (SENDER_MAC, _) => {
                self.rewrite_option_type(edit);
                self.rewrite_discovery(word, edit);
            }
            (ND_TARGET.., _) => self.rewrite_discovery(word, edit),
            _ => {}
        }
    }

    /// Applies the part of `edit` that concerns `field` to the key, and returns that part.
    #[inline(always)]
    fn edit_key(&mut self, field: Bits, edit: Edit) -> Edit {
        let edit = edit.map(|word| pick(field, word));
        self.key.set_masked(field, edit.value.into(), edit.mask.into());
        edit
    }

    #[inline(always)]
    fn edit_bytes<const N: usize>(&mut self, at: usize, edit: Edit) -> Change {
        let bytes = &mut self.buffer[self.head + at..][..N];
        let old = read::<N>(bytes, 0);
        let new = edit.apply(old);
        write::<N>(bytes, 0, new);
        Change { old, new }
    }

    /// Rewrites a field that no checksum covers.
    #[inline(always)]
    fn rewrite_field<const N: usize>(&mut self, field: Bits, at: usize, edit: Edit) {
        let edit = self.edit_key(field, edit);
        self.edit_bytes::<N>(at, edit);
    }

    #[inline(always)]
    fn rewrite_tag(&mut self, field: Bits, depth: usize, edit: Edit) {
        if depth < self.layout.tags.into() {
            let mask = edit.mask & !field.place(key::VLAN_PRESENT.into())[0];
            self.rewrite_field::<2>(field, ETHERNET_LEN + depth * TAG_LEN, Edit { mask, ..edit });
        }
    }

    fn rewrite_arp(&mut self, word: usize, edit: Edit) {
        let arp = self.layout.l3;
        match word {
            IP_CONTROL if pick(key::IP_PROTO, edit.mask) != 0 => {
                self.edit_key(key::IP_PROTO, edit);
                let opcode = self.key.get(key::IP_PROTO) as u16;
                write::<2>(self.bytes_mut(), arp + 6, opcode);
            }
            IPV4_ADDRESSES => {
                self.rewrite_field::<4>(key::IPV4_SRC, arp + 14, edit);
                self.rewrite_field::<4>(key::IPV4_DST, arp + 24, edit);
            }
            SENDER_MAC => self.rewrite_field::<6>(key::ARP_SHA, arp + 8, edit),
            TARGET_MAC => self.rewrite_field::<6>(key::ARP_THA, arp + 18, edit),
            _ => {}
        }
    }

    #[inline(always)]
    fn rewrite_ipv4_control(&mut self, edit: Edit) {
        let (tos, ttl) = (self.edit_key(key::IP_TOS, edit), self.edit_key(key::IP_TTL, edit));
        let tos = self.edit_bytes::<1>(self.layout.l3 + 1, tos);
        let ttl = self.edit_bytes::<1>(self.layout.l3 + 8, ttl);
        let change = Change { old: ttl.old << 8 | tos.old, new: ttl.new << 8 | tos.new };
        self.update_ipv4_checksum(change);
    }

    fn rewrite_ipv6_control(&mut self, edit: Edit) {
        let ip = self.layout.l3;
        let class = self.edit_key(key::IP_TOS, edit).map(|class| class << 4);
        self.edit_bytes::<2>(ip, class);
        self.rewrite_field::<4>(key::IPV6_LABEL, ip, edit);
        self.rewrite_field::<1>(key::IP_TTL, ip + 7, edit);
    }

    #[inline(always)]
    fn rewrite_ipv4_addresses(&mut self, edit: Edit) {
        self.key.0[IPV4_ADDRESSES] = edit.apply(self.key.0[IPV4_ADDRESSES]);
        let source_first = edit.map(|word| word.rotate_left(32));
        let change = self.edit_bytes::<8>(self.layout.l3 + 12, source_first);
        self.update_ipv4_checksum(change);
        self.update_for_pseudo_header(change);
    }

    fn rewrite_ipv6_address(&mut self, word: usize, edit: Edit) {
        self.key.0[word] = edit.apply(self.key.0[word]);
        let at = [24, 32, 8, 16][word - IPV6_DESTINATION];
        let change = self.edit_bytes::<8>(self.layout.l3 + at, edit);
        if word >= IPV6_SOURCE || self.layout.final_destination == 0 {
            self.update_for_pseudo_header(change);
        }
    }

    #[inline(always)]
    fn rewrite_ports(&mut self, edit: Edit) {
        match self.layout.transport {
            Transport::Tcp | Transport::Udp => {
                let change = self.edit_pair::<4>(key::TP_SRC, key::TP_DST, edit);
                self.update_for_transport(change);
            }
            Transport::Icmp | Transport::Icmpv6 => self.rewrite_icmp(edit),
            Transport::Sctp => self.rewrite_sctp(edit),
            Transport::Other => {}
        }
    }

    /// Edits the two fields that make up the first `N` bytes of the transport header.
    #[inline(always)]
    fn edit_pair<const N: usize>(&mut self, first: Bits, second: Bits, edit: Edit) -> Change {
        self.edit_key(first, edit);
        self.edit_key(second, edit);
        let pair = edit.map(|word| pick(first, word) << second.width() | pick(second, word));
        self.edit_bytes::<N>(self.layout.l4(), pair)
    }

    fn rewrite_icmp(&mut self, edit: Edit) {
        let change = self.edit_pair::<2>(key::ICMP_TYPE, key::ICMP_CODE, edit);
        self.update_for_transport(change);
        if self.layout.transport == Transport::Icmp && !self.transport_is_partial() {
            checksum::fix_zero_icmp_checksum(self.l4_mut());
        }
        self.extract_discovery();
    }

    fn rewrite_sctp(&mut self, edit: Edit) {
        let before = checksum::sctp(self.l4());
        self.edit_pair::<4>(key::TP_SRC, key::TP_DST, edit);
        if !self.transport_is_partial() {
            let (at, after) = (self.layout.checksum_at(), checksum::sctp(self.l4()));
            let stored = read::<4>(self.bytes(), at) as u32;
            write::<4>(self.bytes_mut(), at, stored ^ before ^ after);
        }
    }

    fn discovery_addresses(&self) -> Option<[Option<usize>; 2]> {
        (self.layout.transport == Transport::Icmpv6).then(|| discovery_addresses(self.l4()))?
    }

    fn rewrite_option_type(&mut self, edit: Edit) {
        if let Some(at) = self.discovery_addresses().and_then(first_option) {
            // With the option's length, which makes it a word of the checksum.
            let kind = edit.map(|word| pick(key::ND_OPTION_TYPE, word) << 8);
            let change = self.edit_bytes::<2>(self.layout.l4() + at, kind);
            self.update_for_transport(change);
            self.extract_discovery();
        }
    }

    fn rewrite_discovery(&mut self, word: usize, edit: Edit) {
        let addresses = self.discovery_addresses();
        let (l4, mac) = (self.layout.l4(), edit.map(|word| pick(key::ARP_SHA, word)));
        let change = match (word, addresses) {
            (INNER_TAGS, Some(_)) => self.edit_bytes::<4>(
                l4 + ND_RESERVED_AT,
                edit.map(|word| pick(key::ND_RESERVED, word)),
            ),
            (ND_TARGET..SENDER_MAC, Some(_)) => {
                self.edit_bytes::<8>(l4 + ND_TARGET_AT + (word - ND_TARGET) * 8, edit)
            }
            (SENDER_MAC, Some([Some(at), _])) | (TARGET_MAC, Some([_, Some(at)])) => {
                self.edit_bytes::<6>(l4 + at, mac)
            }
            _ => return,
        };
        self.update_for_transport(change);
        self.extract_discovery();
    }

    fn extract_discovery(&mut self) {
        if self.layout.transport == Transport::Icmpv6 {
            set_discovery_fields(&mut self.key, &self.buffer[self.head..][self.layout.l4_range()]);
        }
    }

    #[inline(always)]
    fn update_checksum(&mut self, at: usize, update: impl Fn(u16) -> u16) {
        let field = &mut self.buffer[self.head + at..][..2];
        write::<2>(field, 0, update(read16(field, 0)));
    }

    #[inline(always)]
    fn update_ipv4_checksum(&mut self, Change { old, new }: Change) {
        self.update_checksum(self.layout.l3 + IPV4_CHECKSUM, |sum| checksum::update(sum, old, new));
    }

    #[inline(always)]
    fn update_for_pseudo_header(&mut self, change: Change) {
        if !self.layout.transport.has_pseudo_header() {
            return;
        }
        if self.transport_is_partial() {
            // The field holds a sum, which is the complement of a checksum.
            let update = |sum: u16| !checksum::update(!sum, change.old, change.new);
            self.update_checksum(self.layout.checksum_at(), update);
        } else {
            self.update_for_transport(change);
        }
    }

    /// A partial checksum does not cover the transport bytes yet, and needs no update.
    #[inline(always)]
    fn update_for_transport(&mut self, Change { old, new }: Change) {
        if !self.transport_is_partial() {
            let is_udp = self.layout.transport == Transport::Udp;
            self.update_checksum(self.layout.checksum_at(), |sum| match (is_udp, sum) {
                (true, 0) => 0,
                (true, _) => checksum::for_udp(checksum::update(sum, old, new)),
                (false, _) => checksum::update(sum, old, new),
            });
        }
    }
}
