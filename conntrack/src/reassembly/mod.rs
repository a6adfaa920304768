//! Putting IP fragments together, by Linux's rules.
//!
//! A fragment's data is copied out and its packet recycled, so a tiny fragment does not pin a
//! whole buffer. Memory is bounded, and a source may hold only a part of what is still free: one
//! that sprays fragments fills its own share and leaves room for every other.

mod datagram;
mod fragment;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;
use vswitch_packet::{Packet, Pool, Time};

use crate::Zone;
use datagram::{AddError, Datagram};
use fragment::{DatagramId, Fragment};

const MAX_MEMORY: usize = 16 << 20;
/// A source may hold one part in this many of the free memory.
const SHARE_DIVISOR: usize = 4;
/// What a fragment is charged beyond its length. It covers a datagram's bookkeeping.
const OVERHEAD: usize = 768;
const TIMEOUT_V4: Duration = Duration::from_secs(30);
const TIMEOUT_V6: Duration = Duration::from_secs(60);

/// What became of a fragment.
#[derive(Debug)]
pub enum Reassembly {
    /// It completed this datagram.
    Whole(Box<Packet>),
    Held,
    /// It was invalid or a duplicate, or there was no room for it.
    Rejected,
}

#[derive(Default)]
pub struct Reassembler {
    datagrams: BTreeMap<DatagramId, Datagram>,
    deadlines: BTreeSet<(Time, DatagramId)>,
    used: usize,
    used_by: BTreeMap<u32, usize>,
    /// Held fragments given up since the last sweep.
    abandoned: u64,
}

impl Reassembler {
    pub fn is_empty(&self) -> bool {
        self.datagrams.is_empty()
    }
}

pub fn reassemble(
    shared: &Mutex<Reassembler>,
    mut packet: Box<Packet>,
    zone: Zone,
    source: u32,
    pool: &mut Pool,
    now: Time,
) -> Reassembly {
    let is_sound = packet.verify_checksum();
    let outcome = match Fragment::parse(&packet, zone, source).filter(|_| is_sound) {
        Some(fragment) => {
            let added = shared.lock().add(&fragment, now);
            match added {
                Ok(Some(datagram)) => finish(shared, datagram, fragment.datagram, &packet, pool),
                Ok(None) => Reassembly::Held,
                Err(Refused) => Reassembly::Rejected,
            }
        }
        None => Reassembly::Rejected,
    };
    pool.recycle(packet);
    outcome
}

/// Copies the data without the lock, which other threads are waiting for.
fn finish(
    shared: &Mutex<Reassembler>,
    datagram: Datagram,
    id: DatagramId,
    last: &Packet,
    pool: &mut Pool,
) -> Reassembly {
    let held = datagram.pieces.len() as u64 - 1;
    datagram.assemble(id, last, pool).map(Reassembly::Whole).unwrap_or_else(|| {
        shared.lock().abandoned += held;
        Reassembly::Rejected
    })
}

struct Refused;

impl Reassembler {
    /// Returns how many fragments were given up since the last call.
    pub fn sweep(&mut self, now: Time) -> u64 {
        self.expire(now);
        std::mem::take(&mut self.abandoned)
    }

    /// Returns the datagram if the fragment completes it.
    fn add(&mut self, fragment: &Fragment, now: Time) -> Result<Option<Datagram>, Refused> {
        self.expire(now);
        let (id, cost) = (fragment.datagram, fragment.ip.len() + OVERHEAD);
        let held = self.used_by.get(&fragment.source).copied().unwrap_or(0);
        if held + cost > (MAX_MEMORY - self.used) / SHARE_DIVISOR {
            return Err(Refused);
        }
        let datagram = self.datagrams.entry(id).or_insert_with(|| {
            let deadline = now + if id.is_ipv6() { TIMEOUT_V6 } else { TIMEOUT_V4 };
            self.deadlines.insert((deadline, id));
            Datagram::new(deadline)
        });
        match datagram.add(fragment, cost) {
            Ok(()) => {
                self.used += cost;
                self.used_by.insert(fragment.source, held + cost);
                Ok(datagram.is_complete().then(|| self.remove(id)))
            }
            Err(AddError::Duplicate) => Err(Refused),
            Err(AddError::Conflict) => {
                self.abandon(id);
                Err(Refused)
            }
        }
    }

    fn expire(&mut self, now: Time) {
        while let Some(&(_, id)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            self.abandon(id);
        }
    }

    fn abandon(&mut self, id: DatagramId) {
        self.abandoned += self.remove(id).pieces.len() as u64;
    }

    fn remove(&mut self, id: DatagramId) -> Datagram {
        let datagram = self.datagrams.remove(&id).expect("only a waiting datagram is removed");
        self.deadlines.remove(&(datagram.deadline, id));
        for piece in datagram.pieces.values() {
            let held = self.used_by.get_mut(&piece.source).expect("every piece was charged");
            *held -= piece.cost;
            if *held == 0 {
                self.used_by.remove(&piece.source);
            }
            self.used -= piece.cost;
        }
        datagram
    }
}
