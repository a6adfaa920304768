//! What the daemon holds of the machine, over time.

use std::fs;
use std::time::{Duration, Instant};

const REPORT_INTERVAL: Duration = Duration::from_secs(60);
/// In a shorter run the allocator is still settling, so only a gross leak of memory shows.
const WARM_SAMPLES: usize = 200;

struct Resource {
    name: &'static str,
    /// Takes the daemon's folder in `/proc`.
    measure: fn(&str) -> usize,
    /// How far it may rise without that being a leak.
    slack: usize,
}

const RESOURCES: [Resource; 4] = [
    Resource { name: "KiB of memory", measure: anonymous_memory, slack: 1024 },
    Resource { name: "descriptors", measure: |process| entries(process, "fd"), slack: 0 },
    Resource { name: "threads", measure: lasting_threads, slack: 0 },
    Resource { name: "mappings", measure: shared_mappings, slack: 2 },
];

pub struct Series {
    process: String,
    start: Instant,
    reports: u32,
    samples: Vec<[usize; RESOURCES.len()]>,
}

impl Series {
    pub fn new(process: u32) -> Self {
        let process = format!("/proc/{process}");
        Self { process, start: Instant::now(), reports: 0, samples: Vec::new() }
    }

    /// Prints the sample now and then, with how much has been done.
    pub fn sample(&mut self, packets: u64, changes: u32) {
        let sample = RESOURCES.map(|resource| (resource.measure)(&self.process));
        self.samples.push(sample);
        if self.start.elapsed() >= REPORT_INTERVAL * self.reports {
            self.reports += 1;
            let (seconds, rounds) = (self.start.elapsed().as_secs(), self.samples.len());
            let usage =
                RESOURCES.iter().zip(sample).map(|(own, used)| format!(", {used} {}", own.name));
            let usage: String = usage.collect();
            println!("{seconds} s: {rounds} rounds, {changes} changes, {packets} packets{usage}");
        }
    }

    /// Compares the second quarter with the last; in the first, the daemon warms up. A leak raises
    /// even the least that is held, which work in progress does not.
    pub fn assert_flat(&self) {
        let quarter = self.samples.len() / 4;
        let stretches = [&self.samples[quarter..][..quarter], &self.samples[3 * quarter..]];
        for (index, Resource { name, slack, .. }) in RESOURCES.into_iter().enumerate() {
            let [early, late] =
                stretches.map(|samples| samples.iter().map(move |sample| sample[index]));
            let (early, late) = (early.max().unwrap(), late.min().unwrap());
            println!("{name}: at most {early} in the second quarter, at least {late} in the last");
            let slack = if self.samples.len() < WARM_SAMPLES { 4 * slack } else { slack };
            assert!(late <= early + slack, "the {name} grew");
        }
    }
}

fn anonymous_memory(process: &str) -> usize {
    let status = read(process, "status");
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// Those that serve clients come and go with the load.
fn lasting_threads(process: &str) -> usize {
    let threads = fs::read_dir(format!("{process}/task")).expect("the daemon is running").flatten();
    let names = threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
    names.filter(|name| name.trim() != "clients").count()
}

/// Rings and packet buffers. Private memory is measured by its size.
fn shared_mappings(process: &str) -> usize {
    read(process, "maps").lines().filter(|line| line.contains(" rw-s ")).count()
}

fn read(process: &str, file: &str) -> String {
    fs::read_to_string(format!("{process}/{file}")).expect("the daemon is running")
}

fn entries(process: &str, folder: &str) -> usize {
    fs::read_dir(format!("{process}/{folder}")).expect("the daemon is running").count()
}
