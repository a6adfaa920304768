//! The counters of IPFIX exporters.

use crate::wire::{BufMut, Put};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IpfixStats {
    /// 0 for a bridge's own exporter.
    pub collector_set: u32,
    pub total_flows: u64,
    pub current_flows: u64,
    /// All that were sampled, and then those of IPv4 and of IPv6.
    pub packets: [u64; 3],
    pub lost_packets: u64,
    pub sent_datagrams: u64,
    pub failed_datagrams: u64,
}

impl IpfixStats {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let flows = [self.total_flows, self.current_flows];
        // Losses are not counted by the version of IP.
        let rest = [self.lost_packets, 0, 0, self.sent_datagrams, self.failed_datagrams];
        flows.into_iter().chain(self.packets).chain(rest).for_each(|count| out.put_u64(count));
        out.put_u32(self.collector_set);
        out.put_zeros(4);
    }
}
