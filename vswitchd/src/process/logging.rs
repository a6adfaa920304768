//! The log on standard error, and its levels under the names that OVS gives them.
//!
//! A thread of its own writes it, so a reader that stops reading costs lines and nothing else.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

const MODULES: [&str; 6] = ["conntrack", "dataplane", "netdev", "ofproto", "ovsdb", "vswitchd"];

/// The names of OVS's modules, or what those begin with, by the module that does their work here.
const OVS_MODULES: [(&str, &str); 6] = [
    ("conntrack", "conntrack ct_dpif ipf"),
    ("dataplane", "dpif flow native_tnl odp pmd_perf userspace_tso"),
    ("netdev", "dpdk netdev netlink ovs_router route_table tc"),
    (
        "ofproto",
        "bfd bond bundle bundles cfm collectors connmgr fail_open in_band ipfix lacp lldp lldpd meta_flow netflow nx_match ofp ofproto \
         ox_stat rconn rstp sflow stp tunnel vconn",
    ),
    ("ovsdb", "jsonrpc ovsdb raft reconnect replication storage stream transaction trigger"),
    (
        "vswitchd",
        "backtrace bridge coverage daemon dns_resolve fatal_signal hmap lockfile memory ovs pcap poll_loop process signals socket_util \
         stopwatch system_stats timeval unixctl util vlog",
    ),
];
/// How many of those names may have levels of their own.
const MAX_NAMES: usize = 256;

/// There is one log, and it has whatever any of these asks for.
const DESTINATIONS: [&str; 3] = ["console", "syslog", "file"];

const LEVELS: [(&str, LevelFilter); 6] = [
    ("off", LevelFilter::OFF),
    ("err", LevelFilter::ERROR),
    ("emer", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("dbg", LevelFilter::DEBUG),
];

/// How many lines may wait for the reader.
const MAX_WAITING: usize = 16_384;
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

/// Writes the lines that are waiting and then `last_line`, unless the reader takes too long over them.
pub fn finish(writer: WorkerGuard, last_line: Option<String>) {
    let (writing, written) = mpsc::channel::<()>();
    // Without a thread to spare, the lines are lost.
    let _ = thread::Builder::new().spawn(move || {
        drop(writer);
        last_line.into_iter().for_each(|line| eprintln!("{line}"));
        drop(writing);
    });
    let _ = written.recv_timeout(FINISH_TIMEOUT);
}

pub struct Log {
    lost: ErrorCounter,
    lost_and_told: usize,
    levels: Levels,
    filter: reload::Handle<Targets, Registry>,
}

impl Log {
    /// The guard is for [`finish`].
    pub fn install() -> (Self, WorkerGuard) {
        let writer = NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING);
        let (writer, guard) = writer.thread_name("log").finish(std::io::stderr());
        let (levels, lost) = (Levels::default(), writer.error_counter());
        let (layer, filter) = reload::Layer::new(levels.targets());
        let output = fmt::layer().with_writer(writer).with_target(false);
        tracing_subscriber::registry().with(layer).with(output.log_internal_errors(false)).init();
        (Self { lost, lost_and_told: 0, levels, filter }, guard)
    }

    /// Logs how many lines have been lost since it last could.
    pub fn report_losses(&mut self) {
        let lost = self.lost.dropped_lines();
        if lost > self.lost_and_told {
            tracing::warn!(
                "lost {} lines of this log, as its reader was too slow",
                lost - self.lost_and_told
            );
            if self.lost.dropped_lines() == lost {
                self.lost_and_told = lost;
            }
        }
    }

    /// Applies all of `specs`, such as `ofproto:console:dbg`, or none.
    pub fn set(&mut self, specs: &[&str]) -> Result<(), String> {
        let mut levels = self.levels.clone();
        specs.iter().try_for_each(|spec| levels.set(spec))?;
        self.filter.reload(levels.targets()).expect("the subscriber is global");
        self.levels = levels;
        Ok(())
    }

    pub fn list(&self) -> String {
        let mut out = "                 console    syslog    file\n".to_owned();
        out += "                 -------    ------    ------\n";
        for (module, levels) in &self.levels.0 {
            let [console, syslog, file] = levels.map(|level| {
                let named = LEVELS.iter().find(|(_, named)| *named == level);
                named.expect("levels come from the table").0.to_uppercase()
            });
            let _ = writeln!(out, "{module:<16}  {console:>4}       {syslog:>4}       {file:>4}");
        }
        out
    }
}

#[derive(Clone)]
struct Levels(BTreeMap<String, [LevelFilter; DESTINATIONS.len()]>);

impl Default for Levels {
    fn default() -> Self {
        let levels = [LevelFilter::INFO, LevelFilter::OFF, LevelFilter::OFF];
        Self(MODULES.map(|module| (module.to_owned(), levels)).into())
    }
}

impl Levels {
    fn set(&mut self, spec: &str) -> Result<(), String> {
        let (mut module, mut destination, mut level) = (None, None, LevelFilter::DEBUG);
        let spec = spec.to_ascii_lowercase();
        for word in spec.split([':', ',', ' ']).filter(|word| !matches!(*word, "" | "any")) {
            if let Some(&(_, named)) = LEVELS.iter().find(|(name, _)| *name == word) {
                level = named;
            } else if let Some(index) = DESTINATIONS.iter().position(|name| *name == word) {
                destination = Some(index);
            } else if own_module(word).is_some()
                && (self.0.len() < MAX_NAMES || self.0.contains_key(word))
            {
                self.0.entry(word.into()).or_insert([LevelFilter::OFF; DESTINATIONS.len()]);
                module = Some(word);
            } else {
                return Err(format!("no destination, level, or module {word:?}"));
            }
        }
        for (_, levels) in self.0.iter_mut().filter(|(name, _)| module.is_none_or(|m| m == **name))
        {
            match destination {
                Some(index) => levels[index] = level,
                None => levels.fill(level),
            }
        }
        Ok(())
    }

    /// One of OVS's modules can only raise the level, since it is a small part of one of ours.
    fn targets(&self) -> Targets {
        let target = |module| {
            let parts = self.0.iter().filter(|(name, _)| own_module(name) == Some(module));
            let level = parts.flat_map(|(_, levels)| *levels).max().unwrap_or(LevelFilter::OFF);
            (format!("{}{module}", if module == "vswitchd" { "" } else { "vswitch_" }), level)
        };
        MODULES.into_iter().map(target).collect()
    }
}

fn own_module(name: &str) -> Option<&'static str> {
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let fits = |family: &str| {
        name.strip_prefix(family).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
    };
    let found = OVS_MODULES
        .into_iter()
        .find(|(own, families)| *own == name || families.split_whitespace().any(fits));
    found.filter(|_| is_word).map(|(own, _)| own)
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn the_log_has_what_any_destination_asks_for() {
        let mut levels = Levels::default();
        levels.set("console:off").unwrap();
        levels.set("ofproto:FILE:dbg").unwrap();
        assert!(levels.targets().would_enable("vswitch_ofproto::session", &Level::DEBUG));
        assert!(!levels.targets().would_enable("vswitchd::daemon", &Level::ERROR));
        levels.set("dpif_netdev:dbg").unwrap();
        levels.set("vconn:off").unwrap();
        for module in ["vswitch_dataplane", "vswitch_ofproto"] {
            assert!(levels.targets().would_enable(module, &Level::DEBUG));
        }
        assert_eq!(levels.set("foo").unwrap_err(), "no destination, level, or module \"foo\"");
    }
}
