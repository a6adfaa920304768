//! Big-endian numbers as wide as any field.

use std::{fmt, ops::Deref};

use smallvec::{SmallVec, smallvec};

const INLINE: usize = 16;

/// The value or mask of a field, which dereferences to its big-endian bytes. Bit 0 is the lowest.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Value(SmallVec<[u8; INLINE]>);

impl Value {
    /// The length of the widest field.
    pub const MAX_LEN: usize = 124;

    pub fn zeros(len: usize) -> Self {
        Self::filled(0, len)
    }

    pub fn ones(len: usize) -> Self {
        Self::filled(0xff, len)
    }

    fn filled(byte: u8, len: usize) -> Self {
        match len {
            ..=INLINE => Self(SmallVec::from_buf_and_len([byte; INLINE], len)),
            _ => Self(smallvec![byte; len]),
        }
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }

    /// The low `len` bytes of `number`.
    pub fn from_u128(number: u128, len: usize) -> Self {
        Self::from_bytes(&number.to_be_bytes()).resized(len)
    }

    /// The low 128 bits.
    pub fn to_u128(&self) -> u128 {
        self.iter().fold(0, |number, &byte| number << 8 | u128::from(byte))
    }

    /// The same number in `len` bytes, cut or extended at the top.
    pub fn resized(&self, len: usize) -> Self {
        let (mut resized, kept) = (Self::zeros(len), len.min(self.len()));
        resized.0[len - kept..].copy_from_slice(&self[self.len() - kept..]);
        resized
    }

    pub fn is_zero(&self) -> bool {
        self.iter().all(|&byte| byte == 0)
    }

    pub fn is_ones(&self) -> bool {
        self.iter().all(|&byte| byte == 0xff)
    }

    /// The number of bits up to the highest one that is set.
    pub fn width(&self) -> usize {
        let first = self.iter().position(|&byte| byte != 0);
        first.map_or(0, |at| (self.len() - at) * 8 - self[at].leading_zeros() as usize)
    }

    pub fn bit(&self, index: usize) -> bool {
        index / 8 < self.len() && self[self.len() - 1 - index / 8] >> (index % 8) & 1 != 0
    }

    /// The `len` bits above the lowest `offset`, in as few bytes as hold that many.
    pub fn extract(&self, offset: usize, len: usize) -> Self {
        if let Some(bits) = self.narrow_span(offset, len) {
            return Self::from_u128((self.to_u128() & bits) >> offset, len.div_ceil(8));
        }
        let mut part = Self::zeros(len.div_ceil(8));
        (0..len).for_each(|index| part.set_bit(index, self.bit(offset + index)));
        part
    }

    /// Puts the low `len` bits of `part` above the lowest `offset`. Bits past the top are lost.
    pub fn insert(&mut self, offset: usize, len: usize, part: &Self) {
        if let Some(bits) = self.narrow_span(offset, len) {
            let number = self.to_u128() & !bits | part.to_u128() << offset & bits;
            *self = Self::from_u128(number, self.len());
            return;
        }
        (0..len).for_each(|index| self.set_bit(offset + index, part.bit(index)));
    }

    /// The mask of those bits, if they and the value fit a number. That spares a loop over each bit.
    fn narrow_span(&self, offset: usize, len: usize) -> Option<u128> {
        let is_narrow = self.len() <= INLINE && len > 0 && offset + len <= 128;
        is_narrow.then(|| u128::MAX >> (128 - len) << offset)
    }

    /// The bits that are also set in `mask`, which has the same length.
    pub fn masked(&self, mask: &Self) -> Self {
        Self(self.iter().zip(mask.iter()).map(|(byte, mask)| byte & mask).collect())
    }

    pub(crate) fn set_bit(&mut self, index: usize, on: bool) {
        if let Some(byte) = self.0.iter_mut().rev().nth(index / 8) {
            *byte = *byte & !(1 << (index % 8)) | u8::from(on) << (index % 8);
        }
    }
}

impl Deref for Value {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// Hexadecimal without leading zeros; zero is a bare `0`.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = self.iter().skip_while(|&&byte| byte == 0);
        let Some(first) = bytes.next() else { return out.write_str("0") };
        write!(out, "{first:#x}")?;
        bytes.try_for_each(|byte| write!(out, "{byte:02x}"))
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{self} in {} bytes", self.len())
    }
}
