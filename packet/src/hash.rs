//! A hash that keeps the packets of a flow together.

use crate::{Packet, key};

impl Packet {
    /// A hash of the addresses, protocol and ports of an extracted IP packet, and of the Ethernet
    /// addresses of any other. Fragments go without ports, which only the first one has.
    #[inline]
    pub fn flow_hash(&self) -> u32 {
        let field = |bits| self.key.get(bits) as u64;
        if !self.layout.is_ip() {
            return mix(mix(0, field(key::ETH_SRC)), field(key::ETH_DST)) as u32;
        }
        let ports = field(key::TP_SRC) << 16 | field(key::TP_DST);
        let ports = if self.layout.is_fragment { 0 } else { ports };
        let addresses = &self.key.0[key::IPV4_DST.word()..key::TP_DST.word()];
        addresses.iter().copied().fold(mix(0, ports << 8 | field(key::IP_PROTO)), mix) as u32
    }
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    const GOLDEN_RATIO: u128 = 0x9e37_79b9_7f4a_7c15;
    let product = u128::from(hash ^ word) * GOLDEN_RATIO;
    (product >> 64) as u64 ^ product as u64
}
