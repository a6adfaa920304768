//! The flow: a packet's key, followed by the state that only the pipeline has.

use vswitch_packet::{Bits, Words, key};

pub const REGS: u8 = 16;
pub const WORDS: usize = FIRST_REG + REGS as usize / 2;
pub type Flow = Words<WORDS>;

/// An [`OfPort`](crate::OfPort).
pub const IN_PORT: Bits = Bits::new(key::WORDS, 0, 32);
pub const CONJ_ID: Bits = Bits::new(key::WORDS, 32, 32);
/// An [`OfPort`](crate::OfPort).
pub const ACTSET_OUTPUT: Bits = Bits::new(key::WORDS + 1, 0, 32);
/// As [`Packet::queue`](vswitch_packet::Packet::queue). No field shows it.
pub const QUEUE: Bits = Bits::new(key::WORDS + 1, 32, 16);
/// Whether `decap` or `encap` has left the packet without an Ethernet header. The one that its bytes still
/// begin with then says only what its type is. No field shows it.
pub const LACKS_ETHERNET: Bits = Bits::new(key::WORDS + 1, 48, 1);
pub const METADATA: Bits = Bits::new(key::WORDS + 2, 0, 64);
const FIRST_REG: usize = key::WORDS + 3;

pub const fn reg(index: u8) -> Bits {
    Bits::new(FIRST_REG + index as usize / 2, index as u32 % 2 * 32, 32)
}

/// Two registers, the first of which is the high half.
pub const fn xreg(index: u8) -> Bits {
    Bits::new(FIRST_REG + index as usize, 0, 64)
}

/// Four registers, the first of which is the highest.
pub const fn xxreg(index: u8) -> Bits {
    Bits::new(FIRST_REG + index as usize * 2, 0, 128)
}
