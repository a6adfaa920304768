//! The bytes that one end of a TCP connection sends, and the edits made to them on the way.
//!
//! Only bytes that were not seen before are read. An edit is kept by its position in the stream, so
//! a retransmission is changed exactly as the first copy was, however it is cut into segments.

use std::collections::VecDeque;

/// Older edits are remembered only by how far they shift what follows.
pub const MAX_EDITS: usize = 8;
/// An edit is forgotten long before sequence numbers wrap round to it.
const MAX_AGE: i64 = 1 << 30;
/// A segment further ahead is not of this stream, and must not make the rest look old.
const MAX_GAP: i64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Edit {
    /// In the sender's numbers.
    pub start: u32,
    pub old_len: u32,
    pub text: String,
}

impl Edit {
    fn new_len(&self) -> u32 {
        self.text.len() as u32
    }

    fn growth(&self) -> u32 {
        self.new_len().wrapping_sub(self.old_len)
    }

    /// The offset in the new text for an offset in the old.
    fn map_offset(&self, old: i64) -> usize {
        let is_past = old >= self.old_len.into();
        if is_past { self.text.len() } else { (old.max(0) as usize).min(self.text.len()) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Stream {
    /// The sequence number after the last byte that was seen.
    pub end: Option<u32>,
    pub is_mid_line: bool,
    /// The growth of the edits that were forgotten.
    pub shift: u32,
    pub edits: VecDeque<Edit>,
}

impl Stream {
    /// The lines that start in the unseen part of a segment, each with its sequence number.
    pub fn new_lines<'a>(
        &self,
        seq: u32,
        payload: &'a [u8],
    ) -> impl Iterator<Item = (u32, &'a [u8])> + use<'a> {
        let unseen = self.unseen(seq, payload);
        let mut next = seq.wrapping_add((payload.len() - unseen.len()) as u32);
        let starts_line = !self.is_mid_line && self.end.is_none_or(|end| end == next);
        let lines = unseen.split_inclusive(|&byte| byte == b'\n').map(move |line| {
            let start = next;
            next = next.wrapping_add(line.len() as u32);
            (start, line)
        });
        lines.skip(usize::from(!starts_line))
    }

    /// Counts a segment as seen.
    pub fn advance(&mut self, seq: u32, payload: &[u8]) {
        if let Some(&last) = self.unseen(seq, payload).last() {
            (self.end, self.is_mid_line) =
                (Some(seq.wrapping_add(payload.len() as u32)), last != b'\n');
            while self.edits.front().is_some_and(|edit| distance(edit.start, seq) > MAX_AGE) {
                self.forget_oldest_edit();
            }
        }
    }

    /// Replaces bytes of one of the [`Self::new_lines`].
    pub fn edit(&mut self, start: u32, old_len: usize, text: String) {
        if self.edits.len() == MAX_EDITS {
            self.forget_oldest_edit();
        }
        self.edits.push_back(Edit { start, old_len: old_len as u32, text });
    }

    pub fn is_unedited(&self) -> bool {
        self.shift == 0 && self.edits.is_empty()
    }

    /// Appends a segment's payload to `out`, as the receiver must get it.
    pub fn write_edited(&self, seq: u32, payload: &[u8], out: &mut Vec<u8>) {
        let (mut copied, len) = (0, payload.len() as i64);
        for edit in &self.edits {
            let start = distance(seq, edit.start);
            let [from, to] =
                [start, start + i64::from(edit.old_len)].map(|at| at.clamp(copied, len));
            if from < to {
                out.extend(&payload[copied as usize..from as usize]);
                let new = edit.map_offset(from - start)..edit.map_offset(to - start);
                out.extend(&edit.text.as_bytes()[new]);
                copied = to;
            }
        }
        out.extend(&payload[copied as usize..]);
    }

    /// The receiver's number for one of the sender's.
    pub fn as_received(&self, seq: u32) -> u32 {
        let mut shift = self.shift;
        for edit in &self.edits {
            match distance(edit.start, seq) {
                ..=0 => break,
                within if within < edit.old_len.into() => {
                    let offset = edit.map_offset(within) as u32;
                    return edit.start.wrapping_add(shift).wrapping_add(offset);
                }
                _ => shift = shift.wrapping_add(edit.growth()),
            }
        }
        seq.wrapping_add(shift)
    }

    /// The sender's number for one of the receiver's. The old text is fully acknowledged only once
    /// all of the new text is.
    pub fn as_sent(&self, ack: u32) -> u32 {
        let mut ack = ack.wrapping_sub(self.shift);
        for edit in &self.edits {
            match distance(edit.start, ack) {
                ..=0 => break,
                within if within < edit.new_len().into() => {
                    return edit.start.wrapping_add((within as u32).min(edit.old_len - 1));
                }
                _ => ack = ack.wrapping_sub(edit.growth()),
            }
        }
        ack
    }

    fn unseen<'a>(&self, seq: u32, payload: &'a [u8]) -> &'a [u8] {
        match self.end.map_or(0, |end| distance(seq, end)) {
            seen if seen < -MAX_GAP => &[],
            seen => payload.get(seen.max(0) as usize..).unwrap_or_default(),
        }
    }

    fn forget_oldest_edit(&mut self) {
        self.shift =
            self.shift.wrapping_add(self.edits.pop_front().map_or(0, |edit| edit.growth()));
    }
}

fn distance(from: u32, to: u32) -> i64 {
    to.wrapping_sub(from).cast_signed().into()
}
