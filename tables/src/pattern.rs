//! Flows and matches as the classifier has them: arrays of words.

use smallvec::SmallVec;
use vswitch_openflow::{Term, layout};
use vswitch_packet::{Words, key};

/// The room that a Geneve header has for options, in cells of 32 bits.
pub(crate) const CELLS: u8 = 64;
/// Where the tunnel options begin in a [`Flow`].
pub const FIRST_OPTION_WORD: usize = layout::WORDS;
pub(crate) const WORDS: usize = FIRST_OPTION_WORD + 1 + CELLS as usize / 2;

/// All that a rule can match.
pub type Flow = Words<WORDS>;

pub(crate) type Mask = SmallVec<[(u8, u64); 8]>;
pub(crate) type Values = SmallVec<[u64; 16]>;

/// A match in the classifier's form.
#[derive(Debug, Default)]
pub struct Pattern {
    pub(crate) mask: Mask,
    pub(crate) values: Values,
}

impl FromIterator<Term> for Pattern {
    fn from_iter<I: IntoIterator<Item = Term>>(terms: I) -> Self {
        let mut terms: SmallVec<[Term; 8]> = terms.into_iter().collect();
        terms.sort_unstable_by_key(|term| (usize::from(term.word) < key::WORDS, term.word));
        Self {
            mask: terms.iter().map(|term| (term.word, term.mask)).collect(),
            values: terms.iter().map(|term| term.value).collect(),
        }
    }
}
