//! Noticing that restored state keeps crashing the daemon.
//!
//! A crash is a fatal signal of the daemon's own making, or a death while the kernel was killing for want of
//! memory. Any other SIGKILL says nothing about the state.
//!
//! The file is there only for the first minute after a warm start. It has a line with the crashes so
//! far and the kernel's count of such kills. A fatal signal adds a `!`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tracing::debug;
use vswitch_config::RunDir;
use vswitch_netdev::process::mark_faults_in;

pub const MAX_CRASHES: u32 = 3;
const PROBATION: Duration = Duration::from_secs(60);

pub struct Crashes {
    path: PathBuf,
    probation_ends: Option<Instant>,
}

impl Crashes {
    pub fn new(dir: &RunDir) -> Self {
        Self { path: dir.path().join("vswitch.crashes"), probation_ends: None }
    }

    /// How many warm starts have ended in a crash, since one last held for a minute.
    pub fn count(&self) -> u32 {
        parse(&fs::read_to_string(&self.path).unwrap_or_default(), memory_kills()).unwrap_or(0)
    }

    /// Call once, before state is used.
    pub fn begin_probation(&mut self, count: u32) {
        let begin = || {
            let _ = fs::remove_file(&self.path);
            let mut file = File::options().append(true).create_new(true).open(&self.path)?;
            writeln!(file, "{count} {}", memory_kills())?;
            mark_faults_in(file)
        };
        begin().unwrap_or_else(|error: io::Error| {
            debug!("cannot write {}: {error}", self.path.display())
        });
        self.probation_ends = Some(Instant::now() + PROBATION);
    }

    pub fn run_timer(&mut self) {
        if self.probation_ends.take_if(|end| *end <= Instant::now()).is_some() {
            self.forget();
        }
    }

    pub fn forget(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn parse(text: &str, memory_kills: u64) -> Option<u32> {
    let (line, marks) = text.split_once('\n')?;
    let (count, kills_before) = line.split_once(' ')?;
    let has_crashed = !marks.is_empty() || kills_before.parse::<u64>().ok()? < memory_kills;
    Some(count.parse::<u32>().ok()?.saturating_add(has_crashed.into()))
}

fn memory_kills() -> u64 {
    let counters = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_or_a_lack_of_memory_counts_and_another_kill_does_not() {
        let counts = [("1 7\n!", 7), ("1 7\n", 8), ("1 7\n", 7), ("!", 7)]
            .map(|(it, kills)| parse(it, kills));
        assert_eq!(counts, [Some(2), Some(2), Some(1), None]);
    }
}
