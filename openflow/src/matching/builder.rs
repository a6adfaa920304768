//! Matches from text.

use vswitch_packet::key::{self, eth_type::*, ip_proto::*};

use super::Match;
use crate::{
    Field, Prerequisite, Subfield, Value,
    field::Entry,
    text::{Names, Pair, Parsed, Span},
};

/// Words for an Ethernet type, and perhaps an IP protocol. Of two alike, the first is printed.
pub(super) const SHORTHANDS: [(&str, u16, Option<u8>); 16] = [
    ("icmp", IPV4, Some(ICMP)),
    ("tcp", IPV4, Some(TCP)),
    ("udp", IPV4, Some(UDP)),
    ("sctp", IPV4, Some(SCTP)),
    ("icmp6", IPV6, Some(ICMPV6)),
    ("tcp6", IPV6, Some(TCP)),
    ("udp6", IPV6, Some(UDP)),
    ("sctp6", IPV6, Some(SCTP)),
    ("ip", IPV4, None),
    ("ipv4", IPV4, None),
    ("ipv6", IPV6, None),
    ("ip6", IPV6, None),
    ("arp", ARP, None),
    ("rarp", RARP, None),
    ("mpls", MPLS, None),
    ("mplsm", MPLS_MULTICAST, None),
];

/// Gathers a match from the pairs of a line, among which its caller may have others.
pub struct MatchBuilder<'a> {
    names: &'a Names,
    pattern: Match,
    /// The fields so far, whose prerequisites may still follow.
    given: Vec<(Field, Span<'a>)>,
}

impl<'a> MatchBuilder<'a> {
    pub fn new(names: &'a Names) -> Self {
        Self { names, pattern: Match::default(), given: Vec::new() }
    }

    /// The keys that [`Self::add`] knows.
    pub fn keys() -> impl Iterator<Item = String> {
        Field::all().flat_map(Field::names).chain(SHORTHANDS.map(|(name, ..)| name.into()))
    }

    /// Returns false, and does nothing, if the key is neither a field nor a shorthand.
    pub fn add(&mut self, pair: Pair<'a>) -> Parsed<bool> {
        let Pair { key, value } = pair;
        if let Some(&(_, kind, protocol)) = SHORTHANDS.iter().find(|(name, ..)| key.is(name)) {
            pair.flag()?;
            self.insert(Entry::number(Field::EthType, kind.into()), key)?;
            if let Some(protocol) = protocol {
                self.insert(Entry::number(Field::IpProto, protocol.into()), key)?;
            }
        } else if let Some(field) = Field::from_name(&key) {
            let presence = field.is_option() && value.is_empty();
            let value = if presence { Span { text: "*", ..value } } else { value };
            self.insert(field.parse_value(value, self.names)?, key)?;
        } else if key.contains('[') {
            let bits = Subfield::parse(key)?;
            let entry = Entry::partial(bits, &Value::parse(value, bits.len.into())?);
            if bits != bits.field.whole() {
                key.locate(entry.check_mask())?;
            }
            self.insert(entry, key)?;
        } else {
            // Every packet here is Ethernet.
            return Ok(key.is("eth") || key.is("packet_type") && value.text == "(0,0)");
        }
        Ok(true)
    }

    fn insert(&mut self, Entry { field, value, mask }: Entry, key: Span<'a>) -> Parsed<()> {
        let mut alone = Match::default();
        alone.set_field(field, &value, &mask);
        if !alone.overlaps(&self.pattern) {
            return Err(key.error(format!("{key} contradicts what is matched before it")));
        }
        self.pattern.set_field(field, &value, &mask);
        if !mask.is_zero() {
            self.given.push((field, key));
        }
        Ok(())
    }

    /// Fails if a field lacks its prerequisite.
    pub fn finish(mut self) -> Parsed<Match> {
        for (field, key) in std::mem::take(&mut self.given) {
            if !(self.pattern.implies(field.prerequisite()) || self.is_alias_of_valid_field(field))
            {
                return Err(key.error(format!("{key} needs {}", field.prerequisite().advice())));
            }
        }
        Ok(self.pattern)
    }

    /// Whether `field` shares its bits with one whose prerequisite is met, as `tp_dst` does with
    /// UDP's port and `nw_src` with ARP's address.
    fn is_alias_of_valid_field(&mut self, field: Field) -> bool {
        let Some(bits) = field.bits() else { return false };
        let implies = |needs| self.pattern.implies(needs);
        let is_icmp = implies(Prerequisite::Icmp) || implies(Prerequisite::Icmpv6);
        let (value, mask) = self.pattern.get(bits);
        if is_icmp && [key::TP_SRC, key::TP_DST].contains(&bits) {
            self.pattern.set(bits, value, mask & 0xff);
            return value <= 0xff && mask & 0xff == 0xff;
        }
        Field::all().any(|other| other.bits() == Some(bits) && implies(other.prerequisite()))
    }
}

impl Match {
    pub fn parse<'a>(text: impl Into<Span<'a>>, names: &Names) -> Parsed<Self> {
        let mut builder = MatchBuilder::new(names);
        for pair in text.into().pairs() {
            if !builder.add(pair)? {
                return Err(pair.key.unknown("field", MatchBuilder::keys()));
            }
        }
        builder.finish()
    }
}
