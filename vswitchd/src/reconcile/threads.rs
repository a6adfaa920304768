//! The poll threads that the settings ask for.

use vswitch_config::{Config, Interface};
use vswitch_dataplane::{Placement, ThreadConfig, ThreadSpec};

use crate::host::processors::PROCESSORS;

pub fn config(config: &Config) -> ThreadConfig {
    let pinned = |&cpu: &usize| ThreadSpec {
        cpus: vec![cpu],
        numa_node: PROCESSORS.node_of(cpu),
        longest_sleep: config.pmd_sleep_max.of(Some(cpu)),
    };
    let free = |spec| ThreadSpec { longest_sleep: config.pmd_sleep_max.of(None), ..spec };
    let on_demand = config.pmd_cpus.is_empty();
    ThreadConfig {
        threads: match on_demand {
            true => PROCESSORS.threads().into_iter().map(free).collect(),
            false => config.pmd_cpus.iter().map(pinned).collect(),
        },
        on_demand,
        isolates: config.pmd_rxq_isolate,
        flow_limit: config.flow_limit.unwrap_or(ThreadConfig::default().flow_limit),
    }
}

/// The device's NUMA node is not known yet.
pub fn placement(interface: &Interface) -> Placement {
    Placement { queues: interface.n_rxq, pins: interface.rxq_affinity.clone(), numa_node: None }
}

/// Leaves out the processors that the host lacks, and reports those and the pins that cannot hold.
pub fn check_processors(config: &mut Config) {
    let is_absent = |cpu: &mut usize| !PROCESSORS.present.contains_key(cpu);
    let absent = Vec::from_iter(config.pmd_cpus.extract_if(.., is_absent));
    if let Some(first) = absent.first() {
        let count = absent.len();
        config.unsupported.push(format!(
            "other_config:pmd-cpu-mask: ignoring CPUs that do not exist ({count}, from CPU {first})"
        ));
    }
    let ports = config.bridges.iter_mut().flat_map(|bridge| &mut bridge.ports);
    for interface in ports.flat_map(|port| &mut port.interfaces) {
        let mut pins = interface.rxq_affinity.iter();
        if let Some((queue, cpu)) = pins.find(|(_, cpu)| !config.pmd_cpus.contains(cpu)) {
            interface.unsupported.push(format!(
                "other_config:pmd-rxq-affinity: queue {queue} is not pinned, since pmd-cpu-mask lacks CPU {cpu}"
            ));
        }
    }
}
