//! The flow under translation, which remembers what was read of it and what was written.
//!
//! Its values are private, so nothing can be consulted without widening the mask. A bit that was
//! written is a constant from then on, and reading it consults nothing. Writes reach the packet
//! lazily, as masked sets, so they never depend on what the first packet happened to hold.

use std::ops::Range;

use vswitch_dataplane::{Action as DpAction, Edit};
use vswitch_openflow::{OfPort, Value, layout};
use vswitch_packet::{Bits, Key, Packet, key};
use vswitch_tables::pattern::{FIRST_OPTION_WORD, Flow};
use vswitch_tables::tlv::{OptionField, TlvTable};

pub(super) const PIPELINE_WORDS: Range<usize> = key::WORDS..layout::WORDS;
const _: () = assert!(layout::WORDS <= u64::BITS as usize);

/// The words of a flow that are not the packet's.
pub type Pipeline = [u64; layout::WORDS - key::WORDS];

/// The pipeline state of a packet that has just come in.
pub fn fresh_pipeline(in_port: OfPort) -> Pipeline {
    let mut flow = layout::Flow::ZERO;
    flow.set(layout::IN_PORT, in_port.0.into());
    flow.set(layout::ACTSET_OUTPUT, OfPort::UNSET.0.into());
    pipeline_of(&flow.0)
}

pub fn pipeline_of(words: &[u64]) -> Pipeline {
    std::array::from_fn(|index| words[key::WORDS + index])
}

/// The flow of `packet` in a bridge with `tlv`.
pub fn assemble(packet: &Packet, pipeline: &Pipeline, tlv: &TlvTable) -> Flow {
    let mut flow = Flow::ZERO;
    flow.0[..key::WORDS].copy_from_slice(&packet.key.0);
    flow.0[key::WORDS..layout::WORDS].copy_from_slice(pipeline);
    tlv.load(packet.tunnel_options(), &mut flow);
    flow
}

pub(super) struct TrackedFlow {
    draft: Draft,
    consulted: Key,
    /// A bit for each word that has ever been given a value, and for each that has since
    /// [`Self::take_new_words`].
    written: u64,
    unreported: u64,
}

/// The part that a fork puts back.
#[derive(Clone)]
pub(super) struct Draft {
    values: Flow,
    /// Bits that no longer come from the packet as it began the pass.
    constant: Key,
    /// Bits that the packet has yet to be given.
    dirty: Key,
    options_dirty: bool,
    queue_dirty: bool,
    /// The packet still has conntrack results that the flow has lost.
    must_untrack: bool,
}

impl Draft {
    /// The constant bits of a word, and their values.
    fn word(&self, word: usize) -> (u64, u64) {
        let constant = self.constant.0.get(word).copied().unwrap_or(u64::MAX);
        (constant, self.values.0[word] & constant)
    }
}

/// The numbers of the bits that are set.
fn words_in(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}

impl TrackedFlow {
    pub fn new(values: Flow) -> Self {
        let (constant, dirty) = (Key::ZERO, Key::ZERO);
        let draft = Draft {
            values,
            constant,
            dirty,
            options_dirty: false,
            queue_dirty: false,
            must_untrack: false,
        };
        let in_use = PIPELINE_WORDS.filter(|&word| values.0[word] != 0);
        let written = in_use.fold(0, |words, word| words | 1 << word);
        Self { draft, consulted: Key::ZERO, written, unreported: written }
    }

    /// The words that may have changed since the last call: each with its bits that do not come from
    /// the packet, and their values.
    pub fn take_new_words(&mut self) -> impl Iterator<Item = (usize, u64, u64)> {
        words_in(std::mem::take(&mut self.unreported)).map(|word| {
            let (constant, value) = self.draft.word(word);
            (word, constant, value)
        })
    }

    fn note_written(&mut self, word: usize) {
        self.written |= 1 << word;
        self.unreported |= 1 << word;
    }

    pub fn mask(&self) -> Key {
        self.consulted
    }

    pub fn save(&self) -> Draft {
        self.draft.clone()
    }

    pub fn restore(&mut self, draft: Draft) {
        for word in words_in(self.written) {
            self.unreported |= u64::from(self.draft.word(word) != draft.word(word)) << word;
        }
        self.draft = draft;
    }

    pub fn read(&mut self, bits: Bits) -> u128 {
        self.read_masked(bits, u128::MAX)
    }

    pub fn read_masked(&mut self, bits: Bits, mask: u128) -> u128 {
        for (word, mask) in (bits.word()..key::WORDS).zip(bits.place(mask)) {
            self.consulted.0[word] |= mask & !self.draft.constant.0[word];
        }
        self.draft.values.get(bits) & mask
    }

    /// Lets `search` see the flow; it reports in its second argument which bits it looked at.
    pub fn search<T>(&mut self, search: impl FnOnce(&Flow, &mut Flow) -> T) -> T {
        let mut looked_at = Flow::ZERO;
        let result = search(&self.draft.values, &mut looked_at);
        if looked_at.0[FIRST_OPTION_WORD..].iter().any(|&word| word != 0) {
            looked_at.set(key::TUN_OPTIONS, u128::MAX);
        }
        for (word, consulted) in self.consulted.0.iter_mut().enumerate() {
            *consulted |= looked_at.0[word] & !self.draft.constant.0[word];
        }
        result
    }

    pub fn write(&mut self, bits: Bits, value: u128) {
        self.write_masked(bits, value, u128::MAX);
    }

    pub fn write_masked(&mut self, bits: Bits, value: u128, mask: u128) {
        self.assume_masked(bits, value, mask);
        if bits.word() < key::WORDS {
            self.draft.dirty.set_masked(bits, mask, mask);
        }
    }

    /// Records a change that an action other than a set makes to the packet.
    pub fn assume(&mut self, bits: Bits, value: u128) {
        self.assume_masked(bits, value, u128::MAX);
    }

    pub fn assume_masked(&mut self, bits: Bits, value: u128, mask: u128) {
        self.draft.values.set_masked(bits, value, mask);
        self.note_written(bits.word());
        self.note_written(bits.word() + usize::from(bits.spans_words()));
        if bits.word() < key::WORDS {
            self.draft.constant.set_masked(bits, mask, mask);
        }
    }

    /// [`Self::assume`] for whole words of `key`.
    pub fn assume_words(&mut self, words: Range<usize>, key: &Key) {
        for word in words {
            self.note_written(word);
            let Draft { values, constant, dirty, .. } = &mut self.draft;
            (values.0[word], constant.0[word], dirty.0[word]) = (key.0[word], u64::MAX, 0);
        }
    }

    /// Makes the flow untracked. The packet keeps its results until it is next looked at, because
    /// they tell a later `ct` in this pass that it has been translated already.
    pub fn forget_connection(&mut self) {
        self.assume_words(key::CT_WORDS, &Key::ZERO);
        self.draft.must_untrack = true;
    }

    /// Lets the next pass see the conntrack results that the packet has now.
    pub fn keep_connection(&mut self) {
        self.draft.must_untrack = false;
    }

    pub fn write_queue(&mut self, queue: u16) {
        self.draft.queue_dirty |= self.read(layout::QUEUE) != queue.into();
        self.write(layout::QUEUE, queue.into());
    }

    pub fn read_option(&mut self, option: &OptionField) -> Value {
        self.read(key::TUN_OPTIONS);
        option.get(&self.draft.values)
    }

    pub fn write_option(&mut self, option: &OptionField, value: &Value, mask: &Value) {
        option.set(&mut self.draft.values, value, mask);
        self.rewrite_options();
    }

    pub fn delete_option(&mut self, option: &OptionField) {
        option.delete(&mut self.draft.values);
        self.rewrite_options();
    }

    /// The options that a tunnel would carry.
    pub fn read_options(&mut self, tlv: &TlvTable) -> Box<[u8]> {
        if !tlv.is_empty() {
            self.read(key::TUN_OPTIONS);
        }
        tlv.encode(&self.draft.values)
    }

    /// Has the next commit leave the packet with only the options that the flow knows.
    pub fn rewrite_options(&mut self) {
        self.draft.options_dirty = true;
    }

    pub fn clear_options(&mut self) {
        self.draft.values.0[FIRST_OPTION_WORD..].fill(0);
        self.assume(key::TUN_OPTIONS, 0);
        self.rewrite_options();
    }

    pub fn pipeline(&self) -> Pipeline {
        pipeline_of(&self.draft.values.0)
    }

    pub fn in_port(&self) -> OfPort {
        OfPort(self.draft.values.get(layout::IN_PORT) as u32)
    }

    /// Starts afresh at another bridge's port: only the headers, the mark and the queue come along.
    pub fn enter(&mut self, in_port: OfPort) {
        let queue = self.read(layout::QUEUE);
        for (word, value) in PIPELINE_WORDS.zip(fresh_pipeline(in_port)) {
            if std::mem::replace(&mut self.draft.values.0[word], value) != value {
                self.note_written(word);
            }
        }
        if queue != 0 {
            self.write(layout::QUEUE, queue);
        }
        self.forget_connection();
        self.clear_options();
        // Whoever brought the packet here has done the same to it.
        (self.draft.options_dirty, self.draft.must_untrack) = (false, false);
    }

    /// Appends what gives the packet the flow's values.
    pub fn commit(&mut self, tlv: &TlvTable, actions: &mut Vec<DpAction>) {
        let dirty = std::mem::take(&mut self.draft.dirty);
        for (word, mask) in dirty.0.into_iter().enumerate().filter(|&(_, mask)| mask != 0) {
            let value = self.draft.values.0[word] & mask;
            actions.push(DpAction::Edit(Edit::Set { word: word as u8, value, mask }));
        }
        if std::mem::take(&mut self.draft.queue_dirty) {
            actions.push(DpAction::Edit(Edit::SetQueue(self.read(layout::QUEUE) as u16)));
        }
        if std::mem::take(&mut self.draft.options_dirty) {
            actions.push(DpAction::Edit(Edit::SetTunnelOptions(self.read_options(tlv))));
        }
    }

    /// Appends what takes from the packet the conntrack results that the flow has lost.
    pub fn commit_untracked(&mut self, actions: &mut Vec<DpAction>) {
        if std::mem::take(&mut self.draft.must_untrack) {
            actions.push(DpAction::Edit(Edit::Untrack));
        }
    }
}
