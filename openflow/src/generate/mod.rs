//! Seeded random flows in text, for comparing two implementations of the flow language.
//!
//! Every flow is valid on a switch that has the groups, meters and TLV table named below. The
//! flows use every field and action that Open vSwitch has too, but for `encap` and `decap`, and keep
//! clear of the spellings that it accepts but cannot dump.

mod actions;

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    ops::RangeInclusive,
};

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use vswitch_packet::Mac;

use crate::{Field, Match, Names, Prerequisite, Version, field::Format};

/// The groups that the flows use.
pub const GROUPS: RangeInclusive<u32> = 1..=3;
/// The meters that the flows use.
pub const METERS: RangeInclusive<u32> = 1..=3;
/// The TLV table that the flows need, as `add-tlv-map` takes it.
pub const TLV_MAP: &str =
    "{class=0xffff,type=0,len=4}->tun_metadata0,{class=0xffff,type=1,len=16}->tun_metadata1";

/// The fields that the flows leave out.
pub const LACKING_IN_OVS: [Field; 3] = [Field::PbbIsid, Field::PbbUca, Field::Ipv6Exthdr];

const PROTOCOLS: &str = "metadata=1/1 ip ipv6 tcp tcp6 udp udp6 sctp sctp6 icmp icmp6 arp rarp mpls mplsm \
    dl_type=0x88cc ip,nw_proto=47 icmp6,icmpv6_type=135 icmp6,icmpv6_type=136,icmpv6_code=0";
const STATES: &str =
    "+trk+est +new-rpl+trk +trk-inv +rel+snat-dnat est|rpl|trk -trk +inv 0x21/0x23";
const TAGS: &str = "dl_vlan=0xffff dl_vlan=9 dl_vlan_pcp=5 dl_vlan=4095,dl_vlan_pcp=0 vlan_tci=0 \
    vlan_tci=0x1000/0x1000 vlan_tci=0x7123 vlan_tci=0x1100/0x1f00 vlan_vid=0x1005 \
    vlan_vid=0x1007,vlan_pcp=3 vlan_vid=0x1010/0x10f0";

pub struct Generator {
    rng: StdRng,
    fields: Vec<Field>,
    omitted: Vec<String>,
    flows: u16,
    /// The match of the flow being made.
    pattern: Match,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let is_mapped = |field: &Field| !matches!(field, Field::TunMetadata(2..));
        let is_known_to_ovs = |field: &Field| !LACKING_IN_OVS.contains(field);
        let fields = Field::all().filter(is_mapped).filter(is_known_to_ovs).collect();
        let rng = StdRng::seed_from_u64(seed);
        Self { rng, fields, omitted: Vec::new(), flows: 0, pattern: Match::default() }
    }

    /// Leaves out the actions that begin with `keyword`.
    pub fn without(mut self, keyword: &str) -> Self {
        self.omitted.push(keyword.into());
        self
    }

    /// A flow that can be added in `version`. No two of 65,536 in a row have the same priority.
    pub fn flow(&mut self, version: Version) -> String {
        self.flows = self.flows.wrapping_add(1);
        let (table, mut pattern) = (self.below(100), self.pattern());
        // Open vSwitch sends no masked tag in OpenFlow 1.1, though that version has one for "any".
        while version == Version::V11 && (!self.pattern.fits_of11() || pattern.contains("0x1000/"))
        {
            pattern = self.pattern();
        }
        let actions = self.instructions(version);
        format!("table={table},priority={},{pattern},actions={actions}", self.flows)
    }

    fn pattern(&mut self) -> String {
        let mut text = self.word(PROTOCOLS).to_owned();
        if self.chance(30) {
            text = format!("{text},ct_state={}", self.word(STATES));
        }
        if self.chance(30) {
            text = format!("{text},{}", self.word(TAGS));
        }
        self.pattern = Match::parse(&text, &Names::default()).expect("the fixed words are valid");
        for _ in 0..self.below(8) {
            let Some(field) = self.field(Self::is_unmatched) else { break };
            let mut longer = format!("{text},{field}={}", self.masked_value(field));
            // Open vSwitch forgets a connection's ports unless its protocol is matched.
            if matches!(field, Field::CtTpSrc | Field::CtTpDst) {
                longer += ",ct_nw_proto=6";
            }
            // A field may rule out another, as a later fragment does a port.
            if let Ok(pattern) = Match::parse(&longer, &Names::default()) {
                (text, self.pattern) = (longer, pattern);
            }
        }
        text
    }

    /// Whether the match has a place for `field`, and nothing in it yet.
    fn is_unmatched(&self, field: Field) -> bool {
        use Field::*;
        let free = match field.bits() {
            Some(bits) => self.pattern.get(bits).1 == 0,
            None => self.pattern.entry(field).is_none(),
        };
        free && match field {
            EthType | IpProto | CtState | CtNwProto => false,
            VlanTci | DlVlan | VlanVid | DlVlanPcp | VlanPcp => false,
            CtNwSrc | CtNwDst => self.pattern.implies(Prerequisite::Ipv4),
            CtIpv6Src | CtIpv6Dst => self.pattern.implies(Prerequisite::Ipv6),
            _ => true,
        }
    }

    /// A field whose prerequisite is met. A family weighs as much as two single fields.
    fn field(&mut self, suits: impl Fn(&Self, Field) -> bool) -> Option<Field> {
        let usable =
            |field: &Field| self.pattern.implies(field.prerequisite()) && suits(self, *field);
        let fields: Vec<_> = self.fields.iter().copied().filter(usable).collect();
        let weight = |field: &Field| match field {
            Field::Reg(_) | Field::Xreg(_) => 1,
            _ if field.prerequisite() == Prerequisite::None => 4,
            _ => 16,
        };
        fields.choose_weighted(&mut self.rng, weight).ok().copied()
    }

    fn masked_value(&mut self, field: Field) -> String {
        let format = field.info().format;
        if format == Format::TcpFlags && self.chance(50) {
            return self.word("+syn-ack -fin+rst+ns syn|ack +[200]-urg").into();
        }
        // Open vSwitch prints a policy's flags without their mask.
        let takes_mask = field.is_maskable()
            && !matches!(format, Format::Frag | Format::TunnelFlags)
            && field != Field::TunGbpFlags;
        if !takes_mask || self.chance(50) {
            return self.value(field);
        }
        let value = self.bits(width(field));
        if matches!(format, Format::Ipv4 | Format::Ipv6) && self.chance(50) {
            let host = self.below(field.width().into());
            return format!(
                "{}/{}",
                plain(value >> host << host, format),
                u32::from(field.width()) - host
            );
        }
        // Neither empty nor full: Open vSwitch remembers that a full mask was given.
        let mask = (self.bits(width(field)) | 2) & !1;
        // It also takes an IPv6 mask that begins with a digit for a prefix length.
        let top = if format == Format::Ipv6 { 0xc << 124 } else { 0 };
        format!("{}/{}", plain(value & (mask | top), format), plain(mask | top, format))
    }

    fn value(&mut self, field: Field) -> String {
        match field.info().format {
            Format::Port => self.word("1 2 77 65279 LOCAL CONTROLLER").into(),
            Format::Frag => self.word("no yes first later not_later").into(),
            Format::TunnelFlags => self.word("+oam -oam").into(),
            format => plain(self.bits(width(field)) & field.own_bits(), format),
        }
    }

    /// A number of at most `width` bits, which is often small or zero.
    fn bits(&mut self, width: u16) -> u128 {
        let width = if self.chance(70) { width.into() } else { self.below(width.into()) };
        self.rng.random::<u128>().unbounded_shr(128 - width)
    }

    fn below(&mut self, limit: u32) -> u32 {
        self.rng.random_range(0..limit)
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.below(100) < percent
    }

    fn word<'a>(&mut self, words: &'a str) -> &'a str {
        let words: Vec<_> = words.split(' ').collect();
        words.choose(&mut self.rng).expect("splitting gives at least one piece")
    }
}

/// The bits of a field that exist, given [`TLV_MAP`].
fn width(field: Field) -> u16 {
    match field {
        Field::TunMetadata(0) => 32,
        Field::TunMetadata(_) => 128,
        _ => field.width(),
    }
}

fn plain(number: u128, format: Format) -> String {
    match format {
        Format::Mac => Mac::from_bits(number).to_string(),
        Format::Ipv4 => Ipv4Addr::from_bits(number as u32).to_string(),
        Format::Ipv6 => Ipv6Addr::from_bits(number).to_string(),
        Format::Decimal => number.to_string(),
        _ => format!("{number:#x}"),
    }
}
