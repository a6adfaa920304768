//! Which ports have listeners of each multicast group, and which lead to routers.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use parking_lot::RwLock;
use vswitch_openflow::OfPort;
use vswitch_packet::Time;

/// A VLAN, and a group in it. `None` stands for the VLAN's routers.
pub type Audience = (u16, Option<IpAddr>);

/// A port of an audience, and when it last said so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attendance {
    pub audience: Audience,
    /// A bond goes by the number of its first member.
    pub port: OfPort,
    pub heard: Time,
}

/// Each method that changes the table returns the audiences that have changed.
#[derive(Debug, Default)]
pub struct MulticastTable(RwLock<Entries>);

#[derive(Debug, Default)]
struct Entries {
    /// Each port with its serial number.
    audiences: BTreeMap<Audience, BTreeMap<OfPort, u64>>,
    /// By serial number, so the longest silent is first.
    by_port: HashMap<OfPort, BTreeMap<u64, (Audience, Time)>>,
    next_serial: u64,
    /// Counts the changes of who attends what.
    version: u64,
}

impl MulticastTable {
    pub fn ports(&self, audience: Audience) -> Vec<OfPort> {
        self.0
            .read()
            .audiences
            .get(&audience)
            .into_iter()
            .flat_map(BTreeMap::keys)
            .copied()
            .collect()
    }

    pub fn count(&self) -> usize {
        self.0.read().audiences.len()
    }

    pub fn version(&self) -> u64 {
        self.0.read().version
    }

    /// Beyond `limit` audiences, the port that is in the most leaves its oldest. So a port that sprays
    /// reports pushes out only its own groups.
    pub fn join(
        &self,
        Attendance { audience, port, heard }: Attendance,
        limit: usize,
    ) -> Vec<Audience> {
        let entries = &mut *self.0.write();
        entries.next_serial += 1;
        let (own, serial) = (entries.by_port.entry(port).or_default(), entries.next_serial);
        own.insert(serial, (audience, heard));
        if let Some(old) = entries.audiences.entry(audience).or_default().insert(port, serial) {
            own.remove(&old);
            return Vec::new();
        }
        entries.version += 1;
        [audience].into_iter().chain(entries.shrink_to(limit, Some(port))).collect()
    }

    pub fn leave(&self, audience: Audience, port: OfPort) -> Vec<Audience> {
        self.0.write().remove(audience, port).into_iter().collect()
    }

    pub fn shrink_to(&self, limit: usize) -> Vec<Audience> {
        self.0.write().shrink_to(limit, None)
    }

    /// Of each port, removes the oldest entries for as long as they are unwanted.
    pub fn forget(&self, is_unwanted: impl Fn(OfPort, Time) -> bool) -> Vec<Audience> {
        let mut unwanted = Vec::new();
        for (&port, own) in &self.0.read().by_port {
            let oldest = own.values().take_while(|&&(_, heard)| is_unwanted(port, heard));
            unwanted.extend(oldest.map(|&(audience, _)| (audience, port)));
        }
        unwanted.into_iter().flat_map(|(audience, port)| self.leave(audience, port)).collect()
    }

    /// The longest silent first.
    pub fn attendances(&self) -> Vec<Attendance> {
        let mut all = Vec::new();
        for (&port, own) in &self.0.read().by_port {
            let numbered = own.iter();
            all.extend(
                numbered
                    .map(|(&at, &(audience, heard))| (at, Attendance { audience, port, heard })),
            );
        }
        all.sort_unstable_by_key(|&(serial, _)| serial);
        all.into_iter().map(|(_, attendance)| attendance).collect()
    }
}

impl Entries {
    fn shrink_to(&mut self, limit: usize, asking: Option<OfPort>) -> Vec<Audience> {
        let evict = || {
            let ports = self.by_port.iter().filter(|_| self.audiences.len() > limit);
            let (&port, own) =
                ports.max_by_key(|&(&port, own)| (own.len(), Some(port) == asking))?;
            let &(oldest, _) = own.values().next()?;
            self.remove(oldest, port)
        };
        std::iter::from_fn(evict).collect()
    }

    fn remove(&mut self, audience: Audience, port: OfPort) -> Option<Audience> {
        let ports = self.audiences.get_mut(&audience)?;
        let serial = ports.remove(&port)?;
        if ports.is_empty() {
            self.audiences.remove(&audience);
        }
        self.by_port.get_mut(&port)?.remove(&serial);
        self.version += 1;
        Some(audience)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_sprays_reports_pushes_out_only_its_own_groups() {
        let table = MulticastTable::default();
        let audience = |number: u8| (0, Some(IpAddr::from([239, 0, 0, number])));
        for (port, number) in [(1, 0), (1, 1)].into_iter().chain((2..200).map(|it| (2, it))) {
            table.join(
                Attendance { audience: audience(number), port: OfPort(port), heard: Time(0) },
                10,
            );
        }
        assert_eq!(table.count(), 10);
        assert_eq!([0, 1, 2, 199].map(|it| table.ports(audience(it)).len()), [1, 1, 0, 1]);
    }
}
