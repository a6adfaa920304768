//! Isolation by nftables chains, which run after a device's tc filters.
//!
//! Each device has two. One is in the table `vswitch`, which all switches share, and outlives the
//! daemon; its comment names the switch. A firewall's `nft flush ruleset` removes that one, so the
//! other is in a table that only this process can change, and that goes with it.

use std::collections::{BTreeMap, HashSet};
use std::io;

use crate::device::Owner;
use crate::host::Link;
use crate::host::nftables::{Chain, Changes, Fate, Nftables};

const PERSISTENT_TABLE: &str = "vswitch";
/// Ahead of the priorities that firewalls use.
const PERSISTENT_PRIORITY: i32 = -1000;
const OWN_PRIORITY: i32 = PERSISTENT_PRIORITY - 1;

/// Every method makes system calls that can block.
pub(crate) struct Chains {
    nftables: Nftables,
    own_table: String,
    comment: String,
    /// The devices that this process has blocked, by index.
    blocked: BTreeMap<u32, Blocked>,
}

#[derive(Clone)]
struct Blocked {
    device: String,
    fate: Fate,
}

impl Chains {
    pub(crate) fn open(owner: Owner) -> io::Result<Self> {
        let nftables = Nftables::open()?;
        let own_table = format!("{PERSISTENT_TABLE}-{}", nftables.id()?);
        let comment = format!("switch {:08x}", owner.class());
        Ok(Self { nftables, own_table, comment, blocked: BTreeMap::new() })
    }

    /// Keeps what `link` receives from the host. It meets `fate` while this process runs.
    pub(crate) fn block(&mut self, link: &Link, fate: Fate) -> io::Result<()> {
        let (device, comment) = (link.name.as_str(), self.comment.as_str());
        let (table, priority) = (PERSISTENT_TABLE, PERSISTENT_PRIORITY);
        // The relay drops all but the shortcut's flows, and those too once no daemon has run for a while.
        let afterwards = if let Fate::Forward(_) = fate { fate } else { Fate::Drop };
        let lasting = Chain { table, device, priority, comment, fate: afterwards };
        let own = Chain { table: &self.own_table, priority: OWN_PRIORITY, fate, ..lasting };
        self.nftables.apply(self.tables().set_chain(lasting).set_chain(own))?;
        self.blocked.retain(|_, blocked| blocked.device != device);
        self.blocked.insert(link.index, Blocked { device: device.into(), fate });
        Ok(())
    }

    pub(crate) fn lead_to_relay(&mut self) -> io::Result<bool> {
        Ok(self.blocked.values().any(|it| matches!(it.fate, Fate::Forward(_))))
    }

    /// The devices that this switch was the last to block, in any run. Some may be gone.
    pub(crate) fn devices(&mut self) -> io::Result<Vec<String>> {
        self.nftables.chains(PERSISTENT_TABLE, Some(&self.comment))
    }

    /// Gives the device's frames back to the host, unless another switch has blocked it since.
    pub(crate) fn lift_own(&mut self, device: &str) -> io::Result<()> {
        let is_lasting = self.nftables.has_chain(PERSISTENT_TABLE, device, Some(&self.comment));
        if is_lasting || self.blocked.values().any(|blocked| blocked.device == device) {
            self.delete(device, is_lasting)?;
        }
        if self.blocked.is_empty() {
            // The kernel refuses while a table has chains, which may be another switch's.
            for table in [&self.own_table, PERSISTENT_TABLE] {
                self.nftables.apply(Changes::default().delete_table(table)).ok();
            }
        }
        Ok(())
    }

    /// Removes the device's chains, whichever switch made them.
    pub(crate) fn lift(&mut self, device: &str) -> io::Result<()> {
        match self.nftables.has_chain(PERSISTENT_TABLE, device, None) {
            true => self.delete(device, true),
            false => Ok(()),
        }
    }

    /// Puts back the chains that were flushed, and moves those of renamed devices.
    pub(crate) fn mend(&mut self, links: &BTreeMap<u32, Link>) -> io::Result<()> {
        if self.blocked.is_empty() {
            return Ok(());
        }
        let lasting: HashSet<_> =
            self.nftables.chains(PERSISTENT_TABLE, None)?.into_iter().collect();
        for (index, Blocked { device, fate }) in self.blocked.clone() {
            let Some(link) = links.get(&index) else { continue };
            if link.name != device || !lasting.contains(&device) {
                self.block(link, fate)?;
            }
            if link.name != device && self.blocked.values().all(|it| it.device != device) {
                self.delete(&device, true)?;
            }
        }
        Ok(())
    }

    fn tables(&self) -> Changes {
        Changes::default().add_table(PERSISTENT_TABLE, false).add_table(&self.own_table, true)
    }

    fn delete(&mut self, device: &str, lasting_too: bool) -> io::Result<()> {
        let mut changes = self.tables().delete_chain(&self.own_table, device);
        if lasting_too {
            changes = changes.delete_chain(PERSISTENT_TABLE, device);
        }
        self.nftables.apply(changes)?;
        self.blocked.retain(|_, blocked| blocked.device != device);
        Ok(())
    }
}
