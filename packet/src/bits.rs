//! Bit strings, which keys, masks and pipeline state all are.
//!
//! Bits are numbered from the most significant bit of the first word, so comparing two strings
//! word by word orders them as their prefixes do.

/// A run of at most 128 bits that lies within two neighbouring words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bits {
    start: u16,
    len: u8,
}

impl Bits {
    /// The `len` bits that begin `offset` bits below the top of `word`.
    pub const fn new(word: usize, offset: u32, len: u32) -> Self {
        assert!(len > 0 && offset % 64 + len <= 128, "bits lie within two words");
        Self { start: (word as u32 * 64 + offset) as u16, len: len as u8 }
    }

    /// The `len` bits above the lowest `shift`, as in OpenFlow's `FIELD[shift..]`.
    pub const fn slice(self, shift: u32, len: u32) -> Self {
        Self::new(0, self.start as u32 + self.width() - shift - len, len)
    }

    pub const fn width(self) -> u32 {
        self.len as u32
    }

    /// The index of the word that holds the first bit.
    pub const fn word(self) -> usize {
        self.start as usize / 64
    }

    /// The value that has every bit set.
    pub const fn ones(self) -> u128 {
        u128::MAX >> (128 - self.width())
    }

    /// Whether the run goes on into the word after [`Self::word`].
    pub const fn spans_words(self) -> bool {
        self.shift() < 64
    }

    /// Moves `value` to its place in [`Self::word`] and the word after it.
    #[inline(always)]
    pub const fn place(self, value: u128) -> [u64; 2] {
        let placed = (value & self.ones()) << self.shift();
        [(placed >> 64) as u64, placed as u64]
    }

    /// The inverse of [`Self::place`].
    #[inline(always)]
    pub const fn pick(self, [first, second]: [u64; 2]) -> u128 {
        (((first as u128) << 64 | second as u128) >> self.shift()) & self.ones()
    }

    const fn shift(self) -> u32 {
        128 - self.start as u32 % 64 - self.width()
    }
}

/// A string of `N` words, addressed by [`Bits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Words<const N: usize>(pub [u64; N]);

impl<const N: usize> Words<N> {
    pub const ZERO: Self = Self([0; N]);

    #[inline(always)]
    pub const fn get(&self, bits: Bits) -> u128 {
        let second = if bits.spans_words() { self.0[bits.word() + 1] } else { 0 };
        bits.pick([self.0[bits.word()], second])
    }

    #[inline(always)]
    pub const fn set(&mut self, bits: Bits, value: u128) {
        self.set_masked(bits, value, u128::MAX);
    }

    /// Changes only the bits that are set in `mask`.
    #[inline(always)]
    pub const fn set_masked(&mut self, bits: Bits, value: u128, mask: u128) {
        let (value, mask, word) = (bits.place(value & mask), bits.place(mask), bits.word());
        self.0[word] = self.0[word] & !mask[0] | value[0];
        if bits.spans_words() {
            self.0[word + 1] = self.0[word + 1] & !mask[1] | value[1];
        }
    }
}

impl<const N: usize> Default for Words<N> {
    fn default() -> Self {
        Self::ZERO
    }
}
