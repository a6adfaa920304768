//! Choosing packets at random.

use rand::rngs::SmallRng;
use rand::{Rng, RngCore, SeedableRng};

/// A probability, as the highest of all 32-bit numbers that wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chance(u32);

const OUTCOMES: f64 = (1u64 << u32::BITS) as f64;

impl Chance {
    /// `wins` must not be 0.
    pub const fn new(wins: u32, out_of: u32) -> Self {
        Self((((wins as u64) << u32::BITS).div_ceil(out_of as u64) - 1) as u32)
    }

    pub fn as_fraction(self) -> f64 {
        (f64::from(self.0) + 1.0) / OUTCOMES
    }
}

/// Random numbers that cost a packet next to nothing.
pub(crate) struct Dice(SmallRng);

impl Dice {
    pub fn new() -> Self {
        Self(SmallRng::from_rng(&mut rand::rng()))
    }

    #[inline]
    pub fn wins(&mut self, chance: Chance) -> bool {
        self.0.next_u32() <= chance.0
    }

    /// How many of so many `tries` win. On average it is exact.
    pub fn wins_among(&mut self, tries: u64, chance: Chance) -> u64 {
        (tries as f64 * chance.as_fraction() + self.0.random::<f64>()) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certainty_always_wins_and_a_rarity_adds_up() {
        let mut dice = Dice(SmallRng::seed_from_u64(1));
        assert_eq!(Chance::new(65535, 65535), Chance(u32::MAX));
        let rare = Chance::new(1, 1000);
        let one_by_one = (0..1_000_000).filter(|_| dice.wins(rare)).count() as u64;
        let in_groups: u64 = (0..10_000).map(|_| dice.wins_among(100, rare)).sum();
        assert!([one_by_one, in_groups].iter().all(|wins| (900..1100).contains(wins)));
    }
}
