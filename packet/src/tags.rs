//! Pushing and popping VLAN tags and MPLS labels.

use crate::extract::is_vlan;
use crate::layout::{ETHERNET_LEN, MACS_LEN, Network, TAG_LEN, read16, write};
use crate::{Packet, TooLong, key};

impl Packet {
    /// Puts back the outer tag that the kernel took out of this frame, which is not yet extracted.
    pub fn restore_vlan_tag(&mut self, tag: [u8; TAG_LEN]) -> Result<(), TooLong> {
        if self.frame_len() >= MACS_LEN {
            self.insert(MACS_LEN, TAG_LEN)?.copy_from_slice(&tag);
        }
        Ok(())
    }

    /// Adds an outer tag. The headers behind it stay in the key, whatever the VLAN limit is.
    pub fn push_vlan(&mut self, tpid: u16, tci: u16) -> Result<(), TooLong> {
        if self.layout.l3 != 0 {
            let tag = self.insert(MACS_LEN, TAG_LEN)?;
            write::<2>(tag, 0, tpid);
            write::<2>(tag, 2, tci & !key::VLAN_PRESENT);
            self.layout.l3 += TAG_LEN;
            self.layout.tags += 1;
            self.extract_tags();
        }
        Ok(())
    }

    /// Removes the outer tag, if there is one.
    pub fn pop_vlan(&mut self) {
        if self.layout.tags > 0 {
            self.remove(MACS_LEN, TAG_LEN);
            self.layout.l3 -= TAG_LEN;
            self.layout.tags -= 1;
            self.extract_tags();
            if is_vlan(self.key.get(key::ETH_TYPE) as u16) {
                self.extract_again();
            }
        }
    }

    /// Adds an outer label stack entry behind the VLAN tags.
    pub fn push_mpls(&mut self, eth_type: u16, lse: u32) -> Result<(), TooLong> {
        let stack = self.layout.l3;
        if stack != 0 {
            write::<4>(self.insert(stack, TAG_LEN)?, 0, lse);
            self.set_eth_type(eth_type);
        }
        Ok(())
    }

    /// Removes the outer label stack entry, if there is one; `eth_type` says what follows it.
    pub fn pop_mpls(&mut self, eth_type: u16) {
        if self.layout.network == Network::Mpls {
            self.remove(self.layout.l3, TAG_LEN);
            self.set_eth_type(eth_type);
        }
    }

    pub(crate) fn set_eth_type(&mut self, eth_type: u16) {
        let at = self.layout.l3 - 2;
        write::<2>(self.bytes_mut(), at, eth_type);
        // Tags that were pushed beyond the limit must not hide the headers now.
        let pushed = usize::from(self.layout.tags.saturating_sub(self.vlan_limit as u16));
        let outer = self.bytes()[MACS_LEN..][..pushed * TAG_LEN].to_vec();
        self.remove(MACS_LEN, outer.len());
        self.extract_again();
        for tag in outer.rchunks(TAG_LEN) {
            self.push_vlan(read16(tag, 0), read16(tag, 2)).expect("the tag has just had room");
        }
    }

    fn extract_tags(&mut self) {
        for (depth, field) in [key::VLAN_TCI, key::INNER_VLAN_TCI].into_iter().enumerate() {
            let tci = (depth < self.layout.tags.into())
                .then(|| read16(self.bytes(), ETHERNET_LEN + depth * TAG_LEN) | key::VLAN_PRESENT);
            self.key.set(field, tci.unwrap_or(0).into());
        }
    }
}
