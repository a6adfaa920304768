//! The host's processors and NUMA nodes.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::LazyLock;
use std::{fs, thread};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use vswitch_dataplane::ThreadSpec;

/// As they were when the daemon first asked.
pub static PROCESSORS: LazyLock<Processors> = LazyLock::new(Processors::read);

pub struct Processors {
    /// Each with its node. They include those that are isolated for polling.
    pub present: BTreeMap<usize, Option<u32>>,
    /// Those that the daemon was given.
    own: Vec<usize>,
    /// How many of those its quota pays for.
    usable: usize,
}

impl Processors {
    fn read() -> Self {
        let folder = Path::new("/sys/devices/system/cpu");
        let node = |cpu: usize| numbered(&folder.join(format!("cpu{cpu}")), "node").next();
        let present = numbered(folder, "cpu").map(|cpu| (cpu, node(cpu).map(|it| it as u32)));
        let affinity = sched_getaffinity(Pid::this()).unwrap_or_default();
        Self {
            present: present.collect(),
            own: (0..CpuSet::count()).filter(|&cpu| affinity.is_set(cpu) == Ok(true)).collect(),
            usable: thread::available_parallelism().map_or(1, NonZeroUsize::get),
        }
    }

    pub fn node_of(&self, cpu: usize) -> Option<u32> {
        *self.present.get(&cpu)?
    }

    /// A thread for each processor that the daemon can use. Where there are several nodes, those
    /// take turns, and each thread keeps to its own.
    pub fn threads(&self) -> Vec<ThreadSpec> {
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        self.own.iter().for_each(|&cpu| nodes.entry(self.node_of(cpu)).or_default().push(cpu));
        if nodes.len() < 2 {
            return vec![ThreadSpec::default(); self.usable];
        }
        let turn = |turn| nodes.iter().filter(move |(_, cpus)| turn < cpus.len());
        let turns = (0..self.usable).flat_map(turn).take(self.usable);
        turns
            .map(|(&numa_node, cpus)| ThreadSpec {
                cpus: cpus.clone(),
                numa_node,
                longest_sleep: None,
            })
            .collect()
    }
}

/// The node that a NIC is attached to.
pub fn node_of_device(name: &str) -> Option<u32> {
    fs::read_to_string(format!("/sys/class/net/{name}/device/numa_node")).ok()?.trim().parse().ok()
}

/// The numbers of a folder's entries whose names are `prefix` and a number.
fn numbered(folder: &Path, prefix: &str) -> impl Iterator<Item = usize> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(move |entry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_take_turns_within_the_quota() {
        let present = (0..8).map(|cpu| (cpu, Some(cpu as u32 / 4))).collect();
        let processors = Processors { present, own: vec![0, 1, 2, 3, 7], usable: 4 };
        let threads = processors.threads();
        assert_eq!(Vec::from_iter(threads.iter().flat_map(|it| it.numa_node)), [0, 1, 0, 0]);
        assert_eq!((&threads[0].cpus[..], &threads[1].cpus[..]), (&[0, 1, 2, 3][..], &[7][..]));
    }
}
