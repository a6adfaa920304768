//! Choosing a bucket by a packet's connection.

use vswitch_packet::Key;
use vswitch_packet::key::{self, eth_type, ip_proto};

/// A weighted choice among any number of buckets.
#[derive(Debug, PartialEq, Eq)]
pub struct Selector {
    basis: u64,
    /// Each bucket, with the sum of the weights up to and including its own.
    buckets: Box<[(u32, u64)]>,
}

impl Selector {
    /// `basis` keeps selectors that follow each other from making the same choices.
    pub fn new(basis: u64, weighted: impl IntoIterator<Item = (u32, u16)>) -> Self {
        let accumulate = |total: &mut u64, (bucket, weight): (u32, u16)| {
            *total += u64::from(weight);
            Some((bucket, *total))
        };
        Self { basis, buckets: weighted.into_iter().scan(0, accumulate).collect() }
    }

    pub fn buckets(&self) -> impl ExactSizeIterator<Item = u32> {
        self.buckets.iter().map(|&(bucket, _)| bucket)
    }

    /// The bucket for both directions of the packet's connection; `u32::MAX` if there is none.
    pub fn choose(&self, key: &Key) -> u32 {
        let total = self.buckets.last().map_or(0, |&(_, total)| total);
        let hash = symmetric_hash(key, self.basis);
        let point = ((u128::from(hash) * u128::from(total)) >> 64) as u64;
        let index = self.buckets.partition_point(|&(_, end)| end <= point);
        self.buckets.get(index).map_or(u32::MAX, |&(bucket, _)| bucket)
    }
}

/// Adds `value` to a hash that is the same on every host and in every run, so that a restart does
/// not move connections.
pub fn mix(hash: u64, value: u128) -> u64 {
    // The finaliser of SplitMix64.
    let round = |x: u64| {
        let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (x ^ x >> 31).wrapping_add(0x9e37_79b9_7f4a_7c15)
    };
    round(round(hash ^ (value >> 64) as u64) ^ value as u64)
}

/// A hash of the packet's endpoints that is the same in both directions.
pub fn symmetric_hash(key: &Key, basis: u64) -> u64 {
    let (source, destination) = match key.get(key::ETH_TYPE) as u16 {
        eth_type::IPV4 => (key::IPV4_SRC, key::IPV4_DST),
        eth_type::IPV6 => (key::IPV6_SRC, key::IPV6_DST),
        _ => (key::ETH_SRC, key::ETH_DST),
    };
    let protocol = key.get(key::IP_PROTO) as u8;
    let has_ports = matches!(protocol, ip_proto::TCP | ip_proto::UDP | ip_proto::SCTP)
        && key.get(key::IP_FRAG) == 0;
    let endpoint = |address, port| {
        mix(mix(basis, key.get(address)), if has_ports { key.get(port) } else { 0 })
    };
    let ends = endpoint(source, key::TP_SRC).wrapping_add(endpoint(destination, key::TP_DST));
    mix(ends, if has_ports { protocol.into() } else { 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tcp(source: (u32, u16), destination: (u32, u16)) -> Key {
        let mut key = Key::ZERO;
        key.set(key::ETH_TYPE, eth_type::IPV4.into());
        key.set(key::IP_PROTO, ip_proto::TCP.into());
        key.set(key::IPV4_SRC, source.0.into());
        key.set(key::TP_SRC, source.1.into());
        key.set(key::IPV4_DST, destination.0.into());
        key.set(key::TP_DST, destination.1.into());
        key
    }

    #[test]
    fn connections_spread_by_weight_and_both_directions_agree() {
        let selector = Selector::new(7, [(0, 100), (1, 0), (2, 300)]);
        let mut counts = [0; 3];
        for port in 0..4000 {
            let bucket = selector.choose(&tcp((1, port), (2, 80)));
            assert_eq!(bucket, selector.choose(&tcp((2, 80), (1, port))));
            counts[bucket as usize] += 1;
        }
        assert!((900..1100).contains(&counts[0]) && counts[1] == 0, "{counts:?}");
    }
}
