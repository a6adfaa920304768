//! The features of a virtio network device that a port offers.

use virtio_bindings::virtio_config::*;
use virtio_bindings::virtio_net::*;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_INDIRECT_DESC;
use vswitch_dataplane::Offloads;

use crate::io::vnet::Header;

bitflags::bitflags! {
    /// They never change, since a guest keeps what it has agreed to when the daemon is replaced.
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    pub(super) struct Features: u64 {
        const SENDS_PARTIAL = 1 << VIRTIO_NET_F_CSUM;
        const SENDS_LARGE = 1 << VIRTIO_NET_F_HOST_TSO4 | 1 << VIRTIO_NET_F_HOST_TSO6 | 1 << VIRTIO_NET_F_HOST_ECN;
        const TAKES_PARTIAL = 1 << VIRTIO_NET_F_GUEST_CSUM;
        const TAKES_LARGE = 1 << VIRTIO_NET_F_GUEST_TSO4 | 1 << VIRTIO_NET_F_GUEST_TSO6 | 1 << VIRTIO_NET_F_GUEST_ECN;
        const MERGEABLE = 1 << VIRTIO_NET_F_MRG_RXBUF;
        const MULTIQUEUE = 1 << VIRTIO_NET_F_MQ;
        const ANY_LAYOUT = 1 << VIRTIO_F_ANY_LAYOUT;
        const INDIRECT = 1 << VIRTIO_RING_F_INDIRECT_DESC;
        const VERSION_1 = 1 << VIRTIO_F_VERSION_1;
        const IN_ORDER = 1 << VIRTIO_F_IN_ORDER;
        const PROTOCOL_FEATURES = 1 << 30;
    }
}

impl Features {
    /// Of the header before each frame, which ends with a count of buffers unless the guest is very old.
    #[inline]
    pub fn header_len(self) -> usize {
        Header::LEN + if self.intersects(Self::VERSION_1 | Self::MERGEABLE) { 2 } else { 0 }
    }

    #[inline]
    pub fn offloads(self) -> Offloads {
        let checksum = self.contains(Self::TAKES_PARTIAL);
        Offloads { checksum, segmentation: checksum && self.contains(Self::TAKES_LARGE) }
    }
}
