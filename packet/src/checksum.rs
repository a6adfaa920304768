//! The Internet checksum (RFC 1071).
//!
//! A *sum* is a `u64` that may be added to other sums with `+`, and is folded at the end.

use std::ops::Add;

/// From this length on, vector instructions save more than the function call costs.
const MIN_VECTOR_LEN: usize = 128;

/// The sum of `bytes`, which begin at an even offset in what is being checked.
#[inline(always)]
pub fn sum(bytes: &[u8]) -> u64 {
    LittleEndianSum::of(bytes).into_sum()
}

/// A sum of words that were read as little-endian. Byte order does not matter until the end, and
/// not at all for verifying.
#[derive(Clone, Copy)]
pub(crate) struct LittleEndianSum(u64);

impl LittleEndianSum {
    #[inline(always)]
    pub fn of(bytes: &[u8]) -> Self {
        if bytes.len() >= MIN_VECTOR_LEN { Self::of_long(bytes) } else { Self::of_short(bytes) }
    }

    /// Multiplying by 256 swaps the bytes, as sums are taken modulo 65,535.
    #[inline(always)]
    pub fn number(value: usize) -> Self {
        Self((value as u64) << 8)
    }

    #[inline(always)]
    pub fn into_sum(self) -> u64 {
        fold(self.0).swap_bytes().into()
    }

    /// Whether what was summed includes a checksum that is right.
    #[inline(always)]
    pub fn is_valid(self) -> bool {
        self.0 != 0 && self.0.is_multiple_of(0xffff)
    }

    #[inline(always)]
    fn of_short(bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks::<8>();
        let last = match bytes.last_chunk::<8>() {
            Some(end) => u64::from_le_bytes(*end) >> 8 >> (56 - 8 * rest.len()),
            None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        words.iter().fold(Self(last), |sum, word| sum + Self(u64::from_le_bytes(*word)))
    }

    #[inline(never)]
    fn of_long(bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks::<8>();
        Self(add_halves(words)) + Self::of_short(rest)
    }
}

impl Add for LittleEndianSum {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let (sum, carry) = self.0.overflowing_add(other.0);
        Self(sum + u64::from(carry))
    }
}

/// Keeping the upper halves apart, instead of propagating carries, lets the compiler use the
/// widest vectors that the processor turns out to have.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn add_halves(words: &[[u8; 8]]) -> u64 {
    let (mut whole, mut upper) = (0u64, 0u64);
    for word in words {
        let word = u64::from_le_bytes(*word);
        whole = whole.wrapping_add(word);
        upper += word >> 32;
    }
    whole.wrapping_sub(upper << 32) + upper
}

/// The ones' complement sum of the four quarters of `sum`.
#[inline]
pub const fn fold(sum: u64) -> u16 {
    let half = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    (half.wrapping_add(half.rotate_left(16)) >> 16) as u16
}

/// The checksum of `bytes`; zero if they include a checksum that is right.
#[inline(always)]
pub fn of(bytes: &[u8]) -> u16 {
    !fold(sum(bytes))
}

/// The sum of the IPv4 or IPv6 pseudo-header for `len` bytes of `protocol`.
#[inline(always)]
pub fn pseudo_header(source: &[u8], destination: &[u8], protocol: u8, len: usize) -> u64 {
    sum(source) + sum(destination) + u64::from(protocol) + len as u64
}

/// What `checksum` becomes when up to 64 bits that end at an even offset change (RFC 1624).
#[inline]
pub const fn update(checksum: u16, old: u64, new: u64) -> u16 {
    !fold(!checksum as u64 + !fold(old) as u64 + fold(new) as u64)
}

/// Follows an [`update`] of an ICMP message's checksum. With no pseudo-header its other bytes can
/// all be zero, and only then does it matter which of the two zeros the checksum is (RFC 1624).
#[inline]
pub fn fix_zero_icmp_checksum(message: &mut [u8]) {
    if message.iter().all(|&byte| byte == 0)
        && let Some(field) = message.get_mut(2..4)
    {
        field.fill(0xff);
    }
}

/// UDP sends a checksum of zero as all ones, because zero means that there is none.
#[inline]
pub(crate) const fn for_udp(checksum: u16) -> u16 {
    if checksum == 0 { 0xffff } else { checksum }
}

/// The CRC32c of an SCTP packet, in the order in which it is sent (RFC 9260, appendix A).
pub(crate) fn sctp(packet: &[u8]) -> u32 {
    let parts = [&packet[..8], &[0; 4], &packet[12..]];
    parts.into_iter().fold(0, crc32c::crc32c_append).swap_bytes()
}
