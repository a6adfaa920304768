//! Splitting a reply into messages of at most 64 KiB.

use super::header::{HEADER_LEN, MAX_LEN, MORE, Type, Xid};
use crate::Version;
use crate::wire::{BufMut, Put};

const FLAGS_AT: usize = HEADER_LEN + 2;

/// A multipart message being written. No entry straddles two parts.
pub(super) struct Parts<'a> {
    out: &'a mut Vec<u8>,
    /// Where the current part begins.
    start: usize,
    header_len: usize,
    /// How many things were too long for any message.
    omitted: usize,
}

impl<'a> Parts<'a> {
    pub fn new(wire: Type, version: Version, xid: Xid, out: &'a mut Vec<u8>) -> Self {
        let start = out.len();
        wire.put_header(version, xid, out);
        Self { header_len: out.len() - start, out, start, omitted: 0 }
    }

    pub fn entry(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let at = self.out.len();
        write(self.out);
        if self.out.len() - self.start <= MAX_LEN {
            return;
        }
        let entry = self.out.split_off(at);
        if self.header_len + entry.len() > MAX_LEN {
            self.omitted += 1;
            return;
        }
        self.close(true);
        self.out.extend_from_within(self.start..self.start + self.header_len);
        self.start = at;
        self.out.put_slice(&entry);
    }

    /// An entry that `wrap` writes around a list. It is repeated until the list is used up.
    pub fn entry_with_list<T>(
        &mut self,
        items: &[T],
        write: impl Fn(&T, &mut Vec<u8>),
        wrap: impl Fn(&[u8], &mut Vec<u8>),
    ) {
        let mut list = Vec::new();
        wrap(&[], &mut list);
        let room = MAX_LEN.saturating_sub(self.header_len + list.len());
        list.clear();
        for item in items {
            let at = list.len();
            write(item, &mut list);
            if list.len() - at > room {
                list.truncate(at);
                self.omitted += 1;
            } else if list.len() > room {
                self.entry(|out| wrap(&list[..at], out));
                list.drain(..at);
            }
        }
        self.entry(|out| wrap(&list, out));
    }

    /// Ends the last part, and says how many things were left out.
    pub fn finish(mut self, more: bool) -> usize {
        self.close(more);
        self.omitted
    }

    fn close(&mut self, more: bool) {
        let flags = if more { MORE } else { 0 };
        self.out[self.start + FLAGS_AT..][..2].copy_from_slice(&flags.to_be_bytes());
        self.out.patch_len(self.start + 2, self.start);
    }
}
