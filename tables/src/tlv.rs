//! Geneve options as `tun_metadata` fields.
//!
//! During translation the options live in words behind OpenFlow's own: one with a bit for each
//! field that is present, then 32-bit cells that the bridge's TLV table hands out.

use std::sync::Arc;

use vswitch_openflow::message::{TlvMapping, TlvMod};
use vswitch_openflow::{Action, Error, ErrorCode, Match, Term, Value, action};
use vswitch_packet::{Bits, tunnel};

use crate::pattern::{CELLS, FIRST_OPTION_WORD, Flow, Pattern, WORDS};

#[derive(Clone, Debug, Default)]
pub struct TlvTable {
    /// In order of index.
    fields: Vec<OptionField>,
}

#[derive(Clone, Debug)]
pub struct OptionField {
    mapping: TlvMapping,
    cells: Vec<u8>,
}

impl OptionField {
    pub fn size(&self) -> usize {
        self.mapping.len.into()
    }

    pub fn get(&self, flow: &Flow) -> Value {
        let bytes = self.cells().flat_map(|cell| (flow.get(cell) as u32).to_be_bytes());
        Value::from_bytes(&bytes.collect::<Vec<_>>())
    }

    /// Also marks the option as present.
    pub fn set(&self, flow: &mut Flow, value: &Value, mask: &Value) {
        let (value, mask) = (value.resized(self.size()), mask.resized(self.size()));
        let number = |bytes| Value::from_bytes(bytes).to_u128();
        for ((cell, value), mask) in self.cells().zip(value.chunks(4)).zip(mask.chunks(4)) {
            flow.set_masked(cell, number(value), number(mask));
        }
        flow.set(self.presence(), 1);
    }

    pub fn delete(&self, flow: &mut Flow) {
        self.cells().chain([self.presence()]).for_each(|bits| flow.set(bits, 0));
    }

    fn presence(&self) -> Bits {
        Bits::new(FIRST_OPTION_WORD, self.mapping.index.into(), 1)
    }

    fn cells(&self) -> impl Iterator<Item = Bits> {
        self.cells.iter().map(|&cell| Bits::new(FIRST_OPTION_WORD + 1, u32::from(cell) * 32, 32))
    }
}

impl TlvTable {
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub fn mappings(&self) -> Vec<TlvMapping> {
        self.fields.iter().map(|field| field.mapping).collect()
    }

    pub fn field(&self, index: u8) -> Option<&OptionField> {
        self.fields.iter().find(|field| field.mapping.index == u16::from(index))
    }

    /// The table after `change`. A field that flows use keeps its cells, since it cannot go.
    pub fn changed(&self, change: &TlvMod, is_used: impl Fn(u8) -> bool) -> Result<Self, Error> {
        let mut table = self.clone();
        let goes = |field: &OptionField| match change {
            TlvMod::Add(_) => false,
            TlvMod::Delete(gone) => gone.iter().any(|gone| gone.index == field.mapping.index),
            TlvMod::Clear => true,
        };
        for OptionField { mapping, .. } in table.fields.extract_if(.., |field| goes(field)) {
            if is_used(mapping.index as u8) {
                let detail = format!("flows use tun_metadata{}", mapping.index);
                return Err(ErrorCode::NXTTMFC_INVALID_TLV_DEL.because(detail));
            }
        }
        if let TlvMod::Add(mappings) = change {
            mappings.iter().try_for_each(|&mapping| table.add(mapping))?;
        }
        Ok(table)
    }

    /// Puts a packet's options into `flow`, and skips those that have no field.
    pub fn load(&self, options: &[u8], flow: &mut Flow) {
        for (class, kind, data) in tunnel::options(options) {
            let fits = |field: &&OptionField| {
                (field.mapping.class, field.mapping.kind, field.size()) == (class, kind, data.len())
            };
            if let Some(field) = self.fields.iter().find(fits) {
                field.set(flow, &Value::from_bytes(data), &Value::ones(data.len()));
            }
        }
    }

    /// The options that are present in `flow`.
    pub fn present(&self, flow: &Flow) -> impl Iterator<Item = (TlvMapping, Value)> {
        let present = self.fields.iter().filter(|field| flow.get(field.presence()) != 0);
        present.map(|field| (field.mapping, field.get(flow)))
    }

    /// The options that are present in `flow`, as on the wire.
    pub fn encode(&self, flow: &Flow) -> Box<[u8]> {
        let mut options = Vec::new();
        for (mapping, value) in self.present(flow) {
            // A header has no room for every option that a table can map; the first ones go.
            let _ = tunnel::push_option(&mut options, mapping.class, mapping.kind, &value);
        }
        options.into()
    }

    /// Cuts a match's options to their lengths, and refuses those that have no field.
    pub fn fit(&self, matches: &mut Match) -> Result<(), Error> {
        matches.fit_tunnel_options(|index| self.field(index).map(OptionField::size))
    }

    /// [`Self::fit`] for the options that actions name. A failure leaves them as they were.
    pub fn fit_actions(&self, actions: &mut Arc<[Action]>) -> Result<(), Error> {
        let len_of = |index| self.field(index).map(OptionField::size);
        action::fit_tunnel_options(Arc::make_mut(actions), &len_of)
    }

    /// The classifier's form of a match that [fits](Self::fit).
    pub fn pattern(&self, matches: &Match) -> Pattern {
        let terms = matches.terms().iter().copied();
        if matches.tunnel_options().is_empty() {
            return terms.collect();
        }
        let (mut values, mut masks) = (Flow::ZERO, Flow::ZERO);
        for option in matches.tunnel_options() {
            let field = self.field(option.index).expect("the match fits the TLV table");
            field.set(&mut values, &option.value, &option.mask);
            field.set(&mut masks, &option.mask, &option.mask);
        }
        let term =
            |word: usize| Term { word: word as u8, value: values.0[word], mask: masks.0[word] };
        terms.chain((FIRST_OPTION_WORD..WORDS).map(term).filter(|term| term.mask != 0)).collect()
    }

    fn add(&mut self, mapping: TlvMapping) -> Result<(), Error> {
        let TlvMapping { class, kind, len, index } = mapping;
        if self.field(index as u8).is_some() {
            let detail = format!("tun_metadata{index} is already mapped");
            return Err(ErrorCode::NXTTMFC_ALREADY_MAPPED.because(detail));
        }
        if self.fields.iter().any(|old| (old.mapping.class, old.mapping.kind) == (class, kind)) {
            let detail = format!("option {class:#x}:{kind:#x} is already mapped");
            return Err(ErrorCode::NXTTMFC_DUP_ENTRY.because(detail));
        }
        let is_free = |cell: &u8| self.fields.iter().all(|field| !field.cells.contains(cell));
        let cells: Vec<u8> = (0..CELLS).filter(is_free).take(usize::from(len) / 4).collect();
        if cells.len() * 4 < len.into() {
            let detail = format!("the options would exceed {} bytes", usize::from(CELLS) * 4);
            return Err(ErrorCode::NXTTMFC_TABLE_FULL.because(detail));
        }
        let place = self.fields.partition_point(|field| field.mapping.index < index);
        self.fields.insert(place, OptionField { mapping, cells });
        Ok(())
    }
}
