//! Reading a flow as `dpctl/dump-flows` writes it.

use vswitch_openflow::text::{Pair, Parsed, Span};
use vswitch_openflow::{Match, Names, ParseError};
use vswitch_packet::key::{self, VLAN_PRESENT, eth_type};
use vswitch_packet::{Key, Packet, VlanLimit};

use super::compose::{Payload, compose_literally};
use crate::text::fields::{Header, TAGS, header_named};

/// What OVS prints beside a flow's fields, and fields that mean nothing here.
const IGNORED: [&str; 13] = [
    "ufid",
    "packet_type",
    "skb_priority",
    "dp_hash",
    "packets",
    "bytes",
    "used",
    "flags",
    "dp",
    "offloaded",
    "dp-extra-info",
    "cfi",
    "geneve",
];

/// The fields that it does not name are zero. A mask says nothing about the packet, and is ignored.
#[derive(Default)]
pub(super) struct DatapathFlow<'a> {
    pub input: Option<Span<'a>>,
    pub is_later_pass: bool,
    pub key: Key,
    /// The types of its tags, from the outside in.
    pub tag_types: Vec<u16>,
}

impl<'a> DatapathFlow<'a> {
    /// Whether `text` is in this syntax, and not in that of `ovs-ofctl`.
    pub fn is_syntax_of(text: &str) -> bool {
        ["in_port(", "eth(", "eth_type("].iter().any(|opening| text.contains(opening))
    }

    pub fn parse(text: &'a str) -> Parsed<Self> {
        let text = Span::from(text);
        text.check_parentheses()?;
        let mut flow = Self::default();
        flow.add_all(text)?;
        Ok(flow)
    }

    /// What a switch sees of it that looks behind no more tags than `limit`.
    pub fn key_within(&self, limit: VlanLimit) -> Key {
        let mut key = self.key;
        if let Some(&hidden) = self.tag_types.get(limit as usize) {
            key.0[key::INNER_VLAN_TCI.word()..].fill(0);
            key.set(key::ETH_TYPE, hidden.into());
        }
        key
    }

    pub fn compose(&self, payload: Payload) -> Box<Packet> {
        compose_literally(&self.key, &self.tag_types, payload)
    }

    fn add_all(&mut self, text: Span<'a>) -> Parsed<()> {
        for Pair { key: name, value } in text.pairs().take_while(|pair| !pair.key.is("actions")) {
            match &*name {
                "in_port" => self.input = Some(value),
                "recirc_id" => self.is_later_pass = value.number::<u32>()? != 0,
                "vlan" => self.add_tag(name, value)?,
                // Each has a tag of its own before it, so they cannot nest without end.
                "encap" if self.key.get(key::ETH_TYPE) == 0 && !self.tag_types.is_empty() => {
                    self.key.set(key::ETH_TYPE, eth_type::NONE.into());
                    self.add_all(value)?;
                }
                ignored if IGNORED.contains(&ignored) => {}
                other => self.add(
                    header_named(other)
                        .ok_or_else(|| name.error(format!("{name} is not expected here")))?,
                    value,
                )?,
            }
        }
        Ok(())
    }

    fn add_tag(&mut self, name: Span, fields: Span) -> Parsed<()> {
        let (tci, header) = TAGS
            .get(self.tag_types.len())
            .ok_or_else(|| name.error("a flow has at most two tags"))?;
        let is_service_tag = self.key.get(key::ETH_TYPE) == eth_type::QINQ.into();
        self.tag_types.push(if is_service_tag { eth_type::QINQ } else { eth_type::VLAN });
        self.key.set(key::ETH_TYPE, 0);
        self.key.set(*tci, VLAN_PRESENT.into());
        self.add(header, fields)
    }

    fn add(&mut self, &(name, fields): &Header, text: Span) -> Parsed<()> {
        let is_bare = fields[0].0.is_empty();
        let given = if is_bare {
            vec![("", text, text)]
        } else {
            text.pairs().map(|it| (it.key.text, it.key, it.value)).collect()
        };
        for (label, place, text) in given {
            match fields.iter().find(|field| field.0.trim_end_matches(['=', '(']) == label) {
                Some(&(_, bits, style)) => {
                    let parsed = style.parse(&text).filter(|&value| value <= bits.ones());
                    let value = parsed.ok_or_else(|| {
                        text.error(format!("this is no value for {name}({label})"))
                    })?;
                    self.key.set(bits, value);
                }
                None if IGNORED.contains(&label)
                    || (name, label.starts_with("tp_")) == ("tunnel", true) => {}
                None => return Err(place.error(format!("{name} has no field {label:?}"))),
            }
        }
        Ok(())
    }
}

/// A frame with the fields of a flow in either syntax, as OVS makes one up. `len` is the whole frame's.
pub fn frame_of_flow(text: &str, len: Option<u16>) -> Result<Vec<u8>, ParseError> {
    let flow = match DatapathFlow::is_syntax_of(text) {
        true => DatapathFlow::parse(text)?,
        false => DatapathFlow {
            key: key_of(&Match::parse(text, &Names::default())?),
            ..DatapathFlow::default()
        },
    };
    Ok(flow.compose(len.map_or(Payload::Usual, Payload::Filling)).bytes().into())
}

/// The values that a match asks for, and zeros elsewhere.
pub(super) fn key_of(fields: &Match) -> Key {
    let mut key = Key::ZERO;
    for term in fields.terms() {
        key.0.get_mut(usize::from(term.word)).into_iter().for_each(|word| *word = term.value);
    }
    key
}
