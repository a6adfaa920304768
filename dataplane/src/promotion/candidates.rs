//! Finding the flows that have had enough packets to be worth a slot.

use crate::DpPort;

const PLACES: usize = 4096;
/// A flow loses its place to another after this many packets of others, with none of its own between.
const PATIENCE: u8 = 16;
/// How many times as many packets a flow needs for its next try, if it did not qualify.
const BACK_OFF: u8 = 16;

/// Each port has its own counts, so one that sprays flows keeps no other's from being noticed.
#[derive(Default)]
pub(super) struct Candidates(Vec<Option<Box<Counts>>>);

pub(super) struct Counts([Place; PLACES]);

#[derive(Clone, Copy, Default)]
struct Place {
    tag: u16,
    /// The packets that the flow has yet to have.
    needed: u8,
    /// 0 if the place is free.
    patience: u8,
}

impl Candidates {
    pub fn of(&mut self, port: DpPort) -> &mut Counts {
        self.0.resize_with(self.0.len().max(port.index() + 1), || None);
        self.0[port.index()].get_or_insert_with(|| Box::new(Counts([Place::default(); PLACES])))
    }
}

impl Counts {
    /// Counts a packet, and returns whether its flow has now had `threshold` of them.
    #[inline]
    pub fn count(&mut self, hash: u32, threshold: u8) -> bool {
        let (place, tag) = self.place(hash);
        if place.patience == 0 {
            *place = Place { tag, needed: threshold, patience: PATIENCE };
        } else if place.tag != tag {
            place.patience -= 1;
            return false;
        }
        place.needed -= 1;
        place.patience = if place.needed == 0 { 0 } else { PATIENCE };
        place.needed == 0
    }

    /// A table that takes flows at their first packet also tries at every later one.
    pub fn put_off(&mut self, hash: u32, threshold: u8) {
        let (place, tag) = self.place(hash);
        let needed = (threshold - 1).saturating_mul(BACK_OFF);
        *place = Place { tag, needed, patience: needed.min(PATIENCE) };
    }

    #[inline]
    fn place(&mut self, hash: u32) -> (&mut Place, u16) {
        (&mut self.0[hash as usize % PLACES], (hash >> 16) as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_flow_is_found_among_any_number_of_short_ones_and_they_are_not() {
        let mut candidates = Candidates::default();
        let counts = candidates.of(DpPort(1));
        let same_place = |flow: u32| flow << 16;
        assert!((1..1000).all(|flow| (0..7).all(|_| !counts.count(same_place(flow), 8))));
        assert!((0..8 + PATIENCE).any(|_| counts.count(same_place(1000), 8)));
    }
}
