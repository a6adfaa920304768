//! The commands by which monitors read how busy and how large the switch is.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::datapath::datapath_name;
use super::{Command, Context, Reply, command, say};
use crate::coverage::Coverage;

pub const COMMANDS: &[Command] = &[
    command("coverage/read-counter", "COUNTER", 1..=1, |context, arguments| {
        let total = context.coverage.totals(context.switch).find(|&(name, _)| name == arguments[0]);
        total.map(|(_, total)| total.to_string()).ok_or_else(|| "No such counter".to_owned())
    }),
    command("coverage/show", "", 0..=0, show_coverage),
    command("memory/show", "", 0..=0, show_memory),
    command("upcall/show", "", 0..=0, show_upcalls),
];

fn show_coverage(context: &mut Context, _: &[&str]) -> Reply {
    let (hit, never_hit): (Vec<_>, Vec<_>) = context
        .coverage
        .totals(context.switch)
        .map(|(name, total)| (name.to_owned(), total))
        .partition(|&(_, total)| total > 0);
    let mut hasher = DefaultHasher::new();
    hit.iter().for_each(|(name, _)| name.hash(&mut hasher));
    let (seconds, hash) = (Coverage::INTERVAL.as_secs(), hasher.finish() as u32);
    let mut out = format!(
        "Event coverage, avg rate over last: {seconds} seconds, last minute, last hour,  hash={hash:08x}:\n"
    );
    for (name, total) in hit {
        let [latest, minute, hour] =
            [seconds, 60, 3600].map(|span| context.coverage.rate(&name, Duration::from_secs(span)));
        say!(out, "{name:<24} {latest:5.1}/sec {minute:9.3}/sec {hour:13.4}/sec   total: {total}");
    }
    say!(out, "{} events never hit", never_hit.len());
    Ok(out)
}

fn show_memory(context: &mut Context, _: &[&str]) -> Reply {
    let (census, caches) = (context.switch.census(), context.switch.dataplane().cache_stats());
    Ok(format!(
        "handlers:{} ofconns:{} ports:{} rules:{} udpif keys:{}",
        caches.len(),
        census.sessions,
        census.interfaces,
        census.flows,
        caches.iter().map(|cache| cache.entries).sum::<usize>(),
    ))
}

fn show_upcalls(context: &mut Context, _: &[&str]) -> Reply {
    let caches = context.switch.dataplane().cache_stats();
    let current: usize = caches.iter().map(|cache| cache.entries).sum();
    let (average, most) = context.coverage.megaflows();
    let limit = context.switch.dataplane().flow_limit() * caches.len();
    let mut out = format!("{}:\n", datapath_name(context));
    say!(
        out,
        "  flows         : (current {current}) (avg {average}) (max {}) (limit {limit})",
        most.max(current)
    );
    say!(out, "  ufid enabled : false\n");
    caches
        .iter()
        .enumerate()
        .for_each(|(thread, cache)| say!(out, "  {thread}: (keys {})", cache.entries));
    Ok(out)
}
