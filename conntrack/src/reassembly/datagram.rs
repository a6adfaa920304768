//! The fragments of one datagram.

use std::collections::BTreeMap;

use vswitch_packet::{Packet, Pool, Time, checksum, key};

use super::fragment::{DatagramId, Fragment};
use crate::ip::{IPV4_CHECKSUM, IPV6_LEN};

const MAX_LEN: usize = u16::MAX as usize;
const NOT_ECT: u8 = 0;
const CONGESTION: u8 = 3;
const DONT_FRAGMENT: u8 = 0x40;

/// Why a fragment was not added.
pub enum AddError {
    /// Its bytes are all there already, which does the datagram no harm.
    Duplicate,
    /// It contradicts the others, so none can be trusted (RFC 5722).
    Conflict,
}

pub struct Piece {
    data: Box<[u8]>,
    pub source: u32,
    pub cost: usize,
}

pub struct Datagram {
    pub deadline: Time,
    /// By offset. They never overlap.
    pub pieces: BTreeMap<usize, Piece>,
    /// From the first fragment.
    headers: Vec<u8>,
    received: usize,
    /// Known once the last fragment has come.
    len: Option<usize>,
    longest_fragment: usize,
    /// A bit for each ECN code point that was seen.
    ecn: u8,
}

impl Datagram {
    pub fn new(deadline: Time) -> Self {
        let (pieces, headers) = Default::default();
        Self { deadline, pieces, headers, received: 0, len: None, longest_fragment: 0, ecn: 0 }
    }

    pub fn add(&mut self, fragment: &Fragment, cost: usize) -> Result<(), AddError> {
        let data = fragment.data().ok_or(AddError::Conflict)?;
        let (start, end) = (fragment.header.offset, fragment.header.offset + data.len());
        let is_last = !fragment.header.more;
        let fits = match self.len {
            Some(len) => end == len || end < len && !is_last,
            None => !is_last || self.end_before(usize::MAX) <= end,
        };
        if !fits || end > MAX_LEN {
            return Err(AddError::Conflict);
        }
        if self.end_before(end) > start {
            let known = self.covers(start, end) && (!is_last || self.len.is_some());
            return Err(if known { AddError::Duplicate } else { AddError::Conflict });
        }
        if start == 0 {
            self.headers = fragment.whole_headers();
        }
        self.pieces.insert(start, Piece { data: data.into(), source: fragment.source, cost });
        self.received += data.len();
        self.len = self.len.or(is_last.then_some(end));
        self.longest_fragment = self.longest_fragment.max(fragment.ip.len());
        self.ecn |= 1 << fragment.ecn;
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        self.len == Some(self.received)
    }

    /// The whole packet, with the link header and metadata of `last`. `None` if it is too long,
    /// or if only some of its fragments could carry ECN (RFC 3168, section 5.3).
    pub fn assemble(
        mut self,
        id: DatagramId,
        last: &Packet,
        pool: &mut Pool,
    ) -> Option<Box<Packet>> {
        let link = &last.bytes()[..last.l3_offset()?];
        let len = link.len() + self.headers.len() + self.received;
        if len > Pool::MAX_FRAME || self.ecn & 1 << NOT_ECT != 0 && self.ecn != 1 << NOT_ECT {
            return None;
        }
        self.finish_headers(id)?;
        let mut whole = pool.take_like(last, len);
        let data = self.pieces.values().map(|piece| &*piece.data);
        let mut at = 0;
        for part in [link, &self.headers].into_iter().chain(data) {
            whole.bytes_mut()[at..at + part.len()].copy_from_slice(part);
            at += part.len();
        }
        whole.extract_again();
        if self.ecn & 1 << CONGESTION != 0 {
            whole.set(key::IP_ECN, CONGESTION.into());
        }
        whole.fragment_size = self.longest_fragment.try_into().unwrap_or(u16::MAX);
        whole.fragment_id = id.id;
        Some(whole)
    }

    fn finish_headers(&mut self, id: DatagramId) -> Option<()> {
        let headers = &mut self.headers;
        let len = headers.len() + self.received;
        if id.is_ipv6() {
            headers[4..6].copy_from_slice(&u16::try_from(len - IPV6_LEN).ok()?.to_be_bytes());
        } else {
            headers[2..4].copy_from_slice(&u16::try_from(len).ok()?.to_be_bytes());
            headers[6] &= DONT_FRAGMENT;
            headers[IPV4_CHECKSUM..][..2].fill(0);
            let sum = checksum::of(headers);
            headers[IPV4_CHECKSUM..][..2].copy_from_slice(&sum.to_be_bytes());
        }
        Some(())
    }

    /// Where the last piece that starts before `offset` ends.
    fn end_before(&self, offset: usize) -> usize {
        self.pieces.range(..offset).next_back().map_or(0, |(start, piece)| start + piece.data.len())
    }

    fn covers(&self, start: usize, end: usize) -> bool {
        let mut wanted = end;
        for (&offset, piece) in self.pieces.range(..end).rev() {
            if wanted <= start || offset + piece.data.len() < wanted {
                break;
            }
            wanted = offset;
        }
        wanted <= start
    }
}
