//! Matches.
//!
//! A match is a set of bits of the flow with their values. It does not remember which fields named
//! them, or in what order, so two matches are equal exactly when they are spelled with the same
//! bits. Encoding and printing find the fields again from the prerequisites.

mod builder;
mod display;
mod of10;
mod of11;
mod oxm;

pub use builder::MatchBuilder;
use vswitch_packet::{
    Bits,
    key::{self, CtState},
};

use crate::{ErrorCode, Field, OfPort, Prerequisite, Result, Value, error::ensure, layout};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Match {
    terms: Vec<Term>,
    options: Box<[TunnelMatch]>,
}

/// What a match asks of one word of the flow. `mask` is not zero, and `value` lies within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub word: u8,
    pub value: u64,
    pub mask: u64,
}

/// What a match asks of a `tun_metadata` field: to be present, and to have `value` under `mask`.
///
/// Both are empty if presence is enough. Otherwise they are [`Value::MAX_LEN`] bytes long until
/// [`Match::fit_tunnel_options`] cuts them to the option's length.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TunnelMatch {
    pub index: u8,
    pub value: Value,
    pub mask: Value,
}

/// OpenFlow 1.0's `dl_vlan` for a frame without a tag.
const UNTAGGED: u128 = 0xffff;
const PRESENT: u128 = key::VLAN_PRESENT as u128;

impl Match {
    /// In ascending order of word.
    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    /// In ascending order of index.
    pub fn tunnel_options(&self) -> &[TunnelMatch] {
        &self.options
    }

    /// Whether every packet matches.
    pub fn is_empty(&self) -> bool {
        self.terms.is_empty() && self.options.is_empty()
    }

    /// The value and mask asked of `bits`.
    pub fn get(&self, bits: Bits) -> (u128, u128) {
        let [first, second] = [0, 1].map(|next| self.word(bits.word() + next));
        (bits.pick([first.0, second.0]), bits.pick([first.1, second.1]))
    }

    pub fn in_port(&self) -> Option<OfPort> {
        let (port, mask) = self.get(layout::IN_PORT);
        (mask != 0).then_some(OfPort(port as u32))
    }

    /// Whether nothing is asked of the packet's headers.
    pub fn pipeline_only(&self) -> bool {
        self.terms.iter().all(|term| !key::HEADER_WORDS.contains(&term.word.into()))
    }

    /// Whether the match admits only packets that meet `prerequisite`.
    pub fn implies(&self, prerequisite: Prerequisite) -> bool {
        if prerequisite != Prerequisite::Connection {
            return prerequisite.holds(&mut |bits| self.get(bits).0);
        }
        let (state, mask) = self.get(key::CT_STATE);
        let [set, clear] = [state, mask & !state].map(|bits| CtState::from_bits_retain(bits as u8));
        set.intersects(!(CtState::TRACKED | CtState::INVALID))
            || set.contains(CtState::TRACKED) && clear.contains(CtState::INVALID)
    }

    /// Replaces whatever was asked of `bits`; a zero mask asks nothing.
    pub fn set(&mut self, bits: Bits, value: u128, mask: u128) {
        let (values, masks) = (bits.place(value & mask), bits.place(mask));
        for (next, span) in bits.place(u128::MAX).into_iter().enumerate() {
            if span != 0 {
                let word = bits.word() + next;
                let (value, mask) = self.word(word);
                self.set_word(word, value & !span | values[next], mask & !span | masks[next]);
            }
        }
    }

    /// Asks that the bits in `mask` have `value`, keeping what is asked of the other `bits`.
    pub fn add(&mut self, bits: Bits, value: u128, mask: u128) {
        let (old_value, old_mask) = self.get(bits);
        self.set(bits, old_value & !mask | value & mask, old_mask | mask);
    }

    /// Adds a field as a controller means it. Bits outside `mask` keep what was asked of them, so
    /// that registers may overlap and `learn` can build a field from pieces.
    pub fn set_field(&mut self, field: Field, value: &Value, mask: &Value) {
        match field {
            Field::TunMetadata(index) => self.set_option(index, value, mask),
            _ => self.set_number(field, value.to_u128(), mask.to_u128()),
        }
    }

    /// [`Self::set_field`] for a value and mask that fit 128 bits.
    pub fn set_number(&mut self, field: Field, value: u128, mask: u128) {
        let Some(bits) = field.bits() else {
            let [value, mask] = [value, mask].map(|number| Value::from_u128(number, 16));
            return self.set_field(field, &value, &mask);
        };
        match field {
            _ if mask == 0 => {}
            Field::InPort if mask as u16 == u16::MAX => {
                self.set(layout::IN_PORT, OfPort::from_u16(value as u16).0.into(), u128::MAX);
            }
            Field::DlVlan if value == UNTAGGED => self.set(key::VLAN_TCI, 0, u128::MAX),
            Field::DlVlan | Field::DlVlanPcp | Field::VlanPcp => {
                self.add(bits, value, mask);
                self.add(key::VLAN_TCI, PRESENT, PRESENT);
            }
            _ => self.add(bits, value, mask & field.own_bits()),
        }
    }

    /// Cuts `tun_metadata` matches to the lengths that the TLV table gives, by index.
    pub fn fit_tunnel_options(&mut self, len_of: impl Fn(u8) -> Option<usize>) -> Result<()> {
        for TunnelMatch { index, value, mask } in &mut self.options {
            let len = option_len(*index, &len_of)?;
            ensure!(
                value.width() <= len * 8,
                OFPBMC_BAD_VALUE,
                "{value} does not fit the {len} bytes of tun_metadata{index}"
            );
            let len = if mask.resized(len).is_zero() { 0 } else { len };
            (*value, *mask) = (value.resized(len), mask.resized(len));
        }
        Ok(())
    }

    /// Whether every packet that `other` matches is matched by this too.
    pub fn covers(&self, other: &Self) -> bool {
        let covers_term = |term: &Term| {
            let (value, mask) = other.word(term.word.into());
            term.mask & !mask == 0 && value & term.mask == term.value
        };
        let covers_option = |ours: &TunnelMatch| {
            other.option(ours.index).is_some_and(|theirs| {
                let shared = |value: &Value| value.resized(ours.mask.len()).masked(&ours.mask);
                shared(&theirs.mask) == ours.mask && shared(&theirs.value) == ours.value
            })
        };
        self.terms.iter().all(covers_term) && self.options.iter().all(covers_option)
    }

    /// Whether some packet could match both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let term_agrees = |term: &Term| {
            let (value, mask) = other.word(term.word.into());
            (value ^ term.value) & mask & term.mask == 0
        };
        let option_agrees = |ours: &TunnelMatch| {
            other.option(ours.index).is_none_or(|theirs| {
                let [value, mask] =
                    [&theirs.value, &theirs.mask].map(|v| v.resized(ours.mask.len()));
                value.masked(&ours.mask) == ours.value.masked(&mask)
            })
        };
        self.terms.iter().all(term_agrees) && self.options.iter().all(option_agrees)
    }

    fn word(&self, word: usize) -> (u64, u64) {
        self.find(word).map_or((0, 0), |at| (self.terms[at].value, self.terms[at].mask))
    }

    fn set_word(&mut self, word: usize, value: u64, mask: u64) {
        let term = Term { word: word as u8, value, mask };
        match self.find(word) {
            Ok(at) if mask == 0 => drop(self.terms.remove(at)),
            Ok(at) => self.terms[at] = term,
            Err(_) if mask == 0 => {}
            Err(at) => self.terms.insert(at, term),
        }
    }

    fn find(&self, word: usize) -> Result<usize, usize> {
        self.terms.binary_search_by_key(&word, |term| term.word.into())
    }

    fn option(&self, index: u8) -> Option<&TunnelMatch> {
        self.options.iter().find(|option| option.index == index)
    }

    fn set_option(&mut self, index: u8, value: &Value, mask: &Value) {
        let widen = |value: &Value| value.resized(Value::MAX_LEN);
        let old = self.option(index).map(|old| (widen(&old.value), widen(&old.mask)));
        let blank = Value::zeros(Value::MAX_LEN);
        let (mut new_value, mut new_mask) = old.unwrap_or((blank.clone(), blank));
        for bit in (0..mask.width()).filter(|&bit| mask.bit(bit)) {
            new_value.set_bit(bit, value.bit(bit));
            new_mask.set_bit(bit, true);
        }
        let len = if new_mask.is_zero() { 0 } else { Value::MAX_LEN };
        let mut options = std::mem::take(&mut self.options).into_vec();
        options.retain(|option| option.index != index);
        options.push(TunnelMatch {
            index,
            value: new_value.resized(len),
            mask: new_mask.resized(len),
        });
        options.sort_by_key(|option| option.index);
        self.options = options.into();
    }
}

pub(crate) fn option_len(index: u8, len_of: &impl Fn(u8) -> Option<usize>) -> Result<usize> {
    len_of(index).ok_or_else(|| {
        let detail = format!("tun_metadata{index} is not in the TLV table");
        ErrorCode::NXFMFC_INVALID_TLV_FIELD.because(detail)
    })
}
