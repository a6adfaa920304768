//! Settings of poll threads that are lists of numbers.

use std::time::Duration;

use crate::value;

/// `pmd-sleep-max`: microseconds for every thread, and `CPU:MICROSECONDS` for single ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SleepLimits(Vec<(Option<usize>, Duration)>);

impl SleepLimits {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let limit = |item: &str| {
            let (cpu, micros) = item.split_once(':').map_or((None, item), |(a, b)| (Some(a), b));
            Ok((cpu.map(number).transpose()?, Duration::from_micros(number(micros)? as u64)))
        };
        text.split(',').map(limit).collect::<Result<_, _>>().map(Self)
    }

    /// For the thread on `cpu`, or for one that is not pinned.
    pub fn of(&self, cpu: Option<usize>) -> Option<Duration> {
        let find = |cpu| self.0.iter().rfind(|limit| limit.0 == cpu).map(|limit| limit.1);
        find(cpu).or(find(None))
    }
}

/// `pmd-rxq-affinity`: pairs of a queue and a CPU.
pub(super) fn affinity(text: &str) -> Result<Vec<(usize, usize)>, String> {
    let pin = |item: &str| {
        let (queue, cpu) = item.split_once(':').ok_or("expected QUEUE:CPU, such as 0:3,1:7")?;
        Ok((number(queue)?, number(cpu)?))
    };
    text.split(',').filter(|item| !item.trim().is_empty()).map(pin).collect()
}

fn number(text: &str) -> Result<usize, String> {
    value::number(text.trim(), 0, u32::MAX as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_processors_own_limit_comes_before_the_common_one() {
        let limits = SleepLimits::parse("8:0, 50").unwrap();
        let micros = [Some(8), Some(9), None].map(|cpu| limits.of(cpu).unwrap().as_micros());
        assert_eq!(micros, [0, 50, 50]);
        assert_eq!(SleepLimits::parse("8:5").unwrap().of(Some(9)), None);
    }

    #[test]
    fn an_affinity_is_a_list_of_pairs() {
        assert_eq!(affinity("0:3, 1:7,"), Ok(vec![(0, 3), (1, 7)]));
        assert!(affinity("3").is_err() && affinity("0:x").is_err());
    }
}
