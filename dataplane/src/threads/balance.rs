//! Deciding which queues should move to another thread.
//!
//! A move costs its queues their cached flows, so it must be worth that. Work is spread only from a
//! thread that is nearly saturated, and gathered only once it has long been light.

/// The share of its time beyond which a thread gives work away, and the least that it must gain.
const OVERLOAD: f32 = 0.8;
const MIN_RELIEF: f32 = 0.15;
/// Two threads become one if their queues have lately never needed more than this.
const LIGHT_LOAD: f32 = 0.5;
/// What is left of a peak after one more sample.
const PEAK_DECAY: f32 = 0.9;

/// The share of one thread's time that a queue takes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub average: f32,
    peak: f32,
}

impl Load {
    pub fn sample(&mut self, share: f32) {
        self.average = self.average.midpoint(share);
        self.peak = share.max(self.peak * PEAK_DECAY);
    }
}

pub(super) struct Queue {
    pub thread: usize,
    pub allowed: Vec<usize>,
    pub load: Load,
}

/// The indexes of some queues of one thread, and the thread that they should go to.
pub(super) type Move = (Vec<usize>, usize);

/// Shares the work of the busiest thread that can be helped with whichever other helps most.
pub(super) fn spread(queues: &[Queue], threads: usize) -> Option<Move> {
    let loads = sums(queues, threads, |load| load.average);
    let mut overloaded = Vec::from_iter((0..threads).filter(|&thread| loads[thread] > OVERLOAD));
    overloaded.sort_by(|&one, &other| loads[other].total_cmp(&loads[one]));
    overloaded.into_iter().find_map(|from| {
        let mut own = queues_of(queues, from);
        own.sort_by(|&one, &other| queues[other].load.average.total_cmp(&queues[one].load.average));
        let share_with = |to: usize| {
            let (mut kept, mut taken, mut moved) = (loads[from], loads[to], Vec::new());
            for &index in own.iter().filter(|&&index| queues[index].allowed.contains(&to)) {
                let load = queues[index].load.average;
                if load > 0.0 && taken + load < kept {
                    (kept, taken) = (kept - load, taken + load);
                    moved.push(index);
                }
            }
            (kept.max(taken), (moved, to))
        };
        let (highest, best) = (0..threads).map(share_with).min_by(|a, b| a.0.total_cmp(&b.0))?;
        (loads[from] - highest >= MIN_RELIEF).then_some(best)
    })
}

/// Empties the last thread whose work an earlier one could easily do too.
pub(super) fn gather(queues: &[Queue], threads: usize) -> Option<Move> {
    let peaks = sums(queues, threads, |load| load.peak);
    (1..threads).rev().find_map(|from| {
        let own = Some(queues_of(queues, from)).filter(|own| !own.is_empty())?;
        let has_room = |to: &usize| {
            peaks[from] + peaks[*to] < LIGHT_LOAD
                && own.iter().all(|&index| queues[index].allowed.contains(to))
        };
        (0..from).find(has_room).map(|to| (own, to))
    })
}

fn queues_of(queues: &[Queue], thread: usize) -> Vec<usize> {
    (0..queues.len()).filter(|&index| queues[index].thread == thread).collect()
}

fn sums(queues: &[Queue], threads: usize, measure: fn(Load) -> f32) -> Vec<f32> {
    let mut sums = vec![0.0; threads];
    queues.iter().for_each(|queue| sums[queue.thread] += measure(queue.load));
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREADS: usize = 4;

    /// Queues that each want a share of a thread, of which a saturated one gives each its part.
    struct Model {
        queues: Vec<Queue>,
        moves: usize,
    }

    impl Model {
        fn new(count: usize) -> Self {
            let queue =
                |_| Queue { thread: 0, allowed: (0..THREADS).collect(), load: Load::default() };
            Self { queues: (0..count).map(queue).collect(), moves: 0 }
        }

        /// Returns what each thread is then asked for.
        fn run(&mut self, samples: usize, demand: impl Fn(usize, usize) -> f32) -> [f32; THREADS] {
            let mut wanted = [0.0f32; THREADS];
            for sample in 0..samples {
                wanted = [0.0; THREADS];
                (0..).zip(&self.queues).for_each(|(n, it)| wanted[it.thread] += demand(sample, n));
                for (n, queue) in self.queues.iter_mut().enumerate() {
                    queue.load.sample(demand(sample, n) / wanted[queue.thread].max(1.0));
                }
                let decided = spread(&self.queues, THREADS).or(gather(&self.queues, THREADS));
                if let Some((moved, to)) = decided {
                    moved.into_iter().for_each(|index| self.queues[index].thread = to);
                    self.moves += 1;
                }
            }
            wanted
        }
    }

    #[test]
    fn work_spreads_until_no_thread_is_saturated_and_is_gathered_when_it_ends() {
        for count in [4, 16, 250] {
            let mut model = Model::new(count);
            let wanted = model.run(40, |_, _| 2.4 / count as f32);
            assert!(wanted.iter().all(|&it| it < 1.0), "{count} queues: {wanted:?}");
            let moves = model.moves;
            model.run(40, |_, _| 2.4 / count as f32);
            assert_eq!(model.moves, moves, "{count} queues have settled");
            model.run(40, |_, _| 0.0);
            assert!(model.queues.iter().all(|it| it.thread == 0));
        }
    }

    #[test]
    fn no_thread_is_woken_for_little_gain() {
        for demands in [[0.35, 0.35], [0.95, 0.05], [3.0, 0.0]] {
            let mut model = Model::new(2);
            model.run(40, |_, n| demands[n]);
            assert_eq!(model.moves, 0, "{demands:?}");
        }
    }

    #[test]
    fn pauses_in_a_heavy_load_move_nothing_back() {
        let mut model = Model::new(2);
        model.run(100, |sample, _| if sample % 10 < 6 { 0.9 } else { 0.0 });
        assert_eq!(model.moves, 1);
    }

    #[test]
    fn a_queue_goes_only_where_it_is_allowed() {
        let mut model = Model::new(3);
        model.queues.iter_mut().for_each(|queue| queue.allowed = vec![0, 2]);
        let wanted = model.run(40, |_, _| 1.0);
        assert_eq!((wanted[1], wanted[3], wanted[0] + wanted[2]), (0.0, 0.0, 3.0));
        assert!(wanted[2] > 0.0);
    }
}
