//! The Internet checksum (RFC 1071).
//!
//! A *sum* is a `u64` that may be added to other sums with `+`, and is folded at the end.

/// The sum of `bytes`, which begin at an even offset in what is being checked.
#[inline(always)]
pub fn sum(bytes: &[u8]) -> u64 {
    // Byte order does not matter until the end, and keeping the upper halves apart instead of
    // propagating carries lets the compiler use vector instructions.
    let (words, rest) = bytes.as_chunks::<8>();
    let (mut whole, mut upper) = (0u64, 0u64);
    for word in words {
        let word = u64::from_le_bytes(*word);
        whole = whole.wrapping_add(word);
        upper += word >> 32;
    }
    let lower = whole.wrapping_sub(upper << 32);
    let (pairs, odd) = rest.as_chunks::<2>();
    let pairs: u64 = pairs.iter().map(|pair| u64::from(u16::from_le_bytes(*pair))).sum();
    let odd = odd.first().copied().map_or(0, u64::from);
    fold(lower + upper + pairs + odd).swap_bytes().into()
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
