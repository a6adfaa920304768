//! Choosing a bridge's OpenFlow port numbers.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

/// Higher numbers are left to controllers, so that their requests displace nobody.
const AUTOMATIC: RangeInclusive<u16> = 1..=32767;
const VALID: RangeInclusive<u16> = 1..=65279;

pub struct Claim<'a> {
    pub name: &'a str,
    pub request: Option<u16>,
    /// The number in the database, from an earlier run.
    pub stored: Option<u16>,
    /// An interface that is not usable keeps its number for its return, but is given none.
    pub usable: bool,
}

/// One ground on which an interface may ask for a number.
type Preference<'a> = &'a dyn Fn(&Claim) -> Option<u16>;

#[derive(Default)]
pub struct Numbering {
    numbers: HashMap<String, u16>,
    /// Flows may still name a number that has been used, so it is not given out while others last.
    spent: HashSet<u16>,
}

impl Numbering {
    pub fn get(&self, name: &str) -> Option<u16> {
        self.numbers.get(name).copied()
    }

    pub fn spent(&self) -> Vec<u16> {
        self.spent.iter().copied().collect()
    }

    /// Counts `numbers` as used, by an earlier run whose flows go on.
    pub fn spend(&mut self, numbers: &[u16]) {
        self.spent.extend(numbers);
    }

    /// Numbers the bridge's interfaces. Among equals, the earlier claim wins.
    pub fn assign(&mut self, claims: &[Claim]) {
        let old = std::mem::take(&mut self.numbers);
        let running = |claim: &Claim| old.get(claim.name).copied();
        let held = |claim: &Claim| running(claim).or(claim.stored);
        let request = |claim: &Claim| claim.request.filter(|_| claim.usable);
        let granted = |claim: &Claim| request(claim).filter(|&it| held(claim) == Some(it));

        let mut taken = HashSet::new();
        let ranks: [Preference; 4] = [&granted, &request, &running, &held];
        for wish in ranks {
            for claim in claims {
                if let Some(number) = wish(claim).filter(|number| VALID.contains(number))
                    && !self.numbers.contains_key(claim.name)
                    && taken.insert(number)
                {
                    self.numbers.insert(claim.name.to_owned(), number);
                }
            }
        }
        self.spent.extend(&taken);

        for claim in claims.iter().filter(|claim| claim.usable) {
            if !self.numbers.contains_key(claim.name)
                && let Some(number) = self.fresh()
            {
                self.numbers.insert(claim.name.to_owned(), number);
            }
        }
    }

    fn fresh(&mut self) -> Option<u16> {
        AUTOMATIC.into_iter().find(|&number| self.spent.insert(number)).or_else(|| {
            self.spent = self.numbers.values().copied().collect();
            AUTOMATIC.into_iter().find(|&number| self.spent.insert(number))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(name: &str) -> Claim<'_> {
        Claim { name, request: None, stored: None, usable: true }
    }

    fn asking(name: &str, number: u16) -> Claim<'_> {
        Claim { request: Some(number), ..plain(name) }
    }

    fn stored(name: &str, number: u16) -> Claim<'_> {
        Claim { stored: Some(number), ..plain(name) }
    }

    fn assign<const N: usize>(numbering: &mut Numbering, claims: [Claim; N]) -> [u16; N] {
        numbering.assign(&claims);
        claims.map(|claim| numbering.get(claim.name).unwrap_or(0))
    }

    #[test]
    fn a_request_displaces_an_automatic_number_but_not_a_granted_request() {
        let bridge = &mut Numbering::default();
        assert_eq!(assign(bridge, [plain("b"), asking("c", 7)]), [1, 7]);
        assert_eq!(assign(bridge, [asking("a", 1), plain("b"), asking("c", 7)]), [1, 2, 7]);
        assert_eq!(assign(bridge, [asking("a", 7), plain("b"), asking("c", 7)]), [1, 2, 7]);
        assert_eq!(assign(bridge, [asking("a", 7), plain("b"), asking("c", 1)]), [7, 2, 1]);
    }

    #[test]
    fn stored_numbers_return_unless_they_are_in_use_or_invalid() {
        let bridge = &mut Numbering::default();
        assert_eq!(assign(bridge, [plain("b"), stored("c", 1), stored("d", 65534)]), [2, 1, 3]);
        assert_eq!(assign(bridge, [stored("a", 2), plain("b")]), [4, 2]);
    }

    #[test]
    fn an_unusable_interface_keeps_its_number_and_gains_none() {
        let bridge = &mut Numbering::default();
        let broken = |claim| Claim { usable: false, ..claim };
        assert_eq!(assign(bridge, [plain("a"), plain("b")]), [1, 2]);
        let claims = [broken(plain("a")), plain("b"), broken(asking("c", 2))];
        assert_eq!(assign(bridge, claims), [1, 2, 0]);
    }

    #[test]
    fn a_number_is_used_again_only_when_all_have_been() {
        let bridge = &mut Numbering::default();
        assert_eq!(assign(bridge, [plain("a"), asking("b", 2)]), [1, 2]);
        assert_eq!(assign(bridge, [plain("a"), plain("c")]), [1, 3]);
        bridge.spent.extend(AUTOMATIC);
        assert_eq!(assign(bridge, [plain("a"), plain("d")]), [1, 2]);
    }
}
