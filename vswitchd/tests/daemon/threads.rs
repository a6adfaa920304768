//! Which poll thread serves which queue.

use std::num::NonZeroUsize;

use crate::harness::Daemon;

/// Each thread's heading, whether it is isolated, and its ports.
fn assignments(daemon: &Daemon) -> Vec<String> {
    let describe = |thread: &str| {
        let words = Vec::from_iter(thread.split_whitespace());
        let ports = words.windows(2).filter(|it| it[0] == "port:").map(|it| it[1]);
        [words[1], words[4]].into_iter().chain(ports).collect::<Vec<_>>().join(" ")
    };
    daemon.appctl("dpif-netdev/pmd-rxq-show").split("pmd thread").skip(1).map(describe).collect()
}

#[test]
fn a_pinned_queue_has_its_thread_to_itself_unless_that_is_waived() {
    let Some(daemon) = Daemon::start() else { return };
    assert!(std::thread::available_parallelism().unwrap() > NonZeroUsize::MIN, "needs two CPUs");
    daemon.vsctl("set open . other_config:pmd-cpu-mask=3 other_config:pmd-sleep-max=500");
    daemon.add_dummy("p1", "");
    daemon.add_dummy("p2", "");
    for (cpu, expected) in
        [(0, ["0: true p2", "1: false br0 p1"]), (1, ["0: false br0 p1", "1: true p2"])]
    {
        daemon.vsctl(&format!("set interface p2 other_config:pmd-rxq-affinity=0:{cpu}"));
        assert_eq!(assignments(&daemon), expected);
    }
    daemon.vsctl("set open . other_config:pmd-rxq-isolate=false");
    let threads = assignments(&daemon);
    assert!(threads[1].starts_with("1: false") && threads[1].ends_with("p2"), "{threads:?}");

    daemon.vsctl("set interface p2 other_config:pmd-rxq-affinity=0:9");
    assert!(daemon.vsctl("get interface p2 status").contains("pmd-cpu-mask lacks CPU 9"));
    daemon.appctl(
        "netdev-dummy/receive p2 in_port(1),eth(src=02:00:00:00:00:01,dst=ff:ff:ff:ff:ff:ff)",
    );
    assert!(daemon.ofctl("dump-ports br0 p1").contains("tx pkts=1,"));
}
