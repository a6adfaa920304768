//! Reading and writing big-endian structures.

pub use bytes::BufMut;

use crate::{ErrorCode, Result};

/// A cursor over bytes from a peer, which fails with a chosen error when they run out.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    bytes: &'a [u8],
    too_short: ErrorCode,
}

impl<'a> Reader<'a> {
    pub const fn new(bytes: &'a [u8], too_short: ErrorCode) -> Self {
        Self { bytes, too_short }
    }

    pub const fn len(&self) -> usize {
        self.bytes.len()
    }

    pub const fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// What is left, without consuming it.
    pub const fn peek(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.bytes)
    }

    pub fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        let left = self.len();
        self.bytes
            .split_off(..len)
            .ok_or_else(|| self.too_short.because(format!("{len} bytes needed, but {left} left")))
    }

    /// Splits off the next `len` bytes as a reader that fails with `too_short`, as this does.
    pub fn take(&mut self, len: usize, too_short: ErrorCode) -> Result<Self> {
        let mut outer = Self::new(self.bytes, too_short);
        let inner = Self::new(outer.bytes(len)?, too_short);
        self.bytes = outer.bytes;
        Ok(inner)
    }

    pub fn skip(&mut self, len: usize) -> Result<()> {
        self.bytes(len).map(drop)
    }

    /// Skips the padding that rounds a structure of `len` bytes up to a multiple of 8.
    pub fn skip_padding(&mut self, len: usize) -> Result<()> {
        self.skip(len.next_multiple_of(8) - len)
    }

    /// Skips `len` reserved bytes, failing with `nonzero` unless they are zero.
    pub fn zeros(&mut self, len: usize, nonzero: ErrorCode) -> Result<()> {
        let zero = self.bytes(len)?.iter().all(|&byte| byte == 0);
        if zero { Ok(()) } else { Err(nonzero.because("reserved bytes are not zero")) }
    }

    /// Fails if bytes are left.
    pub fn finish(&self) -> Result<()> {
        match self.len() {
            0 => Ok(()),
            left => Err(self.too_short.because(format!("{left} bytes left over"))),
        }
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.bytes(N)?.try_into().expect("`bytes` returns the length asked for"))
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }
}

/// Padding and lengths, beside [`BufMut`]'s numbers. `start` is where a structure began.
pub trait Put {
    fn put_zeros(&mut self, len: usize);

    /// Pads the structure to a multiple of 8 bytes.
    fn pad_from(&mut self, start: usize);

    /// Overwrites the 16 bits at `at` with the structure's length so far. A length that does not
    /// fit saturates: the message around it is then too long as well, and is refused as a whole.
    fn patch_len(&mut self, at: usize, start: usize);

    /// Writes a type, a length and a body, then padding that the length leaves out.
    fn put_property(&mut self, kind: u16, body: impl FnOnce(&mut Self));

    /// Writes a type, a length and a body, then padding that the length counts.
    fn put_padded(&mut self, kind: u16, body: impl FnOnce(&mut Self));
}

impl Put for Vec<u8> {
    fn put_zeros(&mut self, len: usize) {
        self.put_bytes(0, len);
    }

    fn pad_from(&mut self, start: usize) {
        self.resize(start + (self.len() - start).next_multiple_of(8), 0);
    }

    fn patch_len(&mut self, at: usize, start: usize) {
        let len = u16::try_from(self.len() - start).unwrap_or(u16::MAX);
        self[at..at + 2].copy_from_slice(&len.to_be_bytes());
    }

    fn put_property(&mut self, kind: u16, body: impl FnOnce(&mut Self)) {
        let start = self.len();
        self.put_u16(kind);
        self.put_u16(0);
        body(self);
        self.patch_len(start + 2, start);
        self.pad_from(start);
    }

    fn put_padded(&mut self, kind: u16, body: impl FnOnce(&mut Self)) {
        let start = self.len();
        self.put_property(kind, body);
        self.patch_len(start + 2, start);
    }
}
