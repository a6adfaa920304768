//! The actions that only change a packet, and what each does to a packet and to a bare key.

use std::sync::Arc;

use vswitch_packet::key::{self, VLAN_PRESENT};
use vswitch_packet::{Key, Packet, Reframing, TooLong};

use crate::Selector;
use crate::ports::vlan_bytes;

#[derive(Clone, Debug)]
#[repr(u8)]
pub enum Edit {
    /// Changes bits of one word of the key, and the header that they come from.
    Set {
        word: u8,
        value: u64,
        mask: u64,
    },
    SetTunnelOptions(Box<[u8]>),
    /// Sets [`Packet::queue`].
    SetQueue(u16),
    PushVlan {
        tpid: u16,
        tci: u16,
    },
    PopVlan,
    PushMpls {
        eth_type: u16,
        lse: u32,
    },
    PopMpls {
        eth_type: u16,
    },
    CopyTtlIn,
    /// Only for a frame as it goes on the wire.
    Reframe(Reframing),
    Untrack,
    /// Sets the key's `BRANCH` to the chosen bucket.
    Select(Arc<Selector>),
    /// Sets the key's `BRANCH` to whether the frame, without VLAN tags, is longer than this.
    CheckLength(u16),
}

impl Edit {
    /// Changes the packet's bytes, and keeps its key in step.
    #[inline]
    pub fn edit_packet(&self, packet: &mut Packet) -> Result<(), TooLong> {
        match *self {
            Self::Set { word, value, mask } => packet.rewrite(word.into(), value, mask),
            Self::SetTunnelOptions(ref options) => packet.set_tunnel_options(options),
            Self::SetQueue(queue) => packet.queue = queue,
            Self::PushVlan { tpid, tci } => packet.push_vlan(tpid, tci)?,
            Self::PopVlan => packet.pop_vlan(),
            Self::PushMpls { eth_type, lse } => packet.push_mpls(eth_type, lse)?,
            Self::PopMpls { eth_type } => packet.pop_mpls(eth_type),
            Self::CopyTtlIn => packet.copy_ttl_in(),
            Self::Reframe(change) => packet.reframe(change)?,
            Self::Untrack => vswitch_conntrack::untrack(packet),
            Self::Select(ref selector) => {
                packet.key.set(key::BRANCH, selector.choose(&packet.key).into());
            }
            Self::CheckLength(limit) => {
                packet.key.set(key::BRANCH, Self::is_longer(packet, limit).into());
            }
        }
        Ok(())
    }

    /// The same for a traced packet, that is a key without any bytes.
    pub fn edit_key(&self, packet: &mut Packet) {
        let key = &mut packet.key;
        match *self {
            Self::Set { word, value, mask } => {
                let word = &mut key.0[usize::from(word)];
                *word = *word & !mask | value;
            }
            Self::PushVlan { tci, .. } => {
                key.set(key::INNER_VLAN_TCI, key.get(key::VLAN_TCI));
                key.set(key::VLAN_TCI, (tci | VLAN_PRESENT).into());
            }
            Self::PopVlan => {
                key.set(key::VLAN_TCI, key.get(key::INNER_VLAN_TCI));
                key.set(key::INNER_VLAN_TCI, 0);
            }
            Self::PushMpls { eth_type, lse } => set_label(key, eth_type, lse),
            Self::PopMpls { eth_type } => set_label(key, eth_type, 0),
            Self::Reframe(Reframing::SetEthType(eth_type)) => {
                key.set(key::ETH_TYPE, eth_type.into())
            }
            Self::Reframe(Reframing::SetIpProtocol(protocol)) => {
                key.set(key::IP_PROTO, protocol.into())
            }
            Self::Reframe(Reframing::Wrap { eth_type, shim }) => {
                key.set(key::VLAN_TCI, 0);
                key.0[key::MPLS_LSE.word()..].fill(0);
                set_label(key, eth_type, shim);
            }
            Self::Reframe(Reframing::Unwrap) => key.0[key::HEADER_WORDS].fill(0),
            Self::Reframe(Reframing::CopyTtlOut) | Self::CopyTtlIn => {}
            Self::SetTunnelOptions(_)
            | Self::SetQueue(_)
            | Self::Untrack
            | Self::Select(_)
            | Self::CheckLength(_) => {
                self.edit_packet(packet).expect("these add no header");
            }
        }
    }

    /// The answer of [`Self::CheckLength`].
    pub fn is_longer(packet: &Packet, limit: u16) -> bool {
        packet.wire_len() > usize::from(limit) + vlan_bytes(packet)
    }

    /// The memory that it holds besides its own size.
    pub(crate) fn heap_size(&self) -> usize {
        if let Self::SetTunnelOptions(options) = self { options.len() } else { 0 }
    }
}

fn set_label(key: &mut Key, eth_type: u16, lse: u32) {
    key.set(key::ETH_TYPE, eth_type.into());
    key.set(key::MPLS_LSE, lse.into());
}
